"""How far each element's mean and sd are from the target's.

For suspicious draws, short walks from them show where the target is, much as in TADDAA (Wang,
Kasprzak and Huggins 2023).
"""

from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.blocks import Blocks, block_totals
from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.features import Moments
from pymc_ksd._moves.walkers import Walkers
from pymc_ksd._runtime.progress import track
from pymc_ksd._runtime.rows import Mapped, each_row, taken
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

MIN_LINEARITY = 0.9  # −Corr(y, t); with less, first-order sizes can point the wrong way
ROUNDS = (8, 8, 16, 32, 64, 128)  # iterations; the walkers adapt between rounds
MAX_REPEATS = 40  # of the first round, while the walkers still climb
BUDGET = 150_000  # gradients; no round starts that would pass it
PRECISION = 0.04  # in sd; the verdict's figures have about two digits
N_QUANTILES = 32  # enough for a smooth curve in plot_witness


@dataclass(frozen=True)
class Sizes:
    """Each element's error, with standard errors; NaN where it cannot be estimated."""

    mean_shift: Array
    sd_ratio: Array
    mean_shift_se: Array
    log_sd_ratio_se: Array
    reached: Array | None = None
    """The elements at points that the walkers reached, which show the target's shape."""

    @property
    def one_over_ess(self) -> Array:
        """1/n, for the n exact draws whose mean and sd would be as far off; 0 if unmeasured."""
        if self.reached is None:
            return np.zeros(len(self.mean_shift))
        shift = self.mean_shift**2 - self.mean_shift_se**2
        width = (self.sd_ratio - 1) ** 2 - (self.sd_ratio * self.log_sd_ratio_se) ** 2
        return np.fmax(shift / 2 + width, 0)

    @property
    def statistics(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if name != "reached"}


def marginal_quantiles(sample: Sample, layout: Layout, sizes: Sizes) -> Array:
    """Return evenly spaced quantiles of the draws and of the target: (2, quantile, element)."""
    if not layout.variables:
        return np.empty((2, N_QUANTILES, 0))
    levels = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
    rows = np.searchsorted(sample.weights.cumsum(), (np.arange(2000) + 0.5) / 2000)
    draws = each_row(layout.report, taken(sample.draws, rows))

    def quantiles(run: slice) -> Array:
        y = draws[:, run]
        shape = y if sizes.reached is None else sizes.reached[:, run]
        own, target = (np.sort(v, axis=0)[(levels * len(v)).astype(int)] for v in (y, shape))
        sd = y.std(axis=0) / sizes.sd_ratio[run]
        standard = (target - shape.mean(axis=0)) / shape.std(axis=0).clip(1e-300)
        return np.stack([own, y.mean(axis=0) + (standard - sizes.mean_shift[run]) * sd])

    return np.dstack(list(in_pieces(quantiles, draws.shape[1], len(draws))))


def largest_sizes(elements: dict[str, Array], layout: Layout) -> dict[str, Array]:
    """Give each variable the largest shift and the most extreme sd ratio among its elements."""

    def furthest(values: Array) -> Array:
        reach = np.nan_to_num(np.abs(values), nan=-1)
        return np.array([values[run][reach[run].argmax()] for run in layout.elements])

    shift, log_ratio = elements["mean_shift"], np.log(elements["sd_ratio"])
    return {"mean_shift": furthest(shift), "sd_ratio": np.exp(furthest(log_ratio))}


def first_order_sizes(moments: Moments, errors: Array, flagged: bool) -> Sizes:
    """Read the sizes from Stein's identity: exact for a Gaussian target, and near a perfect fit.

    Away from both they can point the wrong way, so they are left out. `errors` are the standard
    errors of the elements' features, of which the first is the shift and the second √2 log ratios.
    """
    # One element that is far from Gaussian can spoil all the others.
    sound = (moments.slope > 0) & (not flagged or moments.linearity.min() > MIN_LINEARITY)
    ratio = np.sqrt(moments.slope.clip(0))
    return Sizes(*np.where(sound, [-moments.mean_t, ratio, errors[0], errors[1] / 2**0.5], np.nan))


def measured_sizes(sample: Sample, blocks: Blocks, layout: Layout, walkers: Walkers) -> Sizes:
    """Let copies of some draws move to the target, and see where their moments go."""
    draws = _Estimate.of_draws(sample, blocks, layout)
    previous, repeats = None, 0
    for iterations in track(ROUNDS, "Measuring the error"):
        spent = walkers.gradients
        points, scores = walkers.advance(iterations)
        # On the way in from far off, short rounds keep the preconditioner up to date.
        while (
            walkers.climbing
            and walkers.gradients < BUDGET / 2
            and (repeats := repeats + 1) < MAX_REPEATS
        ):
            spent = walkers.gradients
            points, scores = walkers.advance(ROUNDS[0])
        latest = _Estimate.of_target(points, scores, walkers.covariance, layout)
        target = latest.allowing_for_drift(previous or draws)
        shift = (draws.mean - target.mean) / np.exp(target.log_sd)
        log_ratio = draws.log_sd - target.log_sd
        settled = np.all(target.mean_se < PRECISION * (1 + np.abs(shift))) and np.all(
            target.log_sd_se < PRECISION
        )
        if (previous and settled) or walkers.gradients + 2 * (walkers.gradients - spent) > BUDGET:
            break
        previous = latest
    ratio = np.exp(log_ratio)
    return Sizes(
        shift,
        ratio,
        np.hypot(target.mean_se, draws.mean_se * ratio),
        np.hypot(target.log_sd_se, draws.log_sd_se),
        layout.report(np.vstack(list(points))),
    )


@dataclass(frozen=True)
class _Estimate:
    """Each element's mean and log sd. The mean's standard error is in units of the sd."""

    mean: Array
    log_sd: Array
    mean_se: Array
    log_sd_se: Array

    @classmethod
    def of_draws(cls, sample: Sample, blocks: Blocks, layout: Layout) -> "_Estimate":
        y = Mapped(layout.report, sample.draws)
        mean = sample.mean(y)

        def moments(run: slice) -> Array:
            deviations = y[run] - mean
            return np.stack([deviations, deviations**2], axis=1) * sample.weights[run, None, None]

        first, second = block_totals(moments, y, blocks.of_draw).swapaxes(0, 1)
        variance = second.sum(axis=0)
        errors = first / np.sqrt(variance), (second / variance - blocks.weights[:, None]) / 2
        mean_se, log_sd_se = np.linalg.norm(errors, axis=1) * np.sqrt(blocks.inflation)
        return cls(mean, np.log(variance) / 2, mean_se, log_sd_se)

    @classmethod
    def of_target(
        cls, points: Array, scores: Array, covariance: Preconditioner, layout: Layout
    ) -> "_Estimate":
        """Estimate from walks of shape (step, walker, column)."""
        shape = (*points.shape[:2], -1)
        y = layout.report(np.vstack(list(points))).reshape(shape)
        t = layout.report(covariance.times(np.vstack(list(scores)))).reshape(shape)
        mean, mean_se = _controlled_mean(y, t)
        y = y - mean
        variance, variance_se = _controlled_mean(y**2, y * t + layout.sd(covariance) ** 2)
        variance = np.where(variance > 0, variance, np.nan)
        return cls(mean, np.log(variance) / 2, mean_se / variance**0.5, variance_se / variance / 2)

    def allowing_for_drift(self, earlier: "_Estimate") -> "_Estimate":
        """Add to the standard errors any change since `earlier` that chance does not explain."""

        def widen(se: Array, change: Array) -> Array:
            # A round is twice as long as the last, so chance gives change² ≈ 3 se².
            return np.sqrt(se**2 + np.fmax(change**2 - 9 * se**2, 0))

        return _Estimate(
            self.mean,
            self.log_sd,
            widen(self.mean_se, (self.mean - earlier.mean) / np.exp(self.log_sd)),
            widen(self.log_sd_se, self.log_sd - earlier.log_sd),
        )


def _controlled_mean(values: Array, control: Array) -> tuple[Array, Array]:
    """Return the mean and its standard error, sharpened by a control whose mean is zero."""
    centred = control - control.mean(axis=(0, 1))
    slope = ((values - values.mean(axis=(0, 1))) * centred).sum(axis=(0, 1))
    slope /= (centred**2).sum(axis=(0, 1)).clip(1e-300)
    by_walker = (values - slope * control).mean(axis=0)
    return by_walker.mean(axis=0), by_walker.std(axis=0, ddof=1) / np.sqrt(len(by_walker))

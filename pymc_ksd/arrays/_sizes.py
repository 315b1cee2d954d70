"""How far each element's mean and sd are from the target's."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._blocks import Blocks, block_totals
from pymc_ksd.arrays._elements import Moments
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._moves import Walkers
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._rows import Mapped, each_row, taken
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._threads import in_pieces
from pymc_ksd.arrays._types import Array, Track

MIN_LINEARITY = 0.9
ROUNDS = (8, 8, 16, 32, 64, 128)
MAX_REPEATS = 40
BUDGET = 150_000  # gradients; no round starts that would pass it
PRECISION = 0.04
N_QUANTILES = 32


@dataclass(frozen=True)
class Sizes:
    """Each element's error. Standard errors are NaN unless the target itself was explored."""

    mean_shift: Array
    sd_ratio: Array
    mean_shift_se: Array
    log_sd_ratio_se: Array
    reached: Array | None = None
    """The elements at points that the walkers reached, which show the target's shape."""

    @property
    def one_over_ess(self) -> Array:
        """1/n, for the n exact draws whose mean and sd would be as far off; 0 if unmeasured."""
        shift = self.mean_shift**2 - self.mean_shift_se**2
        width = (self.sd_ratio - 1) ** 2 - (self.sd_ratio * self.log_sd_ratio_se) ** 2
        return np.fmax(shift / 2 + width, 0)

    @property
    def statistics(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if name != "reached"}


def marginal_quantiles(sample: Sample, layout: Layout, sizes: Sizes) -> Array:
    """Return evenly spaced quantiles of the draws and of the target: (2, quantile, element)."""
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


def first_order_sizes(moments: Moments, flagged: bool) -> Sizes:
    """Read the sizes from Stein's identity: exact for a Gaussian target, and near a perfect fit.

    Away from both they can point the wrong way, so they are left out.
    """
    unknown = np.full_like(moments.slope, np.nan)
    # One element that is far from Gaussian can spoil all the others.
    sound = (moments.slope > 0) & (not flagged or moments.linearity.min() > MIN_LINEARITY)
    shift, variance = np.where(sound, [-moments.mean_t, moments.slope], np.nan)
    return Sizes(shift, np.sqrt(variance), unknown, unknown)


def measured_sizes(
    sample: Sample, blocks: Blocks, layout: Layout, walkers: Walkers, track: Track
) -> Sizes:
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

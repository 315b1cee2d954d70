"""How far each element's mean and sd are from the target's.

For suspicious draws, short walks from them show where the target is, much as in TADDAA (Wang,
Kasprzak and Huggins 2023).
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.blocks import Blocks, block_totals
from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._check.budget import SUSPICIOUS, PValues
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence
from pymc_ksd._check.features import Moments
from pymc_ksd._modes.mode import Mode
from pymc_ksd._moves.walkers import Walkers
from pymc_ksd._runtime.progress import track
from pymc_ksd._runtime.rows import Mapped
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.layout import Layout
from pymc_ksd._target.smoothness import SEGMENTS_AT_ONCE, find_break
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

MIN_LINEARITY = 0.9  # −Corr(y, t); with less, first-order sizes can point the wrong way
USABLE_LINEARITY = 0.25  # with less, their noise is over four times the draws' own
ROUNDS = (8, 8, 16, 32, 64, 128)  # iterations; the walkers adapt between rounds
MAX_REPEATS = 40  # of the first round, while the walkers still climb
BUDGET = 150_000  # evaluations; no round starts that would pass it
MAX_WALKED = 128  # columns without a score; the budget allows 16 sweeps of this many
PRECISION = 0.04  # in sd; the verdict's figures have about two digits


@dataclass(frozen=True)
class Sizes:
    """Each element's error, with standard errors; NaN where it cannot be estimated."""

    mean_shift: Array
    sd_ratio: Array
    mean_shift_se: Array
    log_sd_ratio_se: Array
    error_range: Array
    """The least and the most that 1/n could be, for the n exact draws that would be as far off."""
    reached: Array | None = None
    """The elements at points that the walkers reached, which show the target's shape."""

    @classmethod
    def unknown(cls, count: int) -> "Sizes":
        shift, ratio, shift_se, ratio_se = np.full((4, count), np.nan)
        return cls(shift, ratio, shift_se, ratio_se, np.full((2, count), np.nan))

    @property
    def statistics(self) -> dict[str, Array]:
        return dict(list(vars(self).items())[:4])


def across_modes(sizes: Sizes, modes: Sequence[Mode]) -> tuple[Sizes, Array]:
    """Size the error in the modes' shares, which walks cannot see. Return the elements it moves."""
    modes = [mode for mode in modes if not (mode.missed and mode.relabelling)]
    shares = np.array([(mode.share_of_draws, mode.share_of_mass) for mode in modes]).T
    shares /= shares.sum(axis=1, keepdims=True)
    locations, widths = np.array([(mode.location, mode.sd) for mode in modes]).swapaxes(0, 1)
    offsets = locations - locations[0]
    mean = shares @ offsets
    sd = np.sqrt(shares @ (offsets**2 + widths**2) - mean**2)
    shift, ratio = (mean[0] - mean[1]) / sd[1], sd[0] / sd[1]
    error = error_of(shift, ratio)
    moved = np.flatnonzero(error > np.fmax(sizes.error_range[1, : len(error)], error.max() / 100))

    sizes = copy.deepcopy(sizes)
    sizes.mean_shift[moved], sizes.sd_ratio[moved] = shift[moved], ratio[moved]
    sizes.error_range[:, moved] = error[moved]
    if sizes.reached is not None:
        rng, count = np.random.default_rng(0), len(sizes.reached)
        which = np.searchsorted(shares[1].cumsum(), (np.arange(count) + 0.5) / count)
        sizes.reached[:, moved] = rng.normal(locations[which][:, moved], widths[which][:, moved])
    return sizes, moved


def error_of(shift: Array, ratio: Array) -> Array:
    """Return 1/n for the worse of the two. n exact Gaussian draws typically have each as large."""
    return np.fmax(shift**2, 2 * (ratio - 1) ** 2)


def _error_range(shift: Array, ratio: Array, shift_se: Array, log_ratio_se: Array) -> Array:
    """The least is free of the bias that noise adds to a square."""
    errors, se = np.abs([shift, ratio - 1]), np.array([shift_se, ratio * log_ratio_se])
    ends = np.sqrt((errors**2 - se**2).clip(0)), errors + se
    return np.array([error_of(end[0], 1 + end[1]) for end in ends])


def largest_sizes(elements: dict[str, Array], layout: Layout) -> dict[str, Array]:
    """Give each variable the largest shift and the most extreme sd ratio among its elements."""

    def furthest(values: Array) -> Array:
        reach = np.nan_to_num(np.abs(values), nan=-1)
        return np.array([values[run][reach[run].argmax()] for run in layout.elements])

    shift, log_ratio = elements["mean_shift"], np.log(elements["sd_ratio"].clip(1e-300))
    return {"mean_shift": furthest(shift), "sd_ratio": np.exp(furthest(log_ratio))}


def sizes_of(
    case: Case, evidence: Sequence[Evidence], p: PValues, walk: bool, trusted: bool
) -> Sizes:
    """`walk` measures them, given a density. Draws that are `trusted` are near a perfect fit."""
    target, columns, count = case.target, case.unscored_columns, case.target.layout.n_elements
    if walk and len(columns) > MAX_WALKED:
        # The others could be measured given these columns, but would inherit any error in them.
        unscored = p.elements[target.layout.element_of[columns]]
        if not target.has_scores or np.any(unscored <= SUSPICIOUS):
            return Sizes.unknown(count)
        columns = columns[:0]
    if walk and target.log_density:
        covariance = case.covariance if target.has_scores else None
        walkers = Walkers(case.sample, target, columns, covariance, case.rng)
        return _measured(case.sample, case.blocks, target, walkers)
    if not target.has_scores:
        return Sizes.unknown(count)
    errors = next(found.features for found in evidence if found.features).errors(case.blocks)
    return _first_order(case.moments, errors, count, trusted)


def _first_order(moments: Moments, errors: Array, count: int, trusted: bool) -> Sizes:
    """Read the sizes from Stein's identity: exact for a Gaussian target, and near a perfect fit.

    Away from both they can point the wrong way, so they are left out. `errors` are the standard
    errors of the elements' features, of which the first is the shift and the second √2 log ratios.
    """
    # One element that is far from Gaussian can spoil all the others.
    gaussian, table = moments.linearity.min() > MIN_LINEARITY, np.full((4, count), np.nan)
    found = -moments.mean_t, np.sqrt(moments.slope.clip(0)), errors[0], errors[1] / 2**0.5
    table[:, : errors.shape[1]] = np.where(
        (moments.linearity > USABLE_LINEARITY) & (gaussian or trusted), found, np.nan
    )
    shift, ratio, shift_se, ratio_se = table
    error_range = _error_range(*table) * (1 if gaussian else np.nan)
    return Sizes(shift, ratio, shift_se, ratio_se, error_range)


@np.errstate(divide="ignore", invalid="ignore")
def _measured(sample: Sample, blocks: Blocks, target: Target, walkers: Walkers) -> Sizes:
    """Let copies of some draws move to the target, and see where their moments go."""
    draws = _Estimate.of_draws(sample, blocks, target.layout)
    previous, repeats, smooth, rng = None, 0, target.has_scores, np.random.default_rng(0)
    for iterations in track(ROUNDS, "Measuring the error"):
        spent, states = walkers.evaluations, walkers.advance(iterations)
        # On the way in from far off, short rounds keep the preconditioner up to date.
        while walkers.climbing and walkers.evaluations < BUDGET / 2 and repeats < MAX_REPEATS:
            spent, states, repeats = walkers.evaluations, walkers.advance(ROUNDS[0]), repeats + 1
        # Stein's identity sharpens the estimates, unless a wall lies where the draws never went.
        if smooth and previous:
            smooth = not find_break(
                Sample.of(*vars(states[-1]).values(), np.zeros(1)), target, SEGMENTS_AT_ONCE, rng
            )
        latest = _Estimate.of_target(states, walkers.covariance if smooth else None, target)
        truth = latest.allowing_for_drift(previous or draws)
        shift = (draws.mean - truth.mean) / np.exp(truth.log_sd)
        errors = np.fmax(truth.mean_se / (1 + np.abs(shift)), truth.log_sd_se)
        settled = previous and np.all(errors[latest.varies] < PRECISION)
        if settled or 3 * walkers.evaluations - 2 * spent > BUDGET:
            break
        previous = latest
    ratio = np.exp(draws.log_sd - truth.log_sd)
    variables = target.layout.variables
    # The codes of categories have no order, so their mean and sd are not for users.
    shown = np.repeat(
        [np.nan if v.n_categories > 2 else 1 for v in variables],
        [np.prod(v.reported_shape, dtype=int) for v in variables],
    )
    return Sizes(
        shown * shift,
        shown * ratio,
        shown * np.hypot(truth.mean_se, np.nan_to_num(draws.mean_se * ratio)),
        shown * np.hypot(truth.log_sd_se, draws.log_sd_se),
        _error_range(shift, ratio, truth.mean_se, truth.log_sd_se),
        target.layout.report(State.stacked(states).values),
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
        y = Mapped(layout.report, sample.values)
        mean = sample.mean(y)

        def moments(run: slice) -> Array:
            deviations = y[run] - mean
            return np.stack([deviations, deviations**2], axis=1) * sample.weights[run, None, None]

        first, second = block_totals(moments, y, blocks.of_draw).swapaxes(0, 1)
        variance = second.sum(axis=0)
        errors = first / np.sqrt(variance), (second / variance - blocks.weights[:, None]) / 2
        mean_se, log_sd_se = np.linalg.norm(errors, axis=1) * np.sqrt(blocks.inflation)
        return cls(mean, np.log(variance) / 2, mean_se, log_sd_se)

    @property
    def varies(self) -> Array:
        return np.isfinite(self.log_sd)

    @classmethod
    def of_target(
        cls, states: list[State], covariance: Preconditioner | None, target: Target
    ) -> "_Estimate":
        """Estimate from the walkers at several moments, with Stein features as control variates."""
        stacked, layout = State.stacked(states), target.continuous
        y = target.layout.report(stacked.values).reshape(len(states), len(states[0].logp), -1)
        t, sd = np.zeros(y.shape), np.zeros(y.shape[-1])
        if covariance:
            pulls = layout.report(covariance.times(stacked.scores))
            t[..., : layout.n_elements] = pulls.reshape(*y.shape[:2], -1)
            sd[: layout.n_elements] = layout.sd(covariance)
        mean, mean_se = _controlled_mean(y, t)
        y = y - mean
        variance, variance_se = _controlled_mean(y**2, y * t + sd**2)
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

"""How far each element's mean and sd are from the target's.

For suspicious draws, short walks from them show where the target is, much as in TADDAA (Wang,
Kasprzak and Huggins 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.blocks import Blocks, block_totals
from pymc_ksd._chains.mixing import adrift, lacks_variance, standard_errors
from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence
from pymc_ksd._check.features import Moments
from pymc_ksd._runtime.rows import Mapped
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.layout import Layout
from pymc_ksd._target.smoothness import SEGMENTS_AT_ONCE, find_break
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

MIN_LINEARITY = 0.9  # −Corr(y, t); with less, first-order sizes can point the wrong way
USABLE_LINEARITY = 0.25  # with less, their noise is over four times the draws' own
ROUGH_ESS = 400  # of the walkers; the verdict's figures have about two digits
FINE_ESS = 2500  # enough to show that an error is within the usual tolerance
SMALL = 0.15  # in sd, or in log sd; an error that is surely larger cannot be within it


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
    def unknown(cls, count: int) -> Sizes:
        shift, ratio, shift_se, ratio_se = np.full((4, count), np.nan)
        return cls(shift, ratio, shift_se, ratio_se, np.full((2, count), np.nan))

    @property
    def statistics(self) -> dict[str, Array]:
        return dict(list(vars(self).items())[:4])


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


def sizes_of(case: Case, evidence: Sequence[Evidence], walk: bool, trusted: bool) -> Sizes:
    """`walk` measures them, given a density. Draws that are `trusted` are near a perfect fit."""
    count = case.target.layout.n_elements
    if walk and case.can_walk:
        for jump in (found.jump for found in evidence if found.jump):
            case.walk.start_afresh(jump)
        sizes = _measured(case, ROUGH_ESS)
        errors = np.abs([sizes.mean_shift, np.log(sizes.sd_ratio.clip(1e-300))])
        large = errors - 2 * np.array([sizes.mean_shift_se, sizes.log_sd_ratio_se]) > SMALL
        return sizes if large.any() or not case.signs_hold else _measured(case, FINE_ESS)
    if not case.target.has_scores:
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
def _measured(case: Case, ess: float) -> Sizes:
    """Let copies of some draws move to the target, and see where their moments go."""
    target, walk = case.target, case.walk
    settled = walk.until(ess, "Measuring the error")
    reached, hamiltonian = walk.draws, walk.walkers.hamiltonian
    # Stein's identity sharpens the estimates, unless a wall lies where the draws never went.
    smooth = not find_break(Sample.of_state(reached, 1), target, SEGMENTS_AT_ONCE, case.rng)
    covariance = hamiltonian.covariance if hamiltonian and smooth else None
    truth = Estimate.of_target(reached, covariance, target)
    draws = Estimate.of_draws(case.sample, case.blocks, target.layout)

    shift = (draws.mean - truth.mean) / np.exp(truth.log_sd)
    ratio = np.exp(draws.log_sd - truth.log_sd)
    variables = target.layout.variables
    # The codes of categories have no order, so their mean and sd are not for users.
    shown = np.repeat(
        [np.nan if v.n_categories > 2 else 1.0 for v in variables],
        [np.prod(v.reported_shape, dtype=int) for v in variables],
    )
    elements = target.layout.report(reached.values)
    shown[lacks_variance(elements, truth.log_sd_se)] = np.nan
    if not settled:
        shown[adrift(walk.elements)] = np.nan
    return Sizes(
        shown * shift,
        shown * ratio,
        shown * np.hypot(truth.mean_se, np.nan_to_num(draws.mean_se * ratio)),
        shown * np.hypot(truth.log_sd_se, draws.log_sd_se),
        _error_range(shift, ratio, truth.mean_se, truth.log_sd_se),
        elements,
    )


@dataclass(frozen=True)
class Estimate:
    """Each element's mean and log sd. The mean's standard error is in units of the sd."""

    mean: Array
    log_sd: Array
    mean_se: Array
    log_sd_se: Array

    @classmethod
    def of_draws(cls, sample: Sample, blocks: Blocks, layout: Layout) -> Estimate:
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

    @classmethod
    def of_target(
        cls, reached: State, covariance: Preconditioner | None, target: Target
    ) -> Estimate:
        """Estimate from the walkers' draws, with Stein features as control variates."""
        layout, y = target.continuous, target.layout.report(reached.values)
        t, sd = np.zeros(y.shape), np.zeros(y.shape[-1])
        if covariance:
            t[:, : layout.n_elements] = layout.report(covariance.times(reached.scores))
            sd[: layout.n_elements] = layout.sd(covariance)
        mean, mean_se = _controlled_mean(y, t)
        y = y - mean
        variance, variance_se = _controlled_mean(y**2, y * t + sd**2)
        variance = np.where(variance > 0, variance, np.nan)
        return cls(mean, np.log(variance) / 2, mean_se / variance**0.5, variance_se / variance / 2)


def _controlled_mean(values: Array, control: Array) -> tuple[Array, Array]:
    """Return the mean and its standard error, sharpened by a control whose mean is zero."""
    centred = control - control.mean(axis=0)
    slope = ((values - values.mean(axis=0)) * centred).sum(axis=0)
    controlled = values - slope / (centred**2).sum(axis=0).clip(1e-300) * control
    return controlled.mean(axis=0), standard_errors(controlled)

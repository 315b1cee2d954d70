"""The whole check: is there an error, where, and how large. No step depends on the user's alpha."""

import functools
from collections.abc import Sequence

import numpy as np

from pymc_ksd._check import accuracy
from pymc_ksd._check.accuracy import Features
from pymc_ksd._check.budget import adjusted_p_values
from pymc_ksd._check.case import Case, Evidence, Statistic
from pymc_ksd._check.families import FAMILIES
from pymc_ksd._check.report import (
    CHOSEN_DRAWS,
    LEAST_ALPHA,
    NOTHING_TESTED,
    Conclusion,
    Curves,
    Report,
)
from pymc_ksd._check.sizes import (
    Sizes,
    first_order_sizes,
    largest_sizes,
    marginal_quantiles,
    measured_sizes,
)
from pymc_ksd._check.tails import unbalanced_column
from pymc_ksd._moves.walkers import Walkers
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._target.smoothness import require_identity, require_no_break
from pymc_ksd._types import Array

PValues = dict[str, Array]
SUSPICIOUS = 0.05  # the p-value at which more gradients are worth spending
LONG_SEARCH = 2048  # segments on which to look for a wall, before suspicious draws are blamed
NECK_DEPTH = 0.5  # how much deeper than the draws the posterior must reach, in sd
FAR_OFF = 1.5  # a shift, in sd, beside which a neck is not the trouble


def check(case: Case, chosen: bool = False) -> Report:
    """Examine the draws. Those that were `chosen` by their scores get figures, but no p-value."""
    sample, target, (probing,) = case.sample, case.target, case.rng.spawn(1)
    with one_blas_thread(spare_scipy=target.much_data):
        if target.log_density:
            require_identity(sample, target, probing)
        evidence = [family.examine(case) for family in FAMILIES]
        p = _p_values(case, [each for found in evidence for each in found.statistics])
        conclusion = _conclude(case, p, chosen)
        if np.isnan(conclusion.p_value):
            p = {subject: values * np.nan for subject, values in p.items()}
        elif target.log_density:
            # The nearer the draws come to being blamed, the longer we look for the model's fault.
            n_segments = int(LONG_SEARCH * min(SUSPICIOUS / conclusion.p_value, 1))
            require_no_break(sample, target, n_segments, probing)
        sizes = _sizes(case, evidence, p, conclusion.p_value)
        return _report(case, evidence, p, conclusion, sizes)


def _p_values(case: Case, statistics: Sequence[Statistic]) -> PValues:
    """Return the least p-value for each member of each subject; NaN where there was no test."""
    layout = case.target.layout
    counts = dict.fromkeys(["element", "neck"], layout.n_elements) | {"joint": 1, "modes": 1}
    counts |= {"variable": len(layout.variables), "chain": len(case.sample.chain_labels)}
    p = {subject: np.full(count, np.nan) for subject, count in counts.items()}
    for statistic, values in zip(statistics, adjusted_p_values(statistics), strict=True):
        least = p[statistic.subject]
        least[statistic.covers] = np.fmin(least[statistic.covers], values)
    p["element"] = np.fmin(p["element"], p["neck"])
    by_variable = np.fmin.reduceat(p["element"], [run.start for run in layout.elements])
    return p | {"variable": np.fmin(p["variable"], by_variable)}


def _conclude(case: Case, p: PValues, chosen: bool) -> Conclusion:
    sample, blocks, layout = case.sample, case.blocks, case.target.layout
    p_value = float(np.fmin.reduce(np.hstack(list(p.values()))))
    declined, column = blocks.shortfall, blocks.slowest_column
    if not declined and (unbalanced := unbalanced_column(sample, blocks)) is not None:
        declined, column = "A few draws with extreme scores dominate the statistic.", unbalanced
    elif not declined and p_value > LEAST_ALPHA:  # unbalanced draws can be condemned, not cleared
        declined = blocks.imbalance
    if declined:
        declined += f" {_culprit(case, column)}"
    declined = CHOSEN_DRAWS if chosen else declined
    pairs = zip(layout.variables, p["variable"], strict=True)
    unchecked = tuple(variable.name for variable, least in pairs if np.isnan(least))
    if np.isnan(p_value) and not declined:
        declined = NOTHING_TESTED
    return Conclusion(np.nan if declined else p_value, declined, unchecked)


def _culprit(case: Case, column: int) -> str:
    sample, name = case.sample, case.target.layout.owner(column).name
    if len(sample.stuck_chains):
        return f"Look at chain {', '.join(map(str, sample.stuck_chains[:8]))}."
    if column < sample.draws.shape[1] and sample.n_draws > len(sample.chain_labels):
        steps = np.diff(sample.draws[:, column])[np.diff(sample.chain) == 0]
        if not steps.any():
            return f"An element of {name} never moved."
    return f"Look at {name}."


def _sizes(case: Case, evidence: list[Evidence], p: PValues, p_value: float) -> Sizes:
    sample, target, count = case.sample, case.target, case.target.continuous.n_elements
    # Sizes are taken given the discrete values, and would inherit their error.
    if not count or np.any(p["element"][count:] <= SUSPICIOUS):
        return Sizes(*np.full((4, count), np.nan))
    if target.log_density and p_value <= SUSPICIOUS:
        walkers = Walkers(sample, target, case.covariance, case.rng)
        return measured_sizes(sample, case.blocks, target.continuous, walkers)
    errors = next(found.features for found in evidence if found.features).errors(case.blocks)
    return first_order_sizes(case.moments, errors, flagged=not p_value > SUSPICIOUS)


def _report(
    case: Case, evidence: list[Evidence], p: PValues, conclusion: Conclusion, sizes: Sizes
) -> Report:
    sample, blocks, layout = case.sample, case.blocks, case.target.layout
    features = [found.features for found in evidence if found.features]
    modes = tuple(mode for found in evidence for mode in found.modes)
    # The joint kernel barely notices draws that are too narrow; the elements' kernels do.
    parts = {name: part for found in evidence for name, part in found.discrepancies.items()}
    discrepancy = np.mean([*parts.values()] or [np.full((len(blocks),) * 2, np.nan)], axis=0)
    # Kernels understate the error of draws that have collapsed far off, and miss modes' shares.
    misplaced = sum(abs(mode.share_of_draws - mode.share_of_mass) for mode in modes) / 2
    errors = [sizes.one_over_ess, accuracy.discrete_errors(sample, blocks)]
    size, slowness = (values.sum() / max(len(values), 1) for values in errors)
    known_error = max(size, misplaced**2 * (p["modes"].item() <= SUSPICIOUS))
    ess, margin = accuracy.stein_ess(discrepancy, max(known_error, slowness), case.signs)
    margin = np.nan if np.isnan(conclusion.p_value) else margin

    elements, variables = accuracy.by_part(features, np.hstack(errors), blocks, layout)
    unsized = np.full(sample.discrete.shape[1], np.nan)
    elements |= {name: np.append(values, unsized) for name, values in sizes.statistics.items()}
    curves = functools.cache(lambda: _curves(case, features, discrepancy, sizes))
    necks = p["neck"].copy()
    # Other errors can fail the test for a neck too, so the posterior must bear it out.
    for found in evidence if conclusion.p_value <= SUSPICIOUS else ():
        for element, side in found.necks.items():
            draws, posterior = side * curves().marginals[:, :, element]
            near = np.abs(sizes.mean_shift).max() < FAR_OFF
            if not (near and draws.min() - posterior.min() > NECK_DEPTH * posterior.std()):
                necks[element] = np.nan
    ksds = [found.ksd for found in evidence if found.ksd is not None]
    return Report(
        conclusion,
        ksds[0] if ksds else float(np.linalg.norm(np.nan_to_num(variables["ksd"]))),
        ess,
        (ess / margin, ess * margin),
        known_error,
        parts,
        elements | {"p_value": p["element"], "funnel_p_value": necks},
        variables | {"p_value": p["variable"]} | largest_sizes(elements, layout),
        p["chain"],
        modes,
        p["modes"].item() if modes else np.nan,
        sum(found.search_budget for found in evidence),
        sizes.reached is not None,
        curves,
    )


def _curves(case: Case, features: list[Features], discrepancy: Array, sizes: Sizes) -> Curves:
    weights, means = case.blocks.running_means
    return Curves(
        marginal_quantiles(case.sample, case.target.continuous, sizes),
        case.blocks.chain,
        np.round(weights * case.sample.n_draws),
        np.sqrt(((means @ discrepancy) * means).sum(axis=1).clip(0)),
        accuracy.running_ksd(features, means, case.target.layout),
    )

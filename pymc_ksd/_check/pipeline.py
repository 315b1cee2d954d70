"""The whole check: is there an error, where, and how large. No step depends on the user's alpha."""

import functools
from dataclasses import replace

import numpy as np

from pymc_ksd._check import accuracy, sizes
from pymc_ksd._check.budget import PValues
from pymc_ksd._check.case import Case
from pymc_ksd._check.conclusion import SUSPICIOUS, conclude, culprit
from pymc_ksd._check.evidence import Evidence
from pymc_ksd._check.families import FAMILIES
from pymc_ksd._check.families.flows import moved_columns
from pymc_ksd._check.infinite_variance import unbalanced_column
from pymc_ksd._check.report import Curves, Doubt, Report
from pymc_ksd._modes.mode import Mode
from pymc_ksd._moves.walkers import Walkers
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._target import smoothness
from pymc_ksd._types import Array

LONG_SEARCH = 2048  # segments on which to look for a wall, before suspicious draws are blamed
MAX_WALKED = 128  # columns without a score; the walkers' budget allows 16 sweeps of this many
FAR_OFF = 1.5  # a shift, in sd, beside which a neck is not the trouble
NECK_DEPTH = 0.3  # how much deeper than the draws the posterior must reach, in sd


def check(case: Case, chosen: bool = False) -> Report:
    """Examine the draws. Those that were `chosen` by their scores get figures, but no p-value."""
    with one_blas_thread(spare_scipy=case.target.much_data):
        (probing,), obstacle = case.rng.spawn(1), _obstacle(case, chosen)
        sample, target = case.sample, case.target
        if target.log_density and target.has_scores:
            fault = smoothness.find_break(sample, target, smoothness.SEGMENTS_AT_ONCE, probing)
            if fault:
                return check(case.without_scores(fault), chosen)
            smoothness.require_true_gradient(sample, target, probing)
        if target.rough:
            smoothness.require_no_point_mass(sample, target)

        evidence = [family.examine(case) for family in FAMILIES]
        statistics = [statistic for found in evidence for statistic in found.statistics]
        p = PValues.of(statistics, case, with_signs=case.signs_hold and not obstacle[0])
        if target.log_density and target.has_scores and not chosen:
            if obstacle[0] and not p.overall <= SUSPICIOUS:
                return check(case.without_scores("the scores seem to have infinite variance"))
            # The nearer the draws come to being blamed, the longer we look for the model's fault.
            n_segments = int(LONG_SEARCH * min(SUSPICIOUS / p.overall, 1))
            if fault := smoothness.find_break(sample, target, n_segments, probing):
                return check(case.without_scores(fault))
        return _report(case, evidence, p, obstacle)


def _obstacle(case: Case, chosen: bool) -> tuple[Doubt, str]:
    """Find a reason why sums of scores cannot be held against random signs."""
    if chosen:
        return "chosen", ""
    if case.signs_hold and case.target.has_scores:
        column = unbalanced_column(case.sample, case.blocks)
        if column is not None:
            reason = "A few draws with extreme scores dominate the statistic."
            return "few", f"{reason} {culprit(case, column)}"
    return "", ""


def _report(
    case: Case, evidence: list[Evidence], p: PValues, obstacle: tuple[Doubt, str]
) -> Report:
    blocks, layout = case.blocks, case.target.layout
    suspicious = p.overall <= SUSPICIOUS and obstacle[0] != "chosen"
    found = _sizes(
        case, evidence, p, suspicious or not case.signs_hold or bool(obstacle[0]), suspicious
    )
    features = [each.features for each in evidence if each.features]
    modes = tuple(mode for each in evidence for mode in each.modes)
    parts = {name: part for each in evidence for name, part in each.discrepancies.items()}
    # The joint kernel barely notices draws that are too narrow; the elements' kernels do.
    discrepancy = np.mean([*parts.values()] or [np.full((len(blocks),) * 2, np.nan)], axis=0)

    # Kernels miss slow mixing, heavy tails and the modes' shares, so other figures bound them.
    least, most = found.error_range.copy()
    if modes and p.modes <= SUSPICIOUS:
        across = _errors_across(modes)
        least[: len(across)] = np.fmax(least[: len(across)], across)
    known_error, slowness = (float(np.nan_to_num(v).mean()) for v in (least, case.mixing.error))
    ess, margin = accuracy.stein_ess(
        discrepancy, max(known_error, slowness), most.mean(), case.signs
    )
    allowed = np.array([np.fmax(least, layout.by_element(case.mixing.error)), most])
    elements, variables = accuracy.by_part(features, allowed, blocks, layout)
    elements |= found.statistics

    conclusion = conclude(case, evidence, p.overall, elements["stein_ess"], obstacle)
    if np.isnan(conclusion.p_value):
        p, margin = PValues.of([], case, with_signs=False), np.nan
    if np.any(p.elements <= SUSPICIOUS / 5) and any(mode.missed for mode in modes):
        # Draws that are wrong within their own mode are no yardstick for the others.
        modes = tuple(replace(mode, share_of_mass=np.nan) for mode in modes)
    curves = functools.cache(lambda: _curves(case, features, discrepancy, found))
    necks = p.necks.copy()
    # Other errors can fail the test for a neck too, so the posterior must bear it out.
    for element, side in (item for each in evidence for item in each.necks.items() if suspicious):
        draws, posterior = side * curves().marginals[:, :, element]
        near = np.nanmax(np.abs(found.mean_shift), initial=0) < FAR_OFF
        if not (near and draws.min() - posterior.min() > NECK_DEPTH * posterior.std()):
            necks[element] = np.nan
    ksds = [each.ksd for each in evidence if each.ksd is not None]
    if case.target.rough:
        elements["ksd"], variables["ksd"] = elements["ksd"] * np.nan, variables["ksd"] * np.nan
    return Report(
        conclusion,
        ksds[0] if ksds else float(np.linalg.norm(variables["ksd"])),
        ess,
        (ess / margin, ess * margin),
        known_error * suspicious,
        parts,
        elements | {"p_value": p.elements, "funnel_p_value": necks},
        variables | {"p_value": p.variables} | sizes.largest_sizes(elements, layout),
        {pair: value for pair, value in p.pairs.items() if value <= 0.5},
        p.chains,
        modes,
        p.modes if modes else np.nan,
        sum(each.search_budget for each in evidence),
        found.reached is not None,
        curves,
    )


def _sizes(
    case: Case, evidence: list[Evidence], p: PValues, flagged: bool, walk: bool
) -> sizes.Sizes:
    target, columns, count = case.target, moved_columns(case), case.target.layout.n_elements
    unscored = target.layout.element_of[columns]
    if walk and len(columns) > MAX_WALKED:
        # The others could be measured given these columns, but would inherit any error in them.
        if not target.has_scores or np.any(p.elements[unscored] <= SUSPICIOUS):
            return sizes.Sizes.unknown(count)
        columns = columns[:0]
    if walk and target.log_density:
        covariance = case.covariance if target.has_scores else None
        walkers = Walkers(case.sample, target, columns, covariance, case.rng)
        return sizes.measured_sizes(case.sample, case.blocks, target, walkers)
    if not target.has_scores:
        return sizes.Sizes.unknown(count)
    errors = next(each.features for each in evidence if each.features).errors(case.blocks)
    return sizes.first_order_sizes(case.moments, errors, count, flagged)


def _errors_across(modes: tuple[Mode, ...]) -> Array:
    """Return each element's 1 / ESS, from its mean and sd under the two sets of shares."""
    modes = tuple(mode for mode in modes if not (mode.missed and mode.relabelling))
    shares = np.array([(mode.share_of_draws, mode.share_of_mass) for mode in modes]).T
    shares /= shares.sum(axis=1, keepdims=True)
    locations = np.array([mode.location - modes[0].location for mode in modes])
    mean = shares @ locations
    sd = np.sqrt(shares @ (locations**2 + [mode.sd**2 for mode in modes]) - mean**2)
    return sizes.error_of((mean[0] - mean[1]) / sd[1], sd[0] / sd[1])


def _curves(
    case: Case, features: list[accuracy.Features], discrepancy: Array, found: sizes.Sizes
) -> Curves:
    weights, means = case.blocks.running_means
    return Curves(
        sizes.marginal_quantiles(case.sample, case.target.continuous, found),
        case.blocks.chain,
        np.round(weights * case.sample.n_draws),
        np.sqrt(((means @ discrepancy) * means).sum(axis=1).clip(0)),
        accuracy.running_ksd(features, means, case.target.layout),
    )

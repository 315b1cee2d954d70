"""The whole check: is there an error, where, and how large. No step depends on the user's alpha."""

import functools
from dataclasses import replace

import numpy as np

from pymc_ksd._check.accuracy import Accuracy
from pymc_ksd._check.budget import SUSPICIOUS, PValues
from pymc_ksd._check.case import Case
from pymc_ksd._check.conclusion import conclude, looks_far
from pymc_ksd._check.curves import curves_of
from pymc_ksd._check.evidence import Evidence
from pymc_ksd._check.families import FAMILIES
from pymc_ksd._check.infinite_variance import unbalanced_column
from pymc_ksd._check.report import MOST_ALPHA, USUAL_ALPHA, Report
from pymc_ksd._check.shares import WrongShares
from pymc_ksd._check.sizes import ROUGH_ESS, Sizes, largest_sizes, sizes_of
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._target import smoothness
from pymc_ksd._types import Array

LONG_SEARCH = 2048  # segments on which to look for a wall, before suspicious draws are blamed
FAR_OFF = 1.5  # a shift, in sd, beside which a neck is not the trouble
NECK_DEPTH = 0.3  # how much deeper than the draws the posterior must reach, in sd


def check(case: Case) -> Report:
    """Examine the draws. If the scores prove unfit for that, begin again with moves alone."""
    sample, target, (probing,) = case.sample, case.target, case.rng.spawn(1)
    probed = bool(target.log_density) and target.has_scores
    with one_blas_thread(spare_scipy=target.much_data):
        if target.rough:
            smoothness.require_no_point_mass(sample, target)
        elif probed:
            if fault := smoothness.find_break(sample, target, smoothness.SEGMENTS_AT_ONCE, probing):
                return check(case.without_scores(fault))
            smoothness.require_true_gradient(sample, target, probing)

        evidence = [family.examine(case) for family in FAMILIES]
        statistics = [each for found in evidence for each in found.statistics if not case.chosen]
        signed = case.signs_hold and target.has_scores and not case.chosen
        wild = unbalanced_column(sample, case.blocks) if signed else None
        p = PValues.of(statistics, case, with_signs=case.signs_hold and wild is None)

        if probed and not case.chosen:
            if wild is not None and not p.overall <= SUSPICIOUS:
                return check(case.without_scores("the scores seem to have infinite variance"))
            # The nearer the draws come to being blamed, the longer we look for the model's fault.
            n_segments = int(LONG_SEARCH * min(SUSPICIOUS / p.overall, 1))
            if fault := smoothness.find_break(sample, target, n_segments, probing):
                return check(case.without_scores(fault))
        return _report(case, evidence, p, wild)


def _report(case: Case, evidence: list[Evidence], p: PValues, wild: int | None) -> Report:
    suspicious = p.overall <= SUSPICIOUS
    trusted = p.overall > SUSPICIOUS and case.signs_hold and wild is None
    sizes = sizes_of(case, evidence, walk=suspicious, trusted=trusted)
    modes = tuple(mode for found in evidence for mode in found.modes)
    if np.any(p.elements <= USUAL_ALPHA) and any(mode.missed for mode in modes):
        # Draws that are wrong within their own mode are no yardstick for the others.
        modes = tuple(replace(mode, share_of_mass=np.nan) for mode in modes)
    elif modes and p.modes <= SUSPICIOUS:
        shares = WrongShares.of(modes)
        sizes = shares.added_to(sizes)
        p = p.blaming(shares.elements, p.modes, case.target.layout)
    accuracy = Accuracy.of(case, evidence, sizes)
    if trusted and case.can_walk and looks_far(1 / accuracy.elements["stein_ess"]):
        # One draw deep in a funnel can make exact ones look so, and a walk tells which it is.
        sizes = sizes_of(case, evidence, walk=True, trusted=False)
        accuracy = Accuracy.of(case, evidence, sizes)
    errors = 1 / accuracy.elements["stein_ess"] if sizes.reached is None else sizes.error_range[0]
    conclusion = conclude(case, evidence, p.overall, errors, wild)

    ess, margin = accuracy.stein_ess, accuracy.margin
    if np.isnan(conclusion.p_value):
        p, margin = PValues.of([], case, with_signs=False), np.nan
    features = [found.features for found in evidence if found.features]
    curves = functools.cache(lambda: curves_of(case, features, accuracy.discrepancy, sizes))
    necks = p.necks.copy()
    for found in evidence if suspicious else ():
        for element, side in found.necks.items():
            if not _stop_short(side * curves().marginals[:, :, element], sizes):
                necks[element] = np.nan
    elements = accuracy.elements | sizes.statistics
    return Report(
        conclusion,
        accuracy.ksd,
        ess,
        (ess / margin, ess * margin),
        accuracy.known_error * suspicious,
        accuracy.parts,
        elements | {"p_value": p.elements, "funnel_p_value": necks},
        accuracy.variables | {"p_value": p.variables} | largest_sizes(elements, case.target.layout),
        {pair: value for pair, value in p.pairs.items() if value <= MOST_ALPHA},
        p.chains,
        modes,
        p.modes if modes else np.nan,
        sum(found.search_budget for found in evidence),
        None if sizes.reached is None else case.walk.chains,
        sizes.reached is not None and case.walk.progress(ROUGH_ESS) >= 1,
        curves,
        case,
    )


def _stop_short(quantiles: Array, sizes: Sizes) -> bool:
    """Other errors can fail the test for a neck too, so the measured posterior must bear it out."""
    draws, posterior = quantiles
    near = np.nanmax(np.abs(sizes.mean_shift), initial=0) < FAR_OFF
    return bool(near and draws.min() - posterior.min() > NECK_DEPTH * posterior.std())

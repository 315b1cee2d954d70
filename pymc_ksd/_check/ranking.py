"""Measure several samples of one target with one yardstick."""

from collections.abc import Sequence

import numpy as np

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Features
from pymc_ksd._check.families.joint import one_draw, pair_sums, whitened
from pymc_ksd._check.features import N_FEATURES, Frame
from pymc_ksd._check.report import Report
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._types import Array


@one_blas_thread()
def biases(cases: Sequence[Case], reports: Sequence[Report]) -> list[tuple[float, float]]:
    """Return the relative KSD² that endless draws would have, with its standard error."""
    # The most accurate sample gives the yardstick, so that their order does not matter.
    merits = [(not r.conclusion.doubt, np.nan_to_num(r.stein_ess)) for r in reports]
    best = cases[first := merits.index(max(merits))]
    results = []
    for case, report in zip(cases, reports, strict=True):
        # A bias needs sound blocks, though not the ESS that an all-clear needs.
        if (
            not case.signs_hold
            or case.coupling
            or case.blocks.imbalance
            or not report.discrepancies
        ):
            results.append((report.known_error or np.nan, np.nan))
            continue
        parts = dict(report.discrepancies)
        if "joint" in parts and "joint" in reports[first].discrepancies:
            parts |= _in_frame_of(best, case)
        bias, se = _between_distant_blocks(np.mean([*parts.values()], axis=0), case.blocks)
        results.append((max(bias, report.known_error or -np.inf), se))
    return results


def _in_frame_of(best: Case, case: Case) -> dict[str, Array]:
    """Take the discrepancies that depend on a preconditioner again, with the best sample's."""
    layout, covariance, sample = best.target.continuous, best.covariance, best.sample
    mean, every = sample.mean(sample.draws), slice(None)
    centre = layout.report(mean + covariance.times(sample.mean(sample.scores)[None]))[0]
    sums = Frame(covariance, centre, layout.sd(covariance)).sums(
        case.sample, every, case.blocks, layout
    )
    parts = {"elements": Features(sums, N_FEATURES * best.moments.target_var_t, every).discrepancy}
    if case is not best:
        kernel = best.kernel.fitted(whitened(best, covariance, mean).draws)
        sums = pair_sums(kernel, whitened(case, covariance, mean))
        parts["joint"] = sums / one_draw(kernel, best.whitened_moments)
    return parts


def _between_distant_blocks(discrepancy: Array, blocks: Blocks) -> tuple[float, float]:
    """Such pairs share no Monte Carlo error, so the number of draws drops out of their mean."""
    pairs = np.outer(blocks.weights, blocks.weights) * blocks.apart
    bias = (discrepancy * blocks.apart).sum() / pairs.sum()
    noise = (discrepancy * blocks.apart - bias * pairs) / pairs.sum()
    # The variance of a U-statistic has a linear and a quadratic part (Hoeffding 1948).
    quadratic = 2 * (noise**2).sum()
    variance = max(4 * (noise.sum(axis=1) ** 2).sum() - quadratic, quadratic)
    return float(bias), float(np.sqrt(variance * blocks.inflation))

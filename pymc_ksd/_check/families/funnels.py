"""Draws that stop short of a funnel's neck.

In a funnel, a scale's score is swamped by the noise of the elements that it scales. Regressing that
noise out leaves the score that a non-centred model would have, which says how the density should
fall off. Stein's identity with a ramp at the edge of the draws then shows if it ends too abruptly.
"""

import numpy as np
from scipy import special

from pymc_ksd._check.case import Case, Evidence, Statistic
from pymc_ksd._check.signs import Resampled
from pymc_ksd._moves.funnels import Funnel, find_funnels
from pymc_ksd._runtime.rows import each_row
from pymc_ksd._types import Array

SHARE = 0.2  # large, since it runs only where there is a funnel, and funnels are often missed
DRAWS_PER_SCALED = 30  # ten for each of the three coefficients that a scaled column needs
EDGE = 0.003  # the quantile at which the ramp stands: a dozen draws in 4,000
EDGE_CAUTION = 4.0  # draws are rare there, so the ramp's sums vary more than their blocks show


def examine(case: Case) -> Evidence:
    layout, x, s = case.target.continuous, case.sample.draws, case.sample.scores
    if not layout.variables or case.blocks.shortfall:
        return Evidence()
    columns, elements = layout.possible_scales()
    funnels = find_funnels(x, s, columns, len(x) // DRAWS_PER_SCALED)
    if not funnels:
        return Evidence()
    sums = np.hstack([_feature_sums(funnel, case) for funnel in funnels])
    tested = case.signs.test_means(sums, np.tile([1.0, EDGE_CAUTION], len(funnels)))
    lacking = (tested.observed * (sums.sum(axis=0) < 0)).reshape(-1, 2).max(axis=1)
    rises, necks = layout.report(np.ones((1, x.shape[1])))[0], {}
    for rank, funnel in enumerate(funnels):
        element = elements[np.searchsorted(columns, funnel.column)]
        # An element within a stronger funnel has no neck of its own to name.
        own = not any(funnel.column in stronger.scaled for stronger in funnels[:rank])
        necks[element] = funnel.side * rises[element] * own
    statistic = Statistic("neck", SHARE, Resampled(lacking, tested.largest), np.array([*necks]))
    return Evidence((statistic,), necks=necks)


def _feature_sums(funnel: Funnel, case: Case) -> Array:
    """Return block sums of the non-centred score, and of its Stein feature for the ramp."""
    sample, blocks, columns = case.sample, case.blocks, np.append(funnel.scaled, funnel.column)
    x, s = (each_row(lambda rows: rows[:, columns], v) for v in (sample.draws, sample.scores))
    funnel = Funnel(len(funnel.scaled), funnel.side, np.arange(len(funnel.scaled)))
    halves = [
        funnel.flow(x, s, fitted).stein(x[tested], s[tested]) for tested, fitted in blocks.halves
    ]
    quiet, u = np.concatenate(halves), funnel.side * x[:, funnel.column]
    edge, low, median = np.quantile(u, [EDGE, 0.16, 0.5])
    width = ((median - low) or 1.0) / 1.5
    ramp = special.expit((edge - u) / width)
    features = np.column_stack([quiet, ramp * (quiet - (1 - ramp) / width)])
    return np.add.reduceat(features * sample.weights[:, None], blocks.starts)

"""Find draws that stop short of a funnel's neck.

In a funnel, a scale's score is swamped by the noise of the elements that it scales. Regressing that
noise out leaves the score that a non-centred model would have, which says how the density should
fall off. Stein's identity with a ramp at the edge of the draws then shows if it ends too abruptly.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._sample import Sample, centre_and_spread
from pymc_ksd.arrays._signs import Family, mean_family
from pymc_ksd.arrays._types import Array

MAX_FUNNELS = 4
MAX_SCALED = 100
MIN_CORRELATION = 0.25
EDGE = 0.003
# The ramp stands where draws are rare, so its sums vary more than their blocks show.
EDGE_INFLATION = 4.0


@dataclass(frozen=True)
class Funnel:
    column: int
    side: float
    """+1 if the neck is at the column's low end, and −1 if at its high end."""
    scaled: Array


def find_funnels(sample: Sample, candidates: Array) -> list[Funnel]:
    """Find columns that govern the size of other columns' scores."""
    rows = slice(None, None, max(len(sample.draws) // 1000, 1))
    scores = sample.scores[rows]
    centre, spread = centre_and_spread(scores)
    sizes = np.log(np.abs(scores - centre) / spread + 0.05)
    correlation = -_unit(sample.draws[rows][:, candidates]).T @ _unit(sizes)
    correlation[np.arange(len(candidates)), candidates] = 0
    threshold = max(MIN_CORRELATION, 5 / np.sqrt(len(scores)))
    strength = (correlation * (np.abs(correlation) > threshold)).sum(axis=1)
    funnels = []
    for row in np.argsort(-np.abs(strength))[:MAX_FUNNELS]:
        side = np.sign(strength[row])
        scaled = np.flatnonzero(side * correlation[row] > threshold / 3)
        if side and len(scaled) <= min(MAX_SCALED, len(sample.draws) / 30):
            funnels.append(Funnel(int(candidates[row]), side, scaled))
    return funnels


def funnel_family(funnels: list[Funnel], sample: Sample, blocks: Blocks, signs: Array) -> Family:
    """Give each funnel's evidence that its neck holds too few draws."""
    sums = np.hstack([_feature_sums(funnel, sample, blocks) for funnel in funnels])
    inflation = blocks.inflation * np.tile([1.0, EDGE_INFLATION], len(funnels))
    family = mean_family(sums, signs, inflation)
    observed = family.observed * (sums.sum(axis=0) < 0)
    return Family(observed.reshape(-1, 2).max(axis=1), family.resampled)


def _feature_sums(funnel: Funnel, sample: Sample, blocks: Blocks) -> Array:
    u, score = (funnel.side * v[:, funnel.column] for v in (sample.draws, sample.scores))
    edge, low, shoulder, median = np.quantile(u, [EDGE, 0.16, 0.3, 0.5])
    spread = (median - low) or 1.0
    centre, scale = centre_and_spread(sample.draws[:, funnel.scaled])
    y, s = (
        (sample.draws[:, funnel.scaled] - centre) / scale,
        sample.scores[:, funnel.scaled] * scale,
    )
    in_neck = special.expit(2 * (shoulder - u) / spread)[:, None]

    quiet = np.empty_like(score)
    for tested, fitted in blocks.halves:
        # The scaled elements can slide together along the neck, at little cost in density.
        stiff = (s * in_neck)[fitted]
        slide = np.linalg.eigh(stiff.T @ stiff)[1][:, 0]
        controls = np.hstack([s, s * y + 1, (s @ slide)[:, None] * y + slide])
        design = np.column_stack([controls, np.ones(len(u))]) * in_neck
        fit = np.linalg.lstsq(design[fitted], (score * in_neck[:, 0])[fitted], rcond=1e-10)[0]
        quiet[tested] = score[tested] - controls[tested] @ fit[:-1]

    width = spread / 1.5
    ramp = special.expit((edge - u) / width)
    features = np.column_stack([quiet, ramp * (quiet - (1 - ramp) / width)])
    return np.add.reduceat(features * sample.weights[:, None], blocks.starts)


def _unit(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=0).clip(1e-300)

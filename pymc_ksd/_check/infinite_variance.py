"""Notice scores whose mean hangs on values too rare to have been drawn."""

import numpy as np

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.signs import squared_z
from pymc_ksd._runtime.rows import by_rows
from pymc_ksd._types import Array

MAX_PARETO_SHAPE = 0.5  # beyond this the variance is infinite
OVERWHELMING = 36  # a squared z-score that chance never gives


def unbalanced_column(sample: Sample, blocks: Blocks) -> int | None:
    """Find a score whose mean is off zero by no more than its one very long tail could explain.

    Exact draws look like that when their scores have infinite variance, so it is no evidence. It
    does not matter if another score is plainly off.
    """
    weights, all_scores = sample.weights, sample.scores
    mean = sample.mean(all_scores)
    parts = by_rows(lambda run: weights[run] ** 2 @ (all_scores[run] - mean) ** 2, all_scores)
    variance = sum(parts)
    culprit = None
    for column in np.flatnonzero(mean**2 > (6 + 1.5 * np.log(len(mean) or 1)) * variance):
        scores = all_scores[:, column]
        sums = np.add.reduceat(weights * scores, blocks.starts)[:, None]
        if abs(mean[column]) * len(scores) < _unseen(-np.sign(mean[column]) * scores):
            culprit = int(column)
        elif squared_z(sums, blocks.inflation) > OVERWHELMING:
            return None
    return culprit


def _unseen(values: Array) -> float:
    """Bound what the undrawn part of the upper tail could add to the sum, if it alone is long."""
    ordered = np.sort(values) - np.median(values)
    if not ordered[-1] > -5 * ordered[0]:
        return 0.0
    tail = ordered[-int(2 * np.sqrt(len(values))) :].clip(1e-12 * ordered[-1])
    shape = np.log(tail / tail[0]).mean()  # Hill's (1975) estimator
    # With few draws, that runs high for a tail that is only exponential.
    exponential = (1 + 3.5 / np.sqrt(len(tail))) / np.log(len(values) / len(tail))
    if shape < max(MAX_PARETO_SHAPE, exponential):
        return 0.0
    upper = min(1.3 * shape, 0.87)
    return 8 * tail[-1] * upper / (1 - upper)

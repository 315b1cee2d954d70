"""Notice scores whose mean hangs on values too rare to have been drawn."""

import numpy as np

from pymc_ksd.arrays._blocks import Sample

MAX_PARETO_SHAPE = 0.5  # beyond this the variance is infinite
REACH = 50  # how many times its largest value a tail's unseen part could plausibly add


def unbalanced_column(sample: Sample) -> int | None:
    """Find a score whose mean is off zero by no more than its one very long tail could explain.

    Exact draws look like that when their scores have infinite variance, so it is no evidence.
    """
    weights = sample.weights
    mean = weights @ sample.scores
    error = np.sqrt(weights**2 @ (sample.scores - mean) ** 2)
    count = max(int(2 * np.sqrt(len(weights))), 1)
    for column in np.flatnonzero(np.abs(mean) > 2.5 * error):
        towards_zero = np.sort(-np.sign(mean[column]) * sample.scores[:, column])
        towards_zero -= np.median(towards_zero)
        tail = towards_zero[-count:].clip(1e-12 * towards_zero[-1])
        if (
            tail[0] > 0
            and tail[-1] > -5 * towards_zero[0]
            and abs(mean[column]) * len(weights) < REACH * tail[-1]
            and np.log(tail / tail[0]).mean() > MAX_PARETO_SHAPE  # Hill's estimator
        ):
            return int(column)
    return None

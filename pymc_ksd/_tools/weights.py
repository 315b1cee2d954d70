"""Minimise wᵀKw over weights that are not negative and sum to 1 (Liu and Lee 2017).

Up to scale, that is the least ½vᵀKv − Σv over v ≥ 0. Block principal pivoting (Júdice and Pires
1994) solves it in a few steps, but can cycle where K is nearly singular. A shrinking ridge then
leads it there.
"""

import numpy as np
import scipy.linalg

from pymc_ksd._runtime.rows import by_rows
from pymc_ksd._types import Array

LEAST_LOG_RIDGE = -9.0  # to base 10, against a unit diagonal
LEAST_LOG_STEP = 0.4  # if so small a step still cycles, the last solution stands
LEAST_GAIN = 1.001  # a smaller ridge that gains less than this is not worth another solve


def least_on_simplex(gram: Array) -> Array:
    """Return the weights. The matrix is used up."""
    scale = 1 / np.sqrt(gram.diagonal())
    gram *= scale
    gram *= scale[:, None]
    # Under a ridge as large as the whole matrix, no weight is zero.
    best, log_ridge, value = scale, np.log10(len(gram)), np.inf
    step = log_ridge - LEAST_LOG_RIDGE
    while (step := min(step, log_ridge - LEAST_LOG_RIDGE)) > LEAST_LOG_STEP:
        found = _pivot(gram, scale, 10 ** (log_ridge - step), best > 0, patience=max(2, 8 / step))
        if found is None:
            step /= 2
            continue
        earlier, value = value, found @ _times(gram, found) / (found @ scale) ** 2
        best, log_ridge = found, log_ridge - step
        if earlier < LEAST_GAIN * value and log_ridge < -3:
            break
    return best * scale / (best @ scale)


def _pivot(gram: Array, target: Array, ridge: float, free: Array, patience: float) -> Array | None:
    """Solve for the free weights, and swap all that are on the wrong side. None if that stalls."""
    fewest, stalls = np.inf, 0
    while stalls < patience and free.any():
        v = np.zeros(len(gram))
        try:
            v[free] = _solve(gram, np.flatnonzero(free), ridge, target[free])
        except np.linalg.LinAlgError:
            return None
        wrong = np.where(free, v < 0, _times(gram, v) < target * (1 - 1e-9))
        if not wrong.any():
            return v
        stalls = 0 if wrong.sum() < 0.9 * fewest else stalls + 1
        free, fewest = free ^ wrong, min(fewest, wrong.sum())
    return None


def _solve(gram: Array, chosen: Array, ridge: float, target: Array) -> Array:
    matrix = np.empty((len(chosen), len(chosen)))
    list(by_rows(lambda run: gram[chosen[run]].take(chosen, 1, matrix[run], "clip"), matrix))
    matrix.flat[:: len(matrix) + 1] += ridge
    factor = scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, target, check_finite=False)


def _times(gram: Array, vector: Array) -> Array:
    return scipy.linalg.blas.dsymv(1.0, gram.T, vector)

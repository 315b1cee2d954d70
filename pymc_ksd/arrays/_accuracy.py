"""The KSD, and the number of independent draws that would come as close to the target."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._elements import N_FEATURES, Moments
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._pairs import own_terms
from pymc_ksd.arrays._types import Array
from pymc_ksd.kernels import Kernel

N_REPLICATES = 200


@dataclass(frozen=True)
class Accuracy:
    """KSD and Stein ESS, for one thing or for each of many."""

    ksd: Array
    stein_ess: Array


def element_accuracy(features: Array, moments: Moments, layout: Layout) -> tuple[Accuracy, ...]:
    """Return the accuracy of each element, and of each variable."""
    squared = (features.sum(axis=0) ** 2).sum(axis=0)
    one_draw = N_FEATURES * moments.target_var_t
    starts = [run.start for run in layout.elements]
    return tuple(
        Accuracy(np.sqrt(observed), expected / observed.clip(1e-300))
        for observed, expected in (
            (squared, one_draw),
            (np.add.reduceat(squared, starts), np.add.reduceat(one_draw, starts)),
        )
    )


def joint_stein_ess(
    pair_sums: Array,
    features: Array,
    whitened: Moments,
    elements: Moments,
    kernel: Kernel,
    weights: Array,
    signs: Array,
) -> tuple[float, tuple[float, float]]:
    """Return the Stein ESS and a 90% interval, from random halves of the blocks.

    The joint kernel barely notices draws that are too narrow, so the elements' kernels count for
    half. Each is divided by its value for one exact draw.
    """
    n_columns = len(whitened.slope)
    squared_score = max(whitened.var_t.sum() / max(whitened.slope.mean(), 1.0), n_columns)
    scaled = (features / np.sqrt(elements.target_var_t)).reshape(len(features), -1)
    relative = pair_sums / own_terms(squared_score, n_columns, kernel)
    relative = (relative + scaled @ scaled.T / scaled.shape[1]) / 2

    halves = signs[:N_REPLICATES].clip(0)
    halves = halves[halves.any(axis=1)]
    halves = halves / (halves @ weights)[:, None]
    replicates = np.einsum("ij,ij->i", halves @ relative, halves).clip(1e-300)
    margin = float(np.exp(1.645 * np.log(replicates).std()))
    ess = float(1 / max(relative.sum(), 1e-300))
    return ess, (ess / margin, ess * margin)

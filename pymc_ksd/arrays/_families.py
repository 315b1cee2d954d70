"""The families of statistics that make up the verdict, and their shares of its false alarms."""

import numpy as np

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._signs import Family, mean_family
from pymc_ksd.arrays._types import Array

# Relative among the families that a check has.
SHARES = {
    "joint": 0.14,
    "local": 0.2,
    "shift": 0.38,
    "scale": 0.12,
    "shape": 0.06,
    "variable": 0.06,
    "chain": 0.04,
    "funnel": 0.2,
    "modes": 0.1,
    "discrete": 0.4,
}
MIN_BLOCKS_IN_JUDGED_CHAIN = 8


def element_families(
    features: Array, variables: list[slice], blocks: Blocks, signs: Array
) -> dict[str, Family]:
    """Test block sums of features, which have shape (block, feature, element)."""
    columns = {
        "shift": features[:, :1],
        "scale": features[:, 1:2],
        "shape": features[:, 2:],
        # A small error that all of a variable's elements share shows in their total.
        "variable": np.dstack([features[:, :2, run].sum(axis=2) for run in variables]),
    }
    families = {name: strongest(sums, signs, blocks) for name, sums in columns.items()}
    judged = np.bincount(blocks.chain) >= MIN_BLOCKS_IN_JUDGED_CHAIN
    if judged.sum() > 1:
        sums = np.dstack([features[:, :2], columns["variable"]]).reshape(len(features), -1)
        families["chain"] = _chain_family(sums, blocks, judged, signs)
    return families


def strongest(features: Array, signs: Array, blocks: Blocks) -> Family:
    """Test every feature, and keep each element's strongest evidence."""
    family = mean_family(features.reshape(len(features), -1), signs, blocks.inflation)
    return Family(family.observed.reshape(features.shape[1:]).max(axis=0), family.resampled)


def _chain_family(sums: Array, blocks: Blocks, judged: Array, signs: Array) -> Family:
    """Take the weaker of two pieces of evidence: a chain is off, and the others are less so."""
    observed, resampled = np.zeros(len(judged)), []
    for chain in np.flatnonzero(judged):
        own = blocks.chain == chain
        family = mean_family(sums[own], signs[:, own], blocks.inflation)
        mean, spread = _mean_and_spread(sums[own], blocks.weights[own])
        others, others_spread = _mean_and_spread(sums[~own], blocks.weights[~own])
        # The larger spread, since a good chain may lack rare values that the others hold.
        share = blocks.weights[own].sum()
        variance = np.maximum(spread, others_spread) / (share * (1 - share)) * blocks.inflation
        differs = (np.sign(mean) * (mean - others)).clip(0) ** 2 / variance.clip(1e-300)
        observed[chain] = np.minimum(family.observed, differs).max()
        resampled.append(family.resampled)
    return Family(observed, np.max(resampled, axis=0))


def _mean_and_spread(sums: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean, and the variance that it would have if the weights summed to 1."""
    mean = sums.sum(axis=0) / weights.sum()
    return mean, ((sums - np.outer(weights, mean)) ** 2).sum(axis=0) / weights.sum()

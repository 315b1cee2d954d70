"""One calibrated test of the joint and of each variable, element and chain."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._signs import Family, adjusted_p_values, mean_family, pair_family
from pymc_ksd.arrays._types import Array

SHARES = dict(joint=0.3, shift=0.35, scale=0.15, shape=0.08, variable=0.07, chain=0.05)
MAX_CHAINS = 16  # beyond this, a chain holds too few blocks to be judged alone


@dataclass(frozen=True)
class PValues:
    """P-values that are adjusted for each other, so that the least is that of the verdict."""

    overall: float
    elements: Array
    variables: Array
    chains: Array
    """Evidence that a chain is off and also differs from the other chains."""

    @classmethod
    def unknown(cls, layout: Layout, n_chains: int) -> "PValues":
        sizes = layout.elements[-1].stop, len(layout.variables), n_chains
        return cls(np.nan, *(np.full(size, np.nan) for size in sizes))


def p_values(
    pair_sums: Array, features: Array, blocks: Blocks, layout: Layout, n_chains: int, signs: Array
) -> PValues:
    """Test block sums of the Stein kernel (block, block) and features (block, feature, element)."""
    n_blocks, _, n_elements = features.shape
    columns = {
        "shift": features[:, 0],
        "scale": features[:, 1],
        "shape": features[:, 2:].reshape(n_blocks, -1),
        # A small error that all of a variable's elements share shows in their total.
        "variable": np.hstack([features[:, :2, run].sum(axis=2) for run in layout.elements]),
    }
    families = {name: mean_family(sums, signs, blocks.inflation) for name, sums in columns.items()}
    families["joint"] = pair_family(pair_sums, signs, blocks)
    judged = np.flatnonzero(np.bincount(blocks.chain) >= 8)
    if len(judged) > 1 and n_chains <= MAX_CHAINS:
        sums = np.hstack([columns["shift"], columns["scale"], columns["variable"]])
        families["chain"] = _chain_family(sums, blocks, judged, signs)

    p = adjusted_p_values(families, SHARES)
    elements = np.concatenate([p["shift"], p["scale"], p["shape"]]).reshape(-1, n_elements).min(0)
    variables = np.minimum(
        [elements[run].min() for run in layout.elements], p["variable"].reshape(-1, 2).min(axis=1)
    )
    chains = np.full(n_chains, np.nan)
    if "chain" in p:
        chains[judged] = p["chain"]
    return PValues(float(min(v.min() for v in p.values())), elements, variables, chains)


def _chain_family(sums: Array, blocks: Blocks, chains: Array, signs: Array) -> Family:
    """Take the weaker of two pieces of evidence: a chain is off, and the others are less so."""
    observed, resampled = [], []
    for chain in chains:
        own = blocks.chain == chain
        family = mean_family(sums[own], signs[:, own], blocks.inflation)
        mean, spread = _mean_and_spread(sums[own], blocks.weights[own])
        others, others_spread = _mean_and_spread(sums[~own], blocks.weights[~own])
        # The larger spread, since a good chain may lack rare values that the others hold.
        share = blocks.weights[own].sum()
        variance = np.maximum(spread, others_spread) / (share * (1 - share)) * blocks.inflation
        differs = (np.sign(mean) * (mean - others)).clip(0) ** 2 / variance.clip(1e-300)
        observed.append(np.minimum(family.observed, differs).max())
        resampled.append(family.resampled)
    return Family(np.array(observed), np.max(resampled, axis=0))


def _mean_and_spread(sums: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean, and the variance that it would have if the weights summed to 1."""
    mean = sums.sum(axis=0) / weights.sum()
    return mean, ((sums - np.outer(weights, mean)) ** 2).sum(axis=0) / weights.sum()

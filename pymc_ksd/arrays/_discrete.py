"""A difference Stein operator for discrete elements.

One Metropolis move of an exact draw gives a pair that is as likely in either order. So for any f,
f(after) − f(before) is symmetric about zero, however rare the move. Each f marks one of a few bins
of an element's values.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._types import Array, Track

N_BINS = 32
BUDGET = 400_000  # evaluations; past it, each element is moved in only some of the draws
MAX_ELEMENTS = 2000


@dataclass(frozen=True)
class Discrete:
    """The discrete elements, with one row of `values` for each flattened draw."""

    values: Array
    variables: list[slice]
    n_categories: Array
    """For an element without an order, how many values from 0 it can take; otherwise 0."""
    logp: Array
    logp_at: Callable[[Array, Array], Array]
    """Takes rows of discrete values, and the draw whose continuous values go with each."""


def flow_sums(
    discrete: Discrete,
    sample: Sample,
    blocks: Blocks,
    rng: np.random.Generator,
    track: Track,
) -> tuple[Array, Array]:
    """Return the net flow into each bin, of shape (block, bin, element), and one draw's variance.

    The variance is NaN for an element that cannot change alone, as in a multinomial.
    """
    n_draws, n_elements = sample.discrete.shape
    stride = -(-n_draws * n_elements // BUDGET)
    sums, variance = np.zeros((len(blocks), N_BINS + 1, n_elements)), np.full(n_elements, np.nan)
    for element in track(range(n_elements), "Moving discrete variables"):
        rows = np.arange(element % stride, n_draws, stride)
        moved = sample.discrete[rows]
        before = moved[:, element].copy()
        moved[:, element] = _propose(before, discrete.n_categories[element], rng)
        gain = discrete.logp_at(moved, sample.index[rows]) - discrete.logp[sample.index[rows]]
        if not np.isfinite(gain).any():
            continue
        after = np.where(-rng.exponential(size=len(rows)) < gain, moved[:, element], before)
        source, target = _bins(np.stack([before, after]))
        weights = sample.weights[rows] * stride * (source != target)
        np.add.at(sums[..., element], (blocks.of_draw[rows], target), weights)
        np.add.at(sums[..., element], (blocks.of_draw[rows], source), -weights)
        # The last feature is the bin's rank, in which a drift across many bins adds up.
        drift = (target - source) / max(np.abs(target - source).max(), 1)
        sums[:, -1, element] = np.bincount(blocks.of_draw[rows], weights * drift, len(blocks))
        variance[element] = weights @ (2 + drift**2) * stride
    return sums, variance


def usual_ess(sample: Sample, blocks: Blocks) -> Array:
    """Return each element's ESS from its block means; NaN for one that never changes."""
    deviations = sample.discrete - sample.weights @ sample.discrete
    sums = np.add.reduceat(sample.weights[:, None] * deviations, blocks.starts)
    error = (sums**2).sum(axis=0) * blocks.inflation
    varies = (np.ptp(sample.discrete, axis=0) > 0) & (error > 0)
    return sample.weights @ deviations**2 / np.where(varies, error, np.nan)


def _propose(values: Array, n_categories: int, rng: np.random.Generator) -> Array:
    """Propose another value, symmetrically."""
    if n_categories > 1:
        return (values + rng.integers(1, n_categories, len(values))) % n_categories
    # Other variables may allow far less room than the element has overall, so reaches vary.
    reach = max(2 * values.std(), 1.5) ** rng.uniform(size=len(values))
    steps = rng.geometric(1 / reach)
    return values + steps * rng.choice([-1, 1], len(values))


def _bins(values: Array) -> Array:
    """Give each value its own bin, or else those at some quantiles and the stretches between."""
    edges = np.unique(values)[1:]
    if len(edges) >= N_BINS:
        marks = np.quantile(values, np.arange(2, N_BINS, 2) / N_BINS, method="lower")
        edges = np.unique([marks, marks + 1])
    return np.searchsorted(edges, values, side="right")

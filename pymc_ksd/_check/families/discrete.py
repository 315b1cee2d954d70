"""Discrete elements, by Stein's method of exchangeable pairs (Stein 1986).

One Metropolis move of an exact draw gives a pair that is as likely in either order. So for any f,
f(after) − f(before) is symmetric about zero, however rare the move. Each f marks one of a few bins
of an element's values.
"""

import numpy as np

from pymc_ksd._check.accuracy import Features
from pymc_ksd._check.case import Case, Evidence, Statistic
from pymc_ksd._runtime.progress import track
from pymc_ksd._types import Array

SHARE = 0.4  # as much as the continuous elements' shifts
N_BINS = 32  # each still holds about a hundred of 4,000 draws
BUDGET = 400_000  # evaluations; past it, each element is moved in only some of the draws
MAX_ELEMENTS = 2000  # past it, the budget leaves under 200 moves for each


def examine(case: Case) -> Evidence:
    if not 0 < case.sample.discrete.shape[1] <= MAX_ELEMENTS:
        return Evidence()
    sums, variance = _flow_sums(case)
    first, movable = case.target.continuous.n_elements, np.flatnonzero(~np.isnan(variance))
    if not len(movable):
        return Evidence()
    features = Features(sums[..., movable], variance[movable], first + movable)
    statistic = Statistic("element", SHARE, case.signs.test_means(features.sums), features.covers)
    return Evidence((statistic,), {"discrete": features.discrepancy}, features=features)


def _flow_sums(case: Case) -> tuple[Array, Array]:
    """Return the net flow into each bin, of shape (block, bin, element), and one draw's variance.

    The variance is NaN for an element that cannot change alone, as in a multinomial.
    """
    sample, blocks, rng = case.sample, case.blocks, case.rng
    n_draws, n_elements = sample.discrete.shape
    stride = -(-n_draws * n_elements // BUDGET)
    sums, variance = np.zeros((len(blocks), N_BINS + 1, n_elements)), np.full(n_elements, np.nan)
    for element in track(range(n_elements), "Moving discrete variables"):
        rows = np.arange(element % stride, n_draws, stride)
        moved = sample.discrete[rows]
        before = moved[:, element].copy()
        moved[:, element] = _propose(before, case.target.discrete.owner(element).n_categories, rng)
        gain = case.target.at(sample.draws[rows], moved).logp - sample.logp[rows]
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

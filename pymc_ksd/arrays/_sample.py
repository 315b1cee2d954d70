"""The draws under test, with repeats merged."""

from dataclasses import dataclass

import numpy as np
import xxhash

from pymc_ksd.arrays._threads import by_rows
from pymc_ksd.arrays._types import Array

EXPECTED_MOVES = 30


@dataclass(frozen=True)
class Sample:
    """The distinct draws in their order, each weighted by its repeats."""

    draws: Array
    scores: Array
    discrete: Array
    weights: Array
    index: Array
    """Each one's place among the flattened draws."""
    chain: Array
    stuck_chains: Array
    """Chains that never moved, where the others' pace says that they should have."""

    @classmethod
    def merge_repeats(cls, draws: Array, scores: Array, discrete: Array | None = None) -> "Sample":
        """Take chains of draws and scores, and as flattened rows any other values to watch."""
        n_chains, length, n_columns = draws.shape
        total = n_chains * length
        x, s = draws.reshape(total, n_columns), scores.reshape(total, n_columns)
        k = np.empty((total, 0), dtype=int) if discrete is None else discrete
        place, counts = np.arange(total), np.ones(total, dtype=np.intp)
        # Discrete values alone repeat by chance, and such repeats are evidence like any other.
        if n_columns and len(np.unique(x[:, 0])) < total:
            keys = np.concatenate(list(by_rows(lambda run: _digests(x[run], k[run]), x)))
            # Any one copy gives the place: the first would put shuffled draws in order of weight.
            order = np.random.default_rng(0).permutation(total)
            _, place, counts = np.unique(keys[order], return_index=True, return_counts=True)
            place = order[place]
            place, counts = np.sort(place), counts[np.argsort(place)]
            x, s, k = x[place], s[place], k[place]
        still = np.zeros(n_chains, dtype=bool)
        if EXPECTED_MOVES * n_chains <= len(place) < total:
            still = (draws == draws[:, :1]).all(axis=(1, 2))
        return cls(x, s, k, counts / total, place, place // length, np.flatnonzero(still))


def _digests(*columns: Array) -> Array:
    """Return a key for each row, which is far cheaper to sort than the row."""
    return np.array([xxhash.xxh3_128_digest(row) for row in np.hstack(columns)], dtype="S16")


def centre_and_spread(values: Array) -> tuple[Array, Array]:
    """Estimate each column's mean and sd from quantiles, as if it were Gaussian."""
    ordered = np.sort(values[:: max(len(values) // 500, 1)], axis=0)
    margin = round(0.1587 * (len(ordered) - 1))
    spread = (ordered[-1 - margin] - ordered[margin]) / 2
    if not spread.all():
        spread = np.where(spread > 0, spread, np.ptp(values, axis=0))
    return ordered[len(ordered) // 2], np.where(spread > 0, spread, 1.0)

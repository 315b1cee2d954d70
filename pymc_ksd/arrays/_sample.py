"""The draws under test, with repeats merged."""

from dataclasses import dataclass

import numpy as np
import xxhash

from pymc_ksd.arrays._rows import Rows, Taken, by_rows, each_row, weighted_sum
from pymc_ksd.arrays._types import Array

EXPECTED_MOVES = 30


@dataclass(frozen=True)
class Sample:
    """The distinct draws in their order, each weighted by its repeats."""

    draws: Rows
    scores: Rows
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
        # Discrete values alone repeat by chance, and such repeats are evidence like any other.
        if not n_columns or len(np.unique(x[:, 0])) == total:
            place = np.arange(total)
            return cls(x, s, k, np.full(total, 1 / total), place, place // length, place[:0])

        digests = each_row(_digests, x)
        keys = np.column_stack([digests, each_row(_digests, k)]).view("S32").ravel()
        # Any one copy gives the place: the first would put shuffled draws in order of weight.
        order = np.random.default_rng(0).permutation(total)
        _, place, counts = np.unique(keys[order], return_index=True, return_counts=True)
        place, counts = np.sort(order[place]), counts[np.argsort(order[place])]
        chains = digests.reshape(n_chains, length)
        still = (chains == chains[:, :1]).all(axis=1)
        stuck = np.flatnonzero(still & (EXPECTED_MOVES * n_chains <= len(place) < total))
        weights = counts / total
        return cls(
            Taken(x, place), Taken(s, place), k[place], weights, place, place // length, stuck
        )

    def mean(self, array: Rows) -> Array:
        return weighted_sum(self.weights, array)


def _digests(rows: Array) -> Array:
    """Return a key for each row, which is far cheaper to sort than the row."""
    return np.array([xxhash.xxh3_128_digest(row.tobytes()) for row in rows], dtype="S16")


def centre_and_spread(values: Rows) -> tuple[Array, Array]:
    """Estimate each column's mean and sd from quantiles, as if it were Gaussian."""

    def extremes(run: slice) -> list[Array]:
        rows = values[run]
        return [rows.min(axis=0), rows.max(axis=0)]

    ordered = np.sort(values[:: max(len(values) // 500, 1)], axis=0)
    margin = round(0.1587 * (len(ordered) - 1))
    spread = (ordered[-1 - margin] - ordered[margin]) / 2
    if not spread.all():
        spread = np.where(
            spread > 0, spread, np.ptp(np.vstack(list(by_rows(extremes, values))), axis=0)
        )
    return ordered[len(ordered) // 2], np.where(spread > 0, spread, 1.0)

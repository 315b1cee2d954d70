"""The draws under test, and other points at which the target is known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from pymc_ksd._runtime.rows import Rows, SideBySide, by_rows, each_row, taken, weighted_sum
from pymc_ksd._types import Array

EXPECTED_MOVES = 30  # a chain that makes none, where the others make this many, is stuck


@dataclass(frozen=True)
class State:
    """A few points, one in each row, with the target's log density and score at each."""

    points: Array
    discrete: Array
    logp: Array
    scores: Array

    @classmethod
    def stacked(cls, states: Sequence[State]) -> State:
        return cls(
            *map(np.concatenate, zip(*(vars(state).values() for state in states), strict=True))
        )

    def __getitem__(self, rows: Array | slice) -> State:
        return State(*(part[rows] for part in vars(self).values()))

    @property
    def values(self) -> Array:
        return np.hstack([self.points, self.discrete])

    def where(self, keep: Array, other: State) -> State:
        """Take each row from this state where `keep` holds, and otherwise from the other."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return State(*(np.where(keep, own.T, theirs.T).T for own, theirs in pairs))


@dataclass(frozen=True)
class Sample:
    """Weighted draws, one in each row, chain after chain. `logp` is NaN where it is not known."""

    draws: Rows
    discrete: Array
    logp: Array
    scores: Rows
    weights: Array
    n_draws: int  # how many there are, with their repeats
    chain: Array  # each draw's position in `chain_labels`
    chain_labels: Array
    stuck_chains: Array
    """The labels of chains that never moved, once `distinct` has looked for them."""

    @classmethod
    def of(
        cls, draws: Array, discrete: Array, logp: Array, scores: Array, chain_labels: Array
    ) -> Sample:
        """Take the rows of chains of equal length."""
        count = len(draws)
        weights, chain = np.full(count, 1 / count), np.arange(count) * len(chain_labels) // count
        stuck = chain_labels[:0]
        return cls(draws, discrete, logp, scores, weights, count, chain, chain_labels, stuck)

    @classmethod
    def of_state(cls, state: State, n_chains: int) -> Sample:
        return cls.of(state.points, state.discrete, state.logp, state.scores, np.arange(n_chains))

    def distinct(self) -> Sample:
        """Keep one copy of each draw, weighted by its repeats."""
        total, n_chains = len(self.draws), len(self.chain_labels)
        # Discrete values alone repeat by chance, and such repeats are evidence like any other.
        if not self.draws.shape[1] or len(np.unique(self.draws[:, 0])) == total:
            return self
        digests = each_row(_digests, self.draws)
        keys = np.column_stack([digests, each_row(_digests, self.discrete)]).view("S32").ravel()
        # Any one copy gives the place: the first would put shuffled draws in order of weight.
        order = np.random.default_rng(0).permutation(total)
        _, place, counts = np.unique(keys[order], return_index=True, return_counts=True)
        place, counts = np.sort(order[place]), counts[np.argsort(order[place])]
        chains = digests.reshape(n_chains, -1)
        still = (chains == chains[:, :1]).all(axis=1)
        lively = EXPECTED_MOVES * n_chains <= len(place) < total
        return replace(
            self,
            draws=taken(self.draws, place),
            discrete=self.discrete[place],
            logp=self.logp[place],
            scores=taken(self.scores, place),
            weights=counts / total,
            chain=self.chain[place],
            stuck_chains=self.chain_labels[still & lively],
        )

    def __getitem__(self, rows: Array | slice) -> State:
        return State(self.draws[rows], self.discrete[rows], self.logp[rows], self.scores[rows])

    @property
    def values(self) -> Rows:
        """The continuous columns, then the discrete ones."""
        return SideBySide(self.draws, self.discrete) if self.discrete.shape[1] else self.draws

    def column(self, index: int) -> Array:
        """Return one column of `values`."""
        place = index - self.draws.shape[1]
        return self.draws[:, index] if place < 0 else self.discrete[:, place]

    def without_scores(self) -> Sample:
        return replace(self, scores=np.broadcast_to(0.0, self.draws.shape))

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
    margin = round(0.1587 * (len(ordered) - 1))  # a Gaussian has this share beyond one sd
    spread = (ordered[-1 - margin] - ordered[margin]) / 2
    if not spread.all():
        reach = np.ptp(np.vstack(list(by_rows(extremes, values))), axis=0)
        spread = np.where(spread > 0, spread, reach)
    return ordered[len(ordered) // 2], np.where(spread > 0, spread, 1.0)

"""Cut chains into blocks that are nearly independent, as batch means do (Flegal and Jones 2010)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.autocorrelation import longest_time
from pymc_ksd._chains.sample import Sample
from pymc_ksd._runtime.rows import Rows, by_rows
from pymc_ksd._types import Array

MIN_BLOCKS = 18  # with fewer, the sign test could pass draws that are plainly wrong
MAX_BLOCKS = 256  # more would add little power, and resampling costs their square
MIN_BLOCKS_IN_CHAIN = 3  # a shorter chain hides its autocorrelation, so it stays whole
MEMORIES_IN_BLOCK = 4  # neighbours then correlate by about 1/7, which `inflation` makes up for
MAX_WEIGHT = 0.06  # just over 1 / MIN_BLOCKS: one draw may not outweigh a whole block


@dataclass(frozen=True)
class Blocks:
    """Runs of consecutive draws."""

    of_draw: Array
    starts: Array
    chain: Array
    weights: Array
    inflation: float  # how far the variance of a total exceeds the sum of its blocks' variances
    time: float  # the longest autocorrelation time, in distinct draws
    slowest_column: int
    shortfall: str  # why they cannot carry a test, or ""
    imbalance: str
    """Why a test of them, though calibrated, could pass draws that are plainly wrong, or ""."""

    @classmethod
    def cut(cls, sample: Sample, memories: float = MEMORIES_IN_BLOCK) -> Blocks:
        lengths = np.unique(sample.chain, return_counts=True)[1]
        time, slowest = longest_time(sample, lengths)
        memory = time - 1 / time  # zero for independent draws

        length = max(memories * memory, lengths.sum() / MAX_BLOCKS, 1.0)
        counts = (lengths / length).astype(int)
        counts[counts < MIN_BLOCKS_IN_CHAIN] = 1
        offsets = np.cumsum(counts) - counts
        of_draw = np.concatenate(
            [o + np.arange(n) * c // n for o, c, n in zip(offsets, counts, lengths, strict=True)]
        )
        if len(lengths) > MAX_BLOCKS:
            of_draw = of_draw * MAX_BLOCKS // counts.sum()

        # Exact for an AR(1) chain: each cut loses memory / 2 draws' worth of variance.
        cuts = (counts - 1).sum()
        inflation = 1 / (1 - cuts * memory / (2 * lengths.sum())) if cuts else 1.0
        starts = np.flatnonzero(np.diff(of_draw, prepend=-1))
        weights = np.bincount(of_draw, sample.weights)
        reasons = _shortfall(sample, weights, time), _imbalance(sample, weights)
        return cls(
            of_draw, starts, sample.chain[starts], weights, inflation, time, slowest, *reasons
        )

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def halves(self) -> tuple[tuple[slice, slice], ...]:
        """Each half of the draws beside the other: one to test, and one to fit on."""
        middle = self.starts[len(self) // 2]
        first, second = slice(None, middle), slice(middle, None)
        return (first, second), (second, first)

    @property
    def stripes(self) -> Array:
        """Mark half of the draws, in four stretches, so that an error in any chain is in both."""
        return self.of_draw * 8 // len(self) % 2 == 1

    def totals(self, values: Array, rows: Array) -> Array:
        """Sum over each block the `values` that belong to these rows of the draws, which rise."""
        sums, block = np.zeros((len(self), *values.shape[1:])), self.of_draw[rows]
        starts = np.flatnonzero(np.diff(block, prepend=-1))
        sums[block[starts]] = np.add.reduceat(values, starts)
        return sums

    @property
    def running_means(self) -> tuple[Array, Array]:
        """Each chain's weight up to each block, and the matrix from block sums to its means."""
        so_far = np.tril(self.chain == self.chain[:, None])
        weights = so_far @ self.weights
        return weights, so_far / weights[:, None]

    @functools.cached_property
    def apart(self) -> Array:
        """Mark the pairs of blocks that are neither the same nor neighbours in a chain."""
        index = np.arange(len(self))
        return (np.abs(index - index[:, None]) > 1) | (self.chain != self.chain[:, None])


def block_totals(terms: Callable[[slice], Array], draws: Rows, block: Array) -> Array:
    """Sum, over each block among `draws`, the rows that `terms` gives for a run of them."""

    def partial_totals(run: slice) -> tuple[Array, Array]:
        starts = np.flatnonzero(np.diff(block[run], prepend=-1))
        return block[run][starts] - block[0], np.add.reduceat(terms(run), starts)

    totals = np.zeros((block[-1] - block[0] + 1, *terms(slice(1)).shape[1:]))
    for touched, part in by_rows(partial_totals, draws):
        totals[touched] += part
    return totals


def _shortfall(sample: Sample, weights: Array, time: float) -> str:
    if len(sample.draws) < MIN_BLOCKS:
        return f"The test needs {MIN_BLOCKS} distinct draws, and there are {len(sample.draws)}."
    if len(weights) < MIN_BLOCKS:
        n_chains = len(np.unique(sample.chain))
        needed = max(MIN_BLOCKS, MIN_BLOCKS_IN_CHAIN * n_chains) * MEMORIES_IN_BLOCK * time
        return (
            f"With an autocorrelation time of {time:,.0f} or more, the test needs chains at least "
            f"{max(np.ceil(needed / len(sample.draws)), 2):,.0f} times as long."
        )
    return ""


def _imbalance(sample: Sample, weights: Array) -> str:
    if len(sample.stuck_chains):
        return f"{len(sample.stuck_chains)} of the chains never moved."
    # A few heavy blocks count for less than many even ones.
    if 1 / (weights @ weights) < MIN_BLOCKS * 2 / 3 or sample.weights.max() > MAX_WEIGHT:
        return f"Repeats of a few draws dominate: one makes up {sample.weights.max():.0%} of all."
    return ""

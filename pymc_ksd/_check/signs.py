"""Hold statistics against copies in which each block has a random sign.

This is a wild bootstrap (Chwialkowski, Strathmann and Gretton 2016) with one sign for each block.
It is exact for blocks that are independent and symmetric. Real blocks are slightly correlated and
often skewed, so an observed statistic is first discounted for both.
"""

from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.blocks import MAX_BLOCKS, Blocks
from pymc_ksd._runtime.rows import each_row
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._types import Array

N_RESAMPLES = 1999  # the least p-value is then 0.0005, half the least alpha
CAP = 6.0  # in median absolute block sums: 4 sd for a Gaussian
SKEW_MARGIN = 1.5  # blocks that missed a long tail also understate their skew
TINY = 1e-300


@dataclass(frozen=True)
class Resampled:
    """Observed statistics of one kind, and the largest of them under each set of signs."""

    observed: Array
    largest: Array


@dataclass(frozen=True)
class Signs:
    """±1 in shape (resample, block). All families share them, so their dependence is kept."""

    values: Array
    blocks: Blocks

    @classmethod
    def draw(cls, blocks: Blocks, rng: np.random.Generator) -> Signs:
        flips = rng.integers(2, size=(N_RESAMPLES, len(blocks)), dtype=bool)
        return cls(1 - 2 * flips.astype(np.float32), blocks)

    def test_means(
        self, sums: Array, caution: Array | float = 1.0, among: Array | slice = slice(None)
    ) -> Resampled:
        """Test that block sums of shape (block, ..., subject) have mean zero, `among` some blocks.

        Each subject keeps its strongest feature. `caution` multiplies the variance.
        """
        columns, signs = sums[among].reshape(len(sums[among]), -1), self.values[:, among]
        inflation = np.broadcast_to(self.blocks.inflation * caution, sums.shape[1:]).ravel()

        def tested(run: slice) -> tuple[Array, Array]:
            capped = _capped(columns[:, run], 1, 1)
            unit = (capped / np.linalg.norm(capped, axis=0).clip(TINY)).astype(np.float32)
            flipped = unit.T @ signs.T
            observed = squared_z(columns[:, run], inflation[run])
            return observed, np.abs(flipped, out=flipped).max(axis=0)

        observed, largest = [], np.zeros(len(signs))
        for part, resampled in in_pieces(tested, columns.shape[1], MAX_BLOCKS):
            observed.append(part)
            largest = np.maximum(largest, resampled)
        return Resampled(np.hstack(observed).reshape(-1, sums.shape[-1]).max(axis=0), largest**2)

    def test_deficit(self, sums: Array, caution: Array | float = 1.0) -> Resampled:
        """As `test_means` for shape (block, feature, subject), but only a negative mean counts."""
        caution = np.broadcast_to(caution, sums.shape[1:]).ravel()
        tested = self.test_means(sums.reshape(len(sums), -1), caution)
        observed = tested.observed.reshape(sums.shape[1:]) * (sums.sum(axis=0) < 0)
        return Resampled(observed.max(axis=0), tested.largest)

    def test_pairs(self, views: list[Array]) -> Resampled:
        """Test that each view's sums of the Stein kernel between distant blocks have mean zero."""
        observed, resampled = zip(*map(self._tested_pairs, views), strict=True)
        return Resampled(np.max(observed, axis=0), np.max(resampled, axis=0))

    def _tested_pairs(self, pair_sums: Array) -> tuple[Array, Array]:
        between = pair_sums * self.blocks.apart
        between /= max(np.abs(between).max(), TINY)
        between /= max(np.linalg.norm(between), TINY)  # so that views share one scale
        single = between.astype(np.float32)
        resampled = each_row(lambda rows: np.einsum("ij,ij->i", rows @ single, rows), self.values)
        # Each block's component along the observed discrepancy shows the skew that matters.
        along = between.sum(axis=1, keepdims=True)
        total = along.sum(axis=0)
        discounted = _discounted(along, self.blocks.inflation) * (along**2).sum()
        return np.where(total > 0, discounted / total.clip(TINY), total), resampled


def squared_z(sums: Array, inflation: Array | float) -> Array:
    """Return the squared z-score against a zero mean, for each column of block sums.

    Sums are capped on the side under test. That can only move their mean towards zero, and it keeps
    a few huge sums from hiding that the rest agree with them.
    """
    side = np.where(sums.sum(axis=0) < 0, -1.0, 1.0)
    return _discounted(_capped(sums * side, np.inf, 1), inflation)


def _capped(sums: Array, below: float, above: float) -> Array:
    sizes = np.sort(np.abs(sums), axis=0)
    # The median of those that are not zero, as most sums of a rare move are.
    middle = (len(sizes) - 1 + (sizes == 0).sum(axis=0, keepdims=True)) // 2
    cap = (CAP * np.take_along_axis(sizes, middle, axis=0)[0]).clip(1e-12 * sizes[-1] + TINY)
    return (sums / cap).clip(-below, above)


def _discounted(sums: Array, inflation: Array | float) -> Array:
    """Return (Σg)²/Σg² where Σg is positive, less what skew and correlation could explain.

    A long lower tail that the draws happened to miss raises the mean and lowers the variance at
    once. Student's t is therefore replaced by the deviance of a gamma variable with that skew.
    """
    count = len(sums)
    deviations = sums - sums.mean(axis=0)
    norm = np.linalg.norm(deviations, axis=0).clip(1e-9 * np.abs(sums).max(axis=0) + TINY)
    deviations /= norm
    t = sums.sum(axis=0).clip(0) / norm
    skew = -np.einsum("ij,ij,ij->j", deviations, deviations, deviations).clip(-1, -1e-5)
    # The skew of the total; it grows without bound as one block comes to hold all the variance.
    skew = SKEW_MARGIN * skew / (1 - skew).clip(1e-3)
    ratio = t * skew / 2
    deviance = 8 / skew**2 * (np.log1p(ratio) - ratio / (1 + ratio)).clip(0) / inflation
    return count * deviance / (count + deviance)

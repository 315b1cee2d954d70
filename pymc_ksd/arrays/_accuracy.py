"""The KSD, and the number of independent draws that would come as close to the target."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._types import Array

N_REPLICATES = 200


@dataclass(frozen=True)
class Features:
    """Block sums of Stein features, of shape (block, feature, element)."""

    sums: Array
    one_draw: Array
    """Each element's KSD² for a single exact draw."""

    def accuracy(self, runs: list[slice] | None = None) -> dict[str, Array]:
        """Return the KSD and the Stein ESS of each element, or of each run of elements."""
        squared, expected = (self.sums.sum(axis=0) ** 2).sum(axis=0), self.one_draw
        if runs is not None:
            starts = [run.start for run in runs]
            squared, expected = (
                np.add.reduceat(np.nan_to_num(v), starts) for v in (squared, expected)
            )
        ess = np.divide(expected, squared, out=np.full_like(squared, np.nan), where=squared > 0)
        return {"ksd": np.sqrt(squared), "stein_ess": ess}

    def running(self, means: Array, runs: list[slice]) -> Array:
        """Return each run's KSD for each row of `means`, relative to that of one exact draw."""
        squared = (np.tensordot(means, self.sums, 1) ** 2).sum(axis=1)
        starts = [run.start for run in runs]
        expected = np.add.reduceat(np.nan_to_num(self.one_draw), starts)
        return np.sqrt(
            np.add.reduceat(squared, starts, axis=1) / np.where(expected, expected, np.nan)
        )

    def noise(self, blocks: Blocks) -> Array:
        """Return the KSD that chance alone would typically give each element."""
        deviations = self.sums - np.multiply.outer(blocks.weights, self.sums.sum(axis=0))
        return np.sqrt((deviations**2).sum(axis=(0, 1)) * blocks.inflation)

    @property
    def relative_pair_sums(self) -> Array:
        """Block sums of the mean of the elements' kernels, each scaled to 1 for one exact draw."""
        used = self.one_draw > 0
        scaled = (self.sums[..., used] / np.sqrt(self.one_draw[used])).reshape(len(self.sums), -1)
        return scaled @ scaled.T / max(used.sum(), 1)


def stein_ess(relative: Array, blocks: Blocks, signs: Array) -> tuple[float, tuple[float, float]]:
    """Return the Stein ESS and a 90% interval, from random halves of the blocks."""
    halves = signs[:N_REPLICATES].clip(0)
    halves = halves[halves.any(axis=1)]
    halves = halves / (halves @ blocks.weights)[:, None]
    replicates = np.einsum("ij,ij->i", halves @ relative, halves)
    if not (relative.sum() > 0 and (replicates > 0).any()):
        return np.nan, (np.nan, np.nan)
    margin = float(np.exp(1.645 * np.log(replicates[replicates > 0]).std()))
    ess = float(1 / relative.sum())
    return ess, (ess / margin, ess * margin)

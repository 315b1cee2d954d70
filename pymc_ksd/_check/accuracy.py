"""The Stein ESS: the number of independent, exact draws that would come as close to the target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._check.signs import Signs
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

N_REPLICATES = 200  # enough to give the width of an interval to 5%


@dataclass(frozen=True)
class Features:
    """Block sums of shape (block, feature, element), whose mean is zero for exact draws."""

    sums: Array
    one_draw: Array  # each element's KSD² for a single exact draw
    covers: Array | slice  # which of the target's elements they are

    def errors(self, blocks: Blocks) -> Array:
        """Return the standard error of each feature's total."""
        deviations = self.sums - np.multiply.outer(blocks.weights, self.sums.sum(axis=0))
        return np.sqrt((deviations**2).sum(axis=0) * blocks.inflation)

    @property
    def discrepancy(self) -> Array:
        """Block sums of the mean of the elements' kernels, each scaled to 1 for one exact draw."""
        used = self.one_draw > 0
        scaled = (self.sums[..., used] / np.sqrt(self.one_draw[used])).reshape(len(self.sums), -1)
        return scaled @ scaled.T / max(used.sum(), 1)


def by_part(
    features: Sequence[Features], allowed: Array, blocks: Blocks, layout: Layout
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Give the KSD and the Stein ESS by element and by variable.

    `allowed` holds the least and the most 1 / ESS that other figures allow each element.
    """
    squared, one_draw, noise = np.full((3, layout.n_elements), np.nan)
    for part in features:
        squared[part.covers] = (part.sums.sum(axis=0) ** 2).sum(axis=0)
        one_draw[part.covers] = part.one_draw
        noise[part.covers] = np.linalg.norm(part.errors(blocks), axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.where(np.isnan(squared), np.nan, within(squared / one_draw, *allowed))
        error[error == 0] = np.nan
        by_variable = layout.totals(error) / layout.totals(error * 0 + 1)
    elements = {"ksd": np.sqrt(squared), "stein_ess": 1 / error, "ksd_noise": noise}
    return elements, {"ksd": np.sqrt(layout.totals(squared)), "stein_ess": 1 / by_variable}


def within(error: Array, least: Array | float, most: Array | float) -> Array:
    """Clip to limits that may be NaN. The lower one has the last word."""
    return np.fmax(np.fmin(error, most), least)


def running_ksd(features: Sequence[Features], means: Array, layout: Layout) -> Array:
    """Return each variable's KSD for each row of `means`, relative to that of one exact draw."""
    squared = np.full((len(means) + 1, layout.n_elements), np.nan)
    for part in features:
        squared[:-1, part.covers] = (np.tensordot(means, part.sums, 1) ** 2).sum(axis=1)
        squared[-1, part.covers] = part.one_draw
    totals = layout.totals(squared)
    return np.sqrt(totals[:-1] / np.where(totals[-1], totals[-1], np.nan))


def stein_ess(discrepancy: Array, least: float, most: float, signs: Signs) -> tuple[float, float]:
    """Return the joint Stein ESS, with its inverse in these limits, and a 90% interval's factor."""
    halves = signs.values[:N_REPLICATES].clip(0)  # random halves of the blocks
    halves = halves[halves.any(axis=1)]
    halves = halves / (halves @ signs.blocks.weights)[:, None]
    replicates = np.einsum("ij,ij->i", halves @ discrepancy, halves)
    if not (discrepancy.sum() > 0 and (replicates > 0).any()):
        return np.nan, np.nan
    margin = np.exp(1.645 * np.log(replicates[replicates > 0]).std())
    return float(1 / within(discrepancy.sum(), least, most)), float(margin)

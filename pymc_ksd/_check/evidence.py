"""What a family gives back."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._check.signs import Resampled
from pymc_ksd._modes.mode import Mode
from pymc_ksd._moves.jumps import Jump
from pymc_ksd._types import Array


@dataclass(frozen=True)
class Statistic:
    """One test for each of some elements, pairs of elements, variables or chains."""

    subject: Literal["joint", "element", "neck", "pair", "variable", "chain", "modes"]
    share: float  # its part of the chance of a false alarm, relative to the others that ran
    values: Resampled | Array
    """Statistics beside their resampled maximum; or p-values that need no random signs."""
    covers: Array | slice = field(default_factory=lambda: slice(None))
    """Which one each value speaks of. For pairs, it has a row of two elements for each."""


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
        return scaled @ scaled.T / max(int(used.sum()), 1)


@dataclass(frozen=True)
class Evidence:
    """A family that has nothing to examine leaves it empty."""

    statistics: tuple[Statistic, ...] = ()
    discrepancies: dict[str, Array] = field(default_factory=dict)
    """KSD² by pairs of blocks, relative to that of one exact draw. They make up the Stein ESS."""
    ksd: float | None = None
    features: Features | None = None
    """These also mark the elements that count as tested."""
    skipped: tuple[str, ...] = ()  # each check that applies but did not run, with the reason
    unchecked: tuple[str, ...] = ()  # variables that were tested only in part
    modes: tuple[Mode, ...] = ()
    jump: Jump | None = None  # between the modes
    search_budget: int = 0
    necks: dict[int, float] = field(default_factory=dict)
    """For a funnel's scale, +1 if the neck is at the element's low end, and −1 at its high end."""

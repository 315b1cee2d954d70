"""What wrong shares of the modes do to each element's mean and sd."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_ksd._check.sizes import Sizes, error_of
from pymc_ksd._modes.mode import Mode
from pymc_ksd._types import Array


@dataclass(frozen=True)
class WrongShares:
    """The error that the modes' shares imply, if the draws are right within each mode."""

    modes: Sequence[Mode]
    shift: Array
    ratio: Array

    @classmethod
    def of(cls, modes: Sequence[Mode]) -> WrongShares:
        modes = [mode for mode in modes if not (mode.missed and mode.relabelling)]
        shares = np.array([(mode.share_of_draws, mode.share_of_mass) for mode in modes]).T
        shares /= shares.sum(axis=1, keepdims=True)
        locations, widths = np.array([(mode.location, mode.sd) for mode in modes]).swapaxes(0, 1)
        offsets = locations - locations[0]
        mean = shares @ offsets
        sd = np.sqrt(shares @ (offsets**2 + widths**2) - mean**2)
        return cls(modes, (mean[0] - mean[1]) / sd[1], sd[0] / sd[1])

    @property
    def error(self) -> Array:
        return error_of(self.shift, self.ratio)

    @property
    def elements(self) -> Array:
        """Those that it moves."""
        return np.flatnonzero(self.error > self.error.max() / 100)

    def added_to(self, sizes: Sizes) -> Sizes:
        """Stand in where these sizes show a far smaller error, or none."""
        moved, sizes = self.elements, copy.deepcopy(sizes)
        moved = moved[~(self.error[moved] < 2 * sizes.error_range[1, moved])]
        sizes.mean_shift[moved], sizes.sd_ratio[moved] = self.shift[moved], self.ratio[moved]
        sizes.error_range[:, moved] = self.error[moved]
        if sizes.reached is not None:
            rng, count = np.random.default_rng(0), len(sizes.reached)
            mass = np.cumsum([mode.share_of_mass for mode in self.modes])
            which = np.searchsorted(mass / mass[-1], (np.arange(count) + 0.5) / count)
            gaussians = np.array([(mode.location[moved], mode.sd[moved]) for mode in self.modes])
            sizes.reached[:, moved] = rng.normal(*gaussians[which].swapaxes(0, 1))
        return sizes

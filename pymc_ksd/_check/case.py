"""The Case that every family examines, and the Evidence that each one gives back."""

import functools
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.accuracy import Features
from pymc_ksd._check.features import Moments
from pymc_ksd._check.signs import Resampled, Signs
from pymc_ksd._modes.mode import Mode
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array
from pymc_ksd.kernels import Kernel

Subject = Literal["joint", "element", "neck", "variable", "chain", "modes"]


@dataclass(frozen=True)
class Case:
    """Distinct draws in blocks, their target, and the settings."""

    sample: Sample
    blocks: Blocks
    signs: Signs
    target: Target
    kernel: Kernel
    search_budget: int | None
    rng: np.random.Generator

    @classmethod
    def of(
        cls, sample: Sample, target: Target, kernel: Kernel, seed: int, search_budget: int | None
    ) -> "Case":
        with one_blas_thread():
            rng, blocks = np.random.default_rng(seed), Blocks.cut(sample := sample.distinct())
        return cls(sample, blocks, Signs.draw(blocks, rng), target, kernel, search_budget, rng)

    @functools.cached_property
    def covariance(self) -> Preconditioner:
        return Preconditioner.fit(self.sample.draws, self.sample.scores, self.sample.weights)

    @functools.cached_property
    def whitened_moments(self) -> Moments:
        return Moments.of(self.sample, self.covariance.whiten_draws, self.covariance.whiten_scores)

    @functools.cached_property
    def moments(self) -> Moments:
        return Moments.of_elements(self.sample, self.covariance, self.target.continuous)


@dataclass(frozen=True)
class Statistic:
    """One test for each of some elements, variables or chains."""

    subject: Subject
    share: float  # its part of the chance of a false alarm, relative to the others that ran
    values: Resampled | Array
    """Statistics beside their resampled maximum; or p-values that need no random signs."""
    covers: Array | slice = field(default_factory=lambda: slice(None))
    """Which element, variable or chain each value speaks of."""


@dataclass(frozen=True)
class Evidence:
    """What one family found. A family that cannot run leaves it empty."""

    statistics: tuple[Statistic, ...] = ()
    discrepancies: dict[str, Array] = field(default_factory=dict)
    """KSD² by pairs of blocks, relative to that of one exact draw. They make up the Stein ESS."""
    ksd: float | None = None
    features: Features | None = None
    modes: tuple[Mode, ...] = ()
    search_budget: int = 0
    necks: dict[int, float] = field(default_factory=dict)
    """For a funnel's scale, +1 if the neck is at the element's low end, and −1 at its high end."""

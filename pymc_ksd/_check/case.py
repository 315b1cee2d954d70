"""The Case that every family examines: draws in blocks, their target, and the settings."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._chains.coupling import chains_in_step, corner_of, interleaved
from pymc_ksd._chains.mixing import Mixing
from pymc_ksd._chains.sample import Sample, centre_and_spread
from pymc_ksd._check.features import Moments
from pymc_ksd._check.signs import Signs
from pymc_ksd._moves.walk import Walk
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array
from pymc_ksd.kernels import Kernel

WALK_BUDGET = 150_000  # evaluations
MAX_WALKED = 256  # columns without a score; the budget allows 70 sweeps of this many


@dataclass(frozen=True)
class Case:
    sample: Sample  # its distinct draws
    blocks: Blocks
    signs: Signs
    mixing: Mixing
    coupling: str  # how the chains depend on each other, or ""
    signs_hold: bool  # whether the blocks are many enough, and independent enough, for the signs
    target: Target
    kernel: Kernel
    search_budget: int | None
    rng: np.random.Generator
    chosen: bool = False  # draws that were chosen by their scores get figures, but no p-value

    @classmethod
    @one_blas_thread()
    def of(
        cls, sample: Sample, target: Target, kernel: Kernel, seed: int, search_budget: int | None
    ) -> Case:
        rng, corner, distinct = np.random.default_rng(seed), corner_of(sample), sample.distinct()
        blocks, in_step, woven = Blocks.cut(distinct), chains_in_step(corner), interleaved(corner)
        if in_step:  # at worst, all the chains together are worth one
            blocks = replace(blocks, inflation=blocks.inflation * len(sample.chain_labels))
        facts = Mixing.of(sample), woven or in_step, not (woven or blocks.shortfall)
        return cls(
            distinct, blocks, Signs.draw(blocks, rng), *facts, target, kernel, search_budget, rng
        )

    def without_scores(self, reason: str) -> Case:
        target = replace(self.target, rough=reason)
        return replace(self, sample=self.sample.without_scores(), target=target)

    @property
    def can_walk(self) -> bool:
        return bool(self.target.log_density) and len(self.target.unscored_columns) <= MAX_WALKED

    @property
    def has_walked(self) -> bool:
        return "walk" in vars(self)

    @functools.cached_property
    def walk(self) -> Walk:
        """One set of walkers, which each reader takes as far as it needs."""
        return Walk(self.sample, self.target, self.rng, WALK_BUDGET)

    @functools.cached_property
    def centre_and_spread(self) -> tuple[Array, Array]:
        """For each column of `Sample.values`."""
        return centre_and_spread(self.sample.values)

    @functools.cached_property
    def covariance(self) -> Preconditioner:
        return Preconditioner.fit(self.sample.draws, self.sample.scores, self.sample.weights)

    @functools.cached_property
    def whitened_moments(self) -> Moments:
        return Moments.of(self.sample, self.covariance.whiten_draws, self.covariance.whiten_scores)

    @functools.cached_property
    def moments(self) -> Moments:
        return Moments.of_elements(self.sample, self.covariance, self.target.continuous)

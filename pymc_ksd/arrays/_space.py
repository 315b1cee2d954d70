"""The space in which the tools on arrays compare draws."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd.arrays._blas import one_blas_thread
from pymc_ksd.arrays._input import as_chains, as_kernel, as_weights
from pymc_ksd.arrays._pairs import Points, block_sums
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._rows import Rows, weighted_sum
from pymc_ksd.arrays._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

MAX_GRAM = 10_000


@dataclass(frozen=True)
class Space:
    """Flattened draws and scores, whitened if asked, and a kernel fitted to them."""

    draws: Rows
    scores: Rows
    weights: Array
    kernel: Kernel
    centre: Array
    covariance: Preconditioner | None

    @classmethod
    def of(
        cls,
        draws: ArrayLike,
        scores: ArrayLike,
        kernel: Kernel | None,
        precondition: bool,
        weights: ArrayLike | None = None,
    ) -> "Space":
        kernel = as_kernel(kernel)
        x, s = as_chains(draws, scores)
        shares = as_weights(weights, x.shape[:2])
        x, s = x.reshape(len(shares), -1), s.reshape(len(shares), -1)
        return cls.of_rows(x, s, shares, kernel, precondition)

    @classmethod
    @one_blas_thread()
    def of_rows(
        cls, x: Rows, s: Rows, shares: Array, kernel: Kernel, precondition: bool
    ) -> "Space":
        if not precondition:
            return cls(x, s, shares, kernel.fitted(x), np.zeros(x.shape[1]), None)
        centre, covariance = weighted_sum(shares, x), Preconditioner.fit(x, s, shares)
        whitened = covariance.whitened(x, s, centre)
        return cls(*whitened, shares, kernel.fitted(whitened[0]), centre, covariance)

    def each_alone(self) -> Points:
        return Points.each_alone(self.draws, self.scores)

    def gram(self, purpose: str) -> Array:
        """Return the Stein kernel for every pair, for the few tools that need it whole."""
        if len(self.draws) > MAX_GRAM:
            raise KSDError(
                f"{purpose} holds a matrix of all pairs, so it takes at most {MAX_GRAM:,} draws, "
                f"not {len(self.draws):,}. Thin them first."
            )
        return block_sums(self.kernel, self.each_alone())

    def v_statistic(self) -> float:
        together = Points(self.draws, self.scores, self.weights, np.zeros(len(self.draws)))
        return max(block_sums(self.kernel, together).item(), 0.0)

"""Draws and scores in the space where a kernel compares them."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.rows import Rows, weighted_sum
from pymc_ksd._stein.formula import own_terms
from pymc_ksd._stein.pairs import Points, block_sums
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

MAX_GRAM = 10_000  # draws; their matrix takes 800 MB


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
    @one_blas_thread()
    def of(cls, x: Rows, s: Rows, shares: Array, kernel: Kernel, precondition: bool) -> Space:
        if not precondition:
            return cls(x, s, shares, kernel.fitted(x), np.zeros(x.shape[1]), None)
        centre, covariance = weighted_sum(shares, x), Preconditioner.fit(x, s, shares)
        whitened = covariance.whitened(x, s, centre)
        return cls(*whitened, shares, kernel.fitted(whitened[0]), centre, covariance)

    def gram(self, purpose: str) -> Array:
        """Return the Stein kernel for every pair, for the few tools that need it whole."""
        if len(self.draws) > MAX_GRAM:
            raise KSDError(
                f"{purpose} holds a matrix of all pairs, so it takes at most {MAX_GRAM:,} draws, "
                f"not {len(self.draws):,}. Thin them first."
            )
        return block_sums(self.kernel, Points.each_alone(self.draws, self.scores))

    def v_statistic(self) -> float:
        together = Points(self.draws, self.scores, self.weights, np.zeros(len(self.draws)))
        return max(block_sums(self.kernel, together).item(), 0.0)

    def u_statistic(self) -> float:
        squares = self.weights**2
        if np.count_nonzero(squares) < 2:
            raise KSDError("The U-statistic needs two draws of positive weight. Use estimator='v'.")
        own = squares @ own_terms(self.kernel, self.draws, self.scores)
        return float((self.v_statistic() - own) / (1 - squares.sum()))

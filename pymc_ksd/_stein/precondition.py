"""An estimate Σ of the target's covariance that does not trust the draws to be right.

Σ solves Σ Cov(s) Σ = Cov(x), as in nutpie's Fisher adaptation (arXiv 2603.18845). For a Gaussian
target it is the target's covariance, whatever the draws are.
"""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.rows import Mapped, Rows, by_rows, each_row, weighted_sum
from pymc_ksd._types import Array

MAX_DENSE = 600  # elements; past it, a dense fit costs more than the pass over pairs
MAX_DIRECTIONS = 32  # of the low-rank part, from the draws and again from the scores
DRAWS_PER_DIRECTION = 40  # with fewer, a direction is mostly noise
RIDGE = 1e-12  # just enough to factor a singular covariance


@dataclass(frozen=True)
class Preconditioner:
    """Σ = A Aᵀ, where A = diag(scale) (I + basis (root − I) basisᵀ)."""

    scale: Array
    basis: Array
    root: Array
    inverse_root: Array

    @classmethod
    @one_blas_thread()
    def fit(cls, draws: Rows, scores: Rows, weights: Array | None = None) -> Preconditioner:
        """Fit a dense Σ where there are draws enough, and otherwise diagonal plus low rank."""
        n_draws, n_elements = draws.shape
        shares = np.full(n_draws, 1 / n_draws) if weights is None else weights / weights.sum()
        x, x_sd = _deviations(draws, shares)
        s, s_sd = _deviations(scores, shares)
        # Where draws or scores are constant, the other of the two gives the units.
        x_sd = np.where(x_sd > 0, x_sd, 1 / np.where(s_sd > 0, s_sd, 1.0))
        scale = np.sqrt(x_sd / np.where(s_sd > 0, s_sd, 1 / x_sd))
        x /= scale
        s *= scale
        mean = weighted_sum(shares, scores) * scale

        if n_elements <= min(n_draws / 2, MAX_DENSE):
            basis = np.eye(n_elements)
        else:
            count = min(n_draws // DRAWS_PER_DIRECTION, n_elements // 2, MAX_DIRECTIONS)
            basis = _span(np.hstack([widest(v, mean, count) for v in (x, s)]))
            x, s, mean = *(each_row(lambda rows: rows @ basis, v) for v in (x, s)), mean @ basis
        # Moments are taken about a score of zero, and about the point where a regression puts it.
        # Centred on the draws, Σ would stretch along their chance error and raise false alarms.
        x_root, s_root = _covariance_root(x), _covariance_root(s)
        offset = x.T @ (s @ scipy.linalg.cho_solve((s_root, True), mean))
        x_root, s_root = _add_outer(x_root, offset), _add_outer(s_root, mean)
        left, singular, right = np.linalg.svd(s_root.T @ x_root)
        singular = singular.clip(np.finfo(float).eps * singular.max(initial=0))  # wild scores
        root = x_root @ right.T / np.sqrt(singular)
        return cls(scale, basis, root, (s_root @ left / np.sqrt(singular)).T)

    @property
    def sd(self) -> Array:
        """The square root of Σ's diagonal."""
        outside = (1 - (self.basis**2).sum(axis=1)).clip(0)
        return self.scale * np.sqrt(outside + ((self.basis @ self.root) ** 2).sum(axis=1))

    @property
    def log_determinant(self) -> float:
        return float(2 * (np.log(self.scale).sum() + np.linalg.slogdet(self.root)[1]))

    def whiten_draws(self, draws: Array) -> Array:
        """Return A⁻¹x for each row."""
        return self._mix(draws / self.scale, self.inverse_root.T)

    def whiten_scores(self, scores: Array) -> Array:
        """Return Aᵀs for each row: the score of the whitened draws."""
        return self._mix(scores * self.scale, self.root)

    def whitened(self, draws: Rows, scores: Rows, centre: Array) -> tuple[Rows, Rows]:
        """Whiten draws about a centre, and their scores, as rows are read."""
        x = Mapped(lambda rows: self.whiten_draws(rows - centre), draws)
        return x, Mapped(self.whiten_scores, scores)

    def colour(self, whitened: Array) -> Array:
        """Return Az for each row, undoing `whiten_draws`."""
        return self._mix(whitened, self.root.T) * self.scale

    def times(self, scores: Array) -> Array:
        """Return Σs for each row."""
        return self._mix(scores * self.scale, self._square) * self.scale

    @functools.cached_property
    def _square(self) -> Array:
        return self.root @ self.root.T

    def _mix(self, rows: Array, matrix: Array) -> Array:
        if len(matrix) == len(self.scale):  # the basis is the identity
            return rows @ matrix
        return rows + rows @ self.basis @ (matrix - np.eye(len(matrix))) @ self.basis.T


def _deviations(values: Rows, shares: Array) -> tuple[Array, Array]:
    """Return rows whose Gram matrix is the weighted covariance, and the standard deviations."""
    rows, first = np.empty(values.shape), values[:1]

    def shift(run: slice) -> Array:  # by the first row, so that a constant column is exactly zero
        return shares[run] @ np.subtract(values[run], first, out=rows[run])

    def centre(run: slice) -> Array:
        rows[run] -= mean
        rows[run] *= np.sqrt(shares[run, None])
        return np.einsum("ij,ij->j", rows[run], rows[run])

    mean = sum(by_rows(shift, rows))
    return rows, np.sqrt(sum(by_rows(centre, rows)))


def _covariance_root(rows: Array) -> Array:
    covariance = sum(by_rows(lambda run: rows[run].T @ rows[run], rows))
    variances = np.diag(covariance)
    return np.linalg.cholesky(covariance + np.diag(np.where(variances > 0, RIDGE * variances, 1.0)))


def _add_outer(root: Array, vector: Array) -> Array:
    """Return a root of root rootᵀ + vector vectorᵀ, without forming that ill-conditioned sum."""
    inner = scipy.linalg.solve_triangular(root, vector, lower=True)
    return root + np.outer(vector, inner) / (1 + np.sqrt(1 + inner @ inner))


def widest(rows: Array, last_row: Array, count: int) -> Array:
    """Approximate the leading principal directions, by subspace iteration."""

    def stretched(part: Array) -> Array:
        return part.T @ (part @ directions)

    chosen = np.linspace(0, len(rows), count).astype(int)
    directions = np.vstack([rows[chosen[chosen < len(rows)]], last_row])[:count].T
    for _ in range(3):
        parts = by_rows(lambda run: stretched(rows[run]), rows)
        directions = np.linalg.qr(sum(parts, stretched(last_row[None])))[0]
    return directions


def _span(directions: Array) -> Array:
    basis, singular, _ = np.linalg.svd(directions, full_matrices=False)
    return basis[:, singular > 1e-6]

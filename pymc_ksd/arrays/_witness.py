"""The witness of the KSD, and its split over the kernel's eigenfunctions.

These are Theorems 3.8 and 3.7 of Liu, Lee and Jordan (2016).
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy import special

from pymc_ksd.arrays._blas import one_blas_thread
from pymc_ksd.arrays._pairs import MOST_WORK, precision_of, row_dots
from pymc_ksd.arrays._rows import gathered
from pymc_ksd.arrays._space import Space
from pymc_ksd.arrays._threads import on_threads, runs
from pymc_ksd.arrays._tiles import argument
from pymc_ksd.arrays._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Basic, Kernel, Radial

KINDS = ("location", "scale", "skew", "tails", "finer")
N_NODES = 1500
SIDE = 512  # a quarter of its square fits in a cache


@dataclass(frozen=True)
class Spectrum:
    """KSD², split over the kernel's eigenfunctions. The last entry holds all that are not listed.

    Attributes
    ----------
    eigenvalues : ndarray
        Falling; NaN for the last entry.
    contributions : ndarray
        They sum to ``ksd_squared``.
    kinds : ndarray of str
        "location", "scale" (with correlation), "skew", "tails" or "finer".
    """

    eigenvalues: Array
    contributions: Array
    kinds: Array


def witness(
    draws: ArrayLike,
    scores: ArrayLike,
    points: ArrayLike | None = None,
    *,
    kernel: Kernel | None = None,
    precondition: bool = True,
) -> Array:
    """Evaluate β(y) = E[s(x) k(x, y) + ∇ₓk(x, y)], the direction in which mass at y should move.

    Its RKHS norm is the KSD, and it is the update of Stein variational gradient descent.

    Parameters
    ----------
    draws, scores, kernel, precondition
        As for `ksd_squared`. With preconditioning, β is mapped back to the draws' units.
    points : array_like of shape (..., element), optional
        Where to evaluate it. The default is the draws.

    Returns
    -------
    ndarray, shaped as `points`

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(1, 1, size=(500, 1))  # too high for N(0, 1)
    >>> bool(witness(x, -x, [[1.0]]) < 0)
    True
    """
    space = Space.of(draws, scores, kernel, precondition)
    given = np.asarray(draws if points is None else points, dtype=float)
    if given.shape[-1:] != space.centre.shape or not np.isfinite(given).all():
        raise KSDError(
            f"Give finite points of shape (..., {len(space.centre)}), not {given.shape}."
        )
    y = given.reshape(-1, given.shape[-1])
    if space.covariance is None:
        return _witness(space, y).reshape(given.shape)
    whitened = _witness(space, space.covariance.whiten_draws(y - space.centre))
    return space.covariance.colour(whitened).reshape(given.shape)


@one_blas_thread()
def spectrum(
    draws: ArrayLike, scores: ArrayLike, *, kernel: Kernel | None = None, precondition: bool = True
) -> Spectrum:
    """Split KSD² over the kernel's Mercer eigenfunctions, to show what kind of error there is.

    The eigenfunctions are taken under a round Gaussian, where they come in order of polynomial
    degree. Those of degree 0, 1, 2 and 3 respond to location, scale, skew and tails.

    Parameters
    ----------
    draws, scores, kernel, precondition
        As for `ksd_squared`.

    Returns
    -------
    Spectrum

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(scale=0.5, size=(500, 2))
    >>> result = spectrum(x, -x)
    >>> str(result.kinds[result.contributions.argmax()])
    'scale'
    """
    space = Space.of(draws, scores, kernel, precondition)
    x, n_elements = gathered(space.draws), space.draws.shape[1]
    strata = special.ndtri((np.arange(N_NODES // 2) + 0.5) / (N_NODES // 2))
    half = np.random.default_rng(0).permuted(np.outer(strata, np.ones(n_elements)), axis=0)
    nodes = x.mean(axis=0) + np.vstack([half, -half]) * (
        1 if precondition else np.sqrt(x.var(axis=0).mean())
    )
    counts = [math.comb(n_elements + degree, degree) for degree in range(len(KINDS) - 1)]
    count = min(counts[-1], N_NODES // 3)
    gram = sum(weight * _profile(basic, nodes, nodes)[0] for weight, basic in space.kernel.terms)
    eigenvalues, vectors = scipy.linalg.eigh(gram, subset_by_index=(N_NODES - count, N_NODES - 1))
    kept = np.flatnonzero(eigenvalues > 1e-10 * eigenvalues[-1])[::-1]
    orthonormal = vectors[:, kept] / np.sqrt(eigenvalues[kept])

    contributions = ((orthonormal.T @ _witness(space, nodes)) ** 2).sum(axis=1)
    rest = max(space.v_statistic() - contributions.sum(), 0.0)
    return Spectrum(
        np.append(eigenvalues[kept] / N_NODES, np.nan),
        np.append(contributions, rest),
        np.array(KINDS)[[*np.searchsorted(counts, np.arange(len(kept)), side="right"), -1]],
    )


def _witness(space: Space, y: Array) -> Array:
    x, s = gathered(space.draws), gathered(space.scores)

    def at(run: slice) -> Array:
        total = np.zeros(y[run].shape)
        for rows in runs(len(x), SIDE):
            for weight, basic in space.kernel.terms:
                w = weight * space.weights[rows]
                value, slope = _profile(basic, y[run], x[rows])
                total += (value * w) @ s[rows]
                # ∇ₓk is 2φ′(x − y)/ℓ² for a radial kernel, and φ′y/ℓ² for the others.
                pull = (slope @ w)[:, None] * y[run]
                if isinstance(basic, Radial):
                    pull = 2 * ((slope * w) @ x[rows] - pull)
                total += precision_of(basic) * pull
        return total

    rows_at_once = int(np.clip(MOST_WORK / x.size, 1, SIDE // 4))
    with on_threads(at) as spread:
        return np.vstack([y[:0], *spread(runs(len(y), rows_at_once))])


def _profile(kernel: Basic, y: Array, x: Array) -> tuple[Array, Array]:
    """Return φ and φ′ for each pair of a y and an x."""
    radial = isinstance(kernel, Radial)
    u, v = (y - y[0], x - y[0]) if radial else (y, x)
    q = argument(radial, row_dots(u, u)[:, None], row_dots(v, v), u @ v.T)
    q *= precision_of(kernel)
    value, slope, _ = kernel.profile(q, kernel.parameters)
    return value, np.broadcast_to(slope, q.shape)

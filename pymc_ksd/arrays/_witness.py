"""The witness of the KSD, and its split over the kernel's eigenfunctions.

These are Theorems 3.8 and 3.7 of Liu, Lee and Jordan (2016).
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy import special

from pymc_ksd.arrays._pairs import precision_of, row_dots
from pymc_ksd.arrays._space import Space
from pymc_ksd.arrays._tiles import argument
from pymc_ksd.arrays._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel, Radial

KINDS = ("location", "scale", "skew", "tails", "finer")
N_NODES = 1500
PAIRS_AT_ONCE = 250_000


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
    x, n_elements = space.draws[:], space.draws.shape[1]
    strata = special.ndtri((np.arange(N_NODES // 2) + 0.5) / (N_NODES // 2))
    half = np.random.default_rng(0).permuted(np.outer(strata, np.ones(n_elements)), axis=0)
    nodes = x.mean(axis=0) + np.vstack([half, -half]) * (
        1 if precondition else np.sqrt(x.var(axis=0).mean())
    )
    counts = [math.comb(n_elements + degree, degree) for degree in range(len(KINDS) - 1)]
    count = min(counts[-1], N_NODES // 3)
    eigenvalues, vectors = scipy.linalg.eigh(
        _profile(space.kernel, nodes, nodes)[0], subset_by_index=(N_NODES - count, N_NODES - 1)
    )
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
    total = np.zeros(y.shape)
    step = max(PAIRS_AT_ONCE // max(len(y), 1), 1)
    for start in range(0, len(space.draws), step):
        x, s, w = (v[start : start + step] for v in (space.draws, space.scores, space.weights))
        value, along_x, along_y = _profile(space.kernel, y, x)
        total += (value * w) @ s + (along_x * w) @ x + (along_y @ w)[:, None] * y
    return total


def _profile(kernel: Kernel, y: Array, x: Array) -> Array:
    """Return k, a and b for each pair of a y and an x, where ∇ₓk = a x + b y."""
    parts = np.zeros((3, len(y), len(x)))
    for weight, basic in kernel.terms:
        radial, precision = isinstance(basic, Radial), precision_of(basic)
        u, v = (y - y[0], x - y[0]) if radial and len(y) else (y, x)
        q = argument(radial, row_dots(u, u)[:, None], row_dots(v, v), u @ v.T) * precision
        value, slope, _ = basic.profile(q, basic.parameters)
        parts[0] += weight * value
        parts[1] += weight * precision * slope * (2 if radial else 0)
        parts[2] += weight * precision * slope * (-2 if radial else 1)
    return parts

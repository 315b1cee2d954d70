"""The tools that improve a sample or look inside its KSD, as users call them on arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd._arguments import as_chains, as_count, as_kernel, as_sample, as_space, one_per_draw
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._tools.means import controlled_means
from pymc_ksd._tools.thinning import thin
from pymc_ksd._tools.weights import least_on_simplex
from pymc_ksd._tools.witness import split_by_eigenfunction, witness_at
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

MANY_DRAWS = 2000  # enough for a Cholesky factor to gain from BLAS's threads


@dataclass(frozen=True)
class SteinMean:
    """Posterior means, each attribute shaped as one draw of the values.

    Attributes
    ----------
    mean, mcse : ndarray
        The estimate and its Monte Carlo standard error.
    method : ndarray of str
        The method that gave it.
    """

    mean: Array
    mcse: Array
    method: Array


def stein_mean(
    values: ArrayLike,
    draws: ArrayLike,
    scores: ArrayLike,
    *,
    kernel: Kernel | None = None,
    method: str = "auto",
) -> SteinMean:
    """Estimate posterior means, with less error than the plain mean of the values.

    Each fifth of the draws is corrected by a fit to the rest. The draws must be sound: this lowers
    variance, and the MCSE does not count a sampler's bias.

    Parameters
    ----------
    values : array_like of shape (chain, draw, ...) or (draw, ...)
        Any function of the draws.
    draws, scores, kernel
        As for `ksd_test`.
    method : str, default "auto"
        "plain", "linear" or "quadratic" (polynomial control variates), "kernel" (control
        functionals), "semi-exact linear" or "semi-exact quadratic" (both together). "auto" takes
        for each element the one whose held-out blocks vary least.

    Returns
    -------
    SteinMean

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(300, 2))
    >>> stein_mean(x**2, x, -x).mean.round(6)
    array([1., 1.])
    """
    leading, given = np.shape(draws)[:-1], np.asarray(values, dtype=float)
    x, s = as_chains(draws, scores)
    if given.shape[: len(leading)] != leading or not np.isfinite(given).all():
        raise KSDError(f"Give finite values whose shape starts with {leading}, not {given.shape}.")
    rows = given.reshape(int(np.prod(leading)), -1)
    found = controlled_means(as_sample(x, s, others=rows), as_kernel(kernel), method)(rows)
    return SteinMean(*(part.reshape(given.shape[len(leading) :]) for part in found))


def stein_thin(
    draws: ArrayLike,
    scores: ArrayLike,
    n_draws: int,
    *,
    kernel: Kernel | None = None,
    precondition: bool = True,
    logp: ArrayLike | None = None,
    curvature: ArrayLike | None = None,
) -> Array:
    """Choose draws one at a time, each the one that lowers the KSD most (Riabiz and others 2022).

    Parameters
    ----------
    draws, scores, kernel, precondition
        As for `ksd_squared`.
    n_draws : int
        How many to choose. A draw can be chosen more than once.
    logp : array_like of shape (chain, draw) or (draw,), optional
        The log density at each draw. It turns on the entropic term of regularised Stein thinning
        (Bénard, Staber and Da Veiga 2023), which favours modes that have more mass.
    curvature : array_like, shaped as `draws`, optional
        The diagonal of the log density's Hessian at each draw. It turns on that method's Laplacian
        term, which keeps draws out of the saddles between modes.

    Returns
    -------
    ndarray of int
        Indices into the flattened draws, in the order chosen.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(scale=3, size=(2000, 1))
    >>> float(x[stein_thin(x, -x, 50)].std().round(1))
    1.0
    """
    n_draws, space = as_count(n_draws, "n_draws"), as_space(draws, scores, kernel, precondition)
    count, shape = len(space.draws), np.shape(draws)
    if n_draws > count:
        raise KSDError(f"n_draws is {n_draws:,}, but there are only {count:,} draws. Give fewer.")
    bends = None if curvature is None else np.asarray(curvature, dtype=float)
    if bends is not None and (bends.shape != shape or not np.isfinite(bends).all()):
        raise KSDError(f"Give a finite curvature of the same shape as draws, {shape}.")
    heights = None if logp is None else one_per_draw(logp, "logp", shape[:-1])
    return thin(space, n_draws, heights, None if bends is None else bends.reshape(count, -1))


def stein_weights(
    draws: ArrayLike, scores: ArrayLike, *, kernel: Kernel | None = None, precondition: bool = True
) -> Array:
    """Find the weights, none negative and summing to 1, that minimise the KSD.

    Parameters
    ----------
    draws, scores, kernel, precondition
        As for `ksd_squared`, with at most 10,000 draws.

    Returns
    -------
    ndarray of shape (chain, draw) or (draw,)

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(0.5, 2, size=(500, 1))
    >>> round((stein_weights(x, -x) @ x**2).item(), 1)
    1.0
    """
    gram = as_space(draws, scores, kernel, precondition).gram("stein_weights")
    with one_blas_thread(spare_scipy=len(gram) > MANY_DRAWS):
        return least_on_simplex(gram).reshape(np.shape(draws)[:-1])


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
    space = as_space(draws, scores, kernel, precondition)
    given, size = np.asarray(draws if points is None else points, dtype=float), len(space.centre)
    if given.shape[-1:] != (size,) or not np.isfinite(given).all():
        raise KSDError(f"Give finite points of shape (..., {size}), not {given.shape}.")
    return witness_at(space, given.reshape(-1, size)).reshape(given.shape)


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
    return Spectrum(*split_by_eigenfunction(as_space(draws, scores, kernel, precondition)))

"""Improve a sample by choosing or weighting its draws."""

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd.arrays._blas import one_blas_thread
from pymc_ksd.arrays._input import as_count, one_per_draw
from pymc_ksd.arrays._pairs import Pairs, own_terms
from pymc_ksd.arrays._simplex import least_on_simplex
from pymc_ksd.arrays._space import Space
from pymc_ksd.arrays._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

MANY_DRAWS = 2000  # enough for a Cholesky factor to gain from BLAS's threads
ROW_TILE = 192  # with one row at a time, wider tiles are faster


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
    n_draws = as_count(n_draws, "n_draws")
    space = Space.of(draws, scores, kernel, precondition)
    count = len(space.draws)
    if n_draws > count:
        raise KSDError(
            f"n_draws is {n_draws:,}, but there are only {count:,} draws to choose from."
        )
    cost = own_terms(space.kernel, space.draws, space.scores)
    if curvature is not None:
        bends = np.asarray(curvature, dtype=float)
        if bends.shape != np.shape(draws) or not np.isfinite(bends).all():
            raise KSDError(
                f"Give a finite curvature of the same shape as draws, {np.shape(draws)}."
            )
        sd = np.ones(bends.shape[-1]) if space.covariance is None else space.covariance.sd
        cost += bends.reshape(count, -1).clip(0) @ sd**2
    step = 0.0 if logp is None else one_per_draw(logp, "logp", np.shape(draws)[:-1]) / -n_draws

    pairs = Pairs(space.kernel, space.each_alone(), width=ROW_TILE)
    chosen = np.empty(n_draws, dtype=np.intp)
    cost, step = cost / 2, step / 2
    with pairs.by_row() as row:
        for turn in range(n_draws):
            if logp is not None:
                cost += step
            chosen[turn] = cost.argmin()
            cost += row(chosen[turn])[:count]
    return chosen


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
    gram = Space.of(draws, scores, kernel, precondition).gram("stein_weights")
    with one_blas_thread(spare_scipy=len(gram) > MANY_DRAWS):
        return least_on_simplex(gram).reshape(np.shape(draws)[:-1])

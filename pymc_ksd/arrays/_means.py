"""Posterior means with control functionals: functions whose mean Stein's identity sets to zero."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.special
from numpy.typing import ArrayLike

from pymc_ksd.arrays._blas import one_blas_thread
from pymc_ksd.arrays._blocks import Blocks, block_totals
from pymc_ksd.arrays._input import as_chains
from pymc_ksd.arrays._pairs import Points, block_sums
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._space import Space
from pymc_ksd.arrays._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

# The degree of the polynomial part, and whether there is a kernel part; simplest first.
METHODS = {
    "plain": (0, False),
    "linear": (1, False),
    "quadratic": (2, False),
    "kernel": (0, True),
    "semi-exact linear": (1, True),
    "semi-exact quadratic": (2, True),
}
N_FOLDS = 5
RIDGES = (1e-2, 1e-4)  # times the kernel's typical diagonal
MAX_FITTED = 1000
MAX_REGRESSED = 20_000
MAX_TERMS = 600
GAIN_NEEDED = 0.8  # a more complex method must cut the held-out variance to this share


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


@one_blas_thread(spare_scipy=True)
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
    if method not in ("auto", *METHODS):
        raise KSDError(f"method is {method!r}. Give 'auto' or one of {list(METHODS)}.")
    leading, given = np.shape(draws)[:-1], np.asarray(values, dtype=float)
    x, s = as_chains(draws, scores)
    if given.shape[: len(leading)] != leading or not np.isfinite(given).all():
        raise KSDError(f"Give finite values whose shape starts with {leading}, not {given.shape}.")
    shape, given = given.shape[len(leading) :], given.reshape(np.prod(leading), -1)
    sample = Sample.merge_repeats(x, s, given)
    blocks = Blocks.cut(sample, memories=2)  # an MCSE can do with shorter blocks than a test
    if reason := blocks.shortfall or blocks.imbalance:
        raise KSDError(f"There are too few effective draws for an MCSE. {reason} Draw more.")
    space = Space.of(sample.draws, sample.scores, kernel, True, sample.weights)

    mean, variance = np.zeros(given.shape[1]), np.full(given.shape[1], np.inf)
    chosen = np.full(given.shape[1], "", dtype=object)
    offset = sample.weights @ given[sample.index]
    for name, sums in _held_out(given[sample.index] - offset, space, blocks, method):
        estimate = sums.sum(axis=0)
        sums -= np.outer(blocks.weights, estimate)
        # Residuals have long tails, so allow for one more block as bad as the worst.
        spread = ((sums**2).sum(axis=0) + (sums**2).max(axis=0)) * blocks.inflation
        # Folds that fit each other share their errors, which can double a close fit's variance.
        spread *= 2 if METHODS[name][1] else 1
        better = spread < GAIN_NEEDED * variance
        mean[better], variance[better], chosen[better] = estimate[better], spread[better], name
    if not chosen.all():
        raise KSDError(f"There are too few draws for method {method!r}. Use 'auto'.")
    return SteinMean(*(v.reshape(shape) for v in (mean + offset, np.sqrt(variance), chosen)))


def _held_out(
    values: Array, space: Space, blocks: Blocks, method: str
) -> Iterator[tuple[str, Array]]:
    """Yield each candidate's block sums of the values, less a control fitted to the other folds."""
    x, s, fold = space.draws, space.scores, np.arange(len(blocks)) * N_FOLDS // len(blocks)

    def summed(rows: Callable[[slice], Array]) -> Array:
        return block_totals(lambda run: space.weights[run, None] * rows(run), x, blocks.of_draw)

    @functools.cache
    def kernel_sums() -> tuple[Array, Array]:
        nodes = Points.each_alone(x[pool], s[pool])
        whole = Points(x, s, space.weights, blocks.of_draw)
        return block_sums(space.kernel, nodes), block_sums(space.kernel, whole, nodes)

    def control(ridge: float, index: int) -> Array:
        used, tested = fold[blocks.of_draw[pool]] != index, fold == index
        if not ridge:
            return basis_sums[tested, 1:] @ _least_squares(basis[used], values[pool[used]])[1:]
        gram, across = kernel_sums()
        slopes, loads = fit_controls(values[pool[used]], basis[used], gram[used][:, used], ridge)
        return basis_sums[tested, 1:] @ slopes[1:] + across[tested][:, used] @ loads

    totals = summed(values.__getitem__)
    for name, (degree, with_kernel) in METHODS.items():
        n_terms = scipy.special.comb(x.shape[1] + degree, degree)
        if method not in ("auto", name) or n_terms > min(MAX_TERMS, len(values) / 4):
            continue
        count = min(len(values), MAX_FITTED * 5 // 4 if with_kernel else MAX_REGRESSED)
        pool = np.linspace(0, len(values) - 1, count, dtype=int)
        basis = polynomial_controls(x[pool], s[pool], degree)
        basis_sums = summed(lambda run, degree=degree: polynomial_controls(x[run], s[run], degree))
        for ridge in RIDGES if with_kernel else (0.0,):
            yield name, totals - np.vstack([control(ridge, index) for index in range(N_FOLDS)])


def _least_squares(basis: Array, values: Array) -> Array:
    return scipy.linalg.lstsq(basis, values, lapack_driver="gelsy", check_finite=False)[0]


def polynomial_controls(x: Array, s: Array, degree: int) -> Array:
    """Return a column of ones, then Δp + s·∇p for each monomial p up to this degree."""
    columns = [np.ones((len(x), 1)), s][: degree + 1]
    if degree == 2:
        i, j = np.triu_indices(x.shape[1])
        columns.append(s[:, i] * x[:, j] + s[:, j] * x[:, i] + 2 * (i == j))
    return np.hstack(columns)


def fit_controls(values: Array, basis: Array, gram: Array, ridge: float) -> tuple[Array, Array]:
    """Kernel ridge regression in which the basis goes unpenalised. Return both parts' weights."""
    noisy = gram + ridge * np.median(gram.diagonal()) * np.eye(len(gram))
    root = scipy.linalg.cholesky(noisy, lower=True)
    basis, values = (scipy.linalg.solve_triangular(root, v, lower=True) for v in (basis, values))
    slopes = _least_squares(basis, values)
    return slopes, scipy.linalg.solve_triangular(root.T, values - basis @ slopes)

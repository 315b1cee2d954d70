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
from pymc_ksd.arrays._input import as_chains, as_kernel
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
MAX_NODES = 1250  # draws that a kernel fit chooses from
MAX_REGRESSED = 20_000  # the same for a polynomial fit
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


@one_blas_thread()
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
        raise KSDError(
            f"There are too few effective draws for an MCSE. {reason} Draw more, or call diagnose "
            "to learn which variable is slow or stuck."
        )
    space = Space.of_rows(sample.draws, sample.scores, sample.weights, as_kernel(kernel), True)

    mean, variance = np.zeros(given.shape[1]), np.full(given.shape[1], np.inf)
    chosen = np.full(given.shape[1], "", dtype=object)
    offset = sample.weights @ given[sample.index]
    for name, sums in _Folds(given[sample.index] - offset, space, blocks).held_out(method):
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


@dataclass(frozen=True)
class _Folds:
    """Fits controls to the values, each fold of blocks from the other folds."""

    values: Array
    space: Space
    blocks: Blocks

    def held_out(self, method: str) -> Iterator[tuple[str, Array]]:
        """Yield each candidate's block sums of the values less their control."""
        totals = self._sums(self.values.__getitem__)
        for name, (degree, with_kernel) in METHODS.items():
            n_terms = scipy.special.comb(self.space.draws.shape[1] + degree, degree)
            if method not in ("auto", name) or n_terms > min(MAX_TERMS, len(self.values) / 4):
                continue
            polynomials = functools.partial(self._polynomials, degree)
            pool = self._pool(MAX_NODES if with_kernel else MAX_REGRESSED)
            basis, sums = polynomials(pool), self._sums(polynomials)
            for ridge in RIDGES if with_kernel else (0.0,):
                yield name, totals - np.vstack(list(self._controls(pool, basis, sums, ridge)))

    def _controls(self, pool: Array, basis: Array, sums: Array, ridge: float) -> Iterator[Array]:
        """Yield each fold's block sums of its control. With no ridge there is no kernel part."""
        fold = np.arange(len(self.blocks)) * N_FOLDS // len(self.blocks)
        for index in range(N_FOLDS):
            tested, used = fold == index, fold[self.blocks.of_draw[pool]] != index
            values = self.values[pool[used]]
            if ridge:
                gram, across = self._kernel_sums
                slopes, loads = fit_controls(values, basis[used], gram[used][:, used], ridge)
                yield sums[tested, 1:] @ slopes[1:] + across[tested][:, used] @ loads
            else:
                yield sums[tested, 1:] @ _least_squares(basis[used], values)[1:]

    @functools.cached_property
    def _kernel_sums(self) -> tuple[Array, Array]:
        """The Stein kernel among the nodes, and its block sums against each of them."""
        space, pool = self.space, self._pool(MAX_NODES)
        nodes = Points.each_alone(space.draws[pool], space.scores[pool])
        whole = Points(space.draws, space.scores, space.weights, self.blocks.of_draw)
        return block_sums(space.kernel, nodes), block_sums(space.kernel, whole, nodes)

    def _pool(self, most: int) -> Array:
        return np.linspace(0, len(self.values) - 1, min(len(self.values), most), dtype=int)

    def _polynomials(self, degree: int, rows: Array | slice) -> Array:
        return polynomial_controls(self.space.draws[rows], self.space.scores[rows], degree)

    def _sums(self, terms: Callable[[slice], Array]) -> Array:
        weights, block = self.space.weights[:, None], self.blocks.of_draw
        return block_totals(lambda run: weights[run] * terms(run), self.space.draws, block)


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

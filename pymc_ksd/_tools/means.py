"""Posterior means with control functionals: functions whose mean Stein's identity sets to zero.

The methods are those of Mira, Solgi and Imparato (2013), Oates, Girolami and Chopin (2017), and
South and others (2022).
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.special

from pymc_ksd._chains.blocks import Blocks, block_totals
from pymc_ksd._chains.sample import Sample
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._runtime.threads import runs
from pymc_ksd._stein.pairs import Points, block_sums
from pymc_ksd._stein.space import Space
from pymc_ksd._types import Array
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
N_FOLDS = 5  # each fit then has 80% of the draws
RIDGES = (1e-2, 1e-4)  # times the kernel's typical diagonal
MAX_NODES = 1250  # draws that a kernel fit chooses from
MAX_REGRESSED = 20_000  # the same for a polynomial fit
MAX_TERMS = 600  # a quadratic in 33 elements; least squares costs their square
CONCENTRATED = 0.15  # one block's share of the variance; with Gaussian residuals it is about 0.04
VALUES_AT_ONCE = 8_000_000
GAIN_NEEDED = 0.8  # a more complex method must cut the held-out variance to this share


@one_blas_thread()
def controlled_means(
    draws: Sample, kernel: Kernel, method: str
) -> Callable[[Array], tuple[Array, Array, Array]]:
    """Return a function from a row of values for each draw to their means, MCSEs and methods."""
    if method not in ("auto", *METHODS):
        raise KSDError(f"method is {method!r}. Give 'auto' or one of {list(METHODS)}.")
    # The rows' numbers ride along in place of the log density, which is not needed here.
    sample = replace(draws, logp=np.arange(draws.n_draws)).distinct()
    rows = sample.logp
    blocks = Blocks.cut(sample, memories=2)  # a test needs longer blocks
    if reason := blocks.shortfall or blocks.imbalance:
        raise KSDError(
            f"There are too few effective draws for an MCSE. {reason} Draw more, or call diagnose "
            "to learn which variable is slow or stuck."
        )
    folds = _Folds(Space.of(sample.draws, sample.scores, sample.weights, kernel, True), blocks)

    @one_blas_thread()
    def means(values: Array) -> tuple[Array, Array, Array]:
        pieces = runs(values.shape[1], max(VALUES_AT_ONCE // len(rows), 1))
        parts = [_best(folds, values[rows, run].astype(float), method) for run in pieces]
        mean, mcse, chosen = map(np.hstack, zip(*parts or [(np.empty(0),) * 3], strict=True))
        return mean, mcse, chosen

    return means


def _best(folds: _Folds, values: Array, method: str) -> tuple[Array, Array, Array]:
    blocks, offset = folds.blocks, folds.space.weights @ values
    mean, variance = np.zeros(values.shape[1]), np.full(values.shape[1], np.inf)
    chosen = np.full(values.shape[1], "", dtype=object)
    beyond = np.full(values.shape[1], np.inf)
    for name, sums in folds.held_out(values - offset, method):
        estimate = sums.sum(axis=0)
        squares = (sums - np.outer(blocks.weights, estimate)) ** 2 * blocks.inflation
        spread, worst = squares.sum(axis=0), squares.max(axis=0)
        if METHODS[name][1]:
            # A kernel fit fades beyond the last draws. Where its error lies in a few blocks, it
            # lies out there, and is as large as a polynomial's.
            in_tail = worst > CONCENTRATED * spread
            spread = spread + np.where(in_tail, np.inf if method == "auto" else beyond, 0)
        else:
            beyond = np.minimum(beyond, worst)
            spread = spread + worst / 2  # long tails make the blocks that were drawn look too calm
        better = (spread < GAIN_NEEDED * variance) & (method in ("auto", name))
        mean[better], variance[better], chosen[better] = estimate[better], spread[better], name
    if not chosen.all():
        raise KSDError(f"There are too few draws for method {method!r}. Use 'auto'.")
    return mean + offset, np.sqrt(variance), chosen


@dataclass(frozen=True)
class _Folds:
    """Fits controls to the values, each fold of blocks from the other folds."""

    space: Space
    blocks: Blocks

    def held_out(self, values: Array, method: str) -> Iterator[tuple[str, Array]]:
        """Yield each candidate's block sums of the values less their control."""
        totals = self._sums(values.__getitem__)
        for name, (degree, with_kernel) in METHODS.items():
            n_terms = scipy.special.comb(self.space.draws.shape[1] + degree, degree)
            unwanted = with_kernel and method not in ("auto", name)
            if unwanted or n_terms > min(MAX_TERMS, len(values) / 4):
                continue
            polynomials = functools.partial(self._polynomials, degree)
            pool = spaced(len(values), MAX_NODES if with_kernel else MAX_REGRESSED)
            basis, sums = polynomials(pool), self._sums(polynomials)
            for ridge in RIDGES if with_kernel else (0.0,):
                yield (
                    name,
                    totals
                    - np.vstack(list(self._controls(values[pool], pool, basis, sums, ridge))),
                )

    def _controls(
        self, pooled: Array, pool: Array, basis: Array, sums: Array, ridge: float
    ) -> Iterator[Array]:
        """Yield each fold's block sums of its control. With no ridge there is no kernel part."""
        fold = np.arange(len(self.blocks)) * N_FOLDS // len(self.blocks)
        for index in range(N_FOLDS):
            tested, used = fold == index, fold[self.blocks.of_draw[pool]] != index
            values = pooled[used]
            if ridge:
                gram, across = self._kernel_sums
                slopes, loads = fit_controls(values, basis[used], gram[used][:, used], ridge)
                yield sums[tested, 1:] @ slopes[1:] + across[tested][:, used] @ loads
            else:
                yield sums[tested, 1:] @ _least_squares(basis[used], values)[1:]

    @functools.cached_property
    def _kernel_sums(self) -> tuple[Array, Array]:
        """The Stein kernel among the nodes, and its block sums against each of them."""
        space, pool = self.space, spaced(len(self.space.draws), MAX_NODES)
        nodes = Points.each_alone(space.draws[pool], space.scores[pool])
        whole = Points(space.draws, space.scores, space.weights, self.blocks.of_draw)
        return block_sums(space.kernel, nodes), block_sums(space.kernel, whole, nodes)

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

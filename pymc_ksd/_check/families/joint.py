"""The KSD of all continuous elements together (Liu, Lee and Jordan 2016), after whitening.

A second kernel of short range stands beside the user's, and is far keener on wrong dependence.
"""

import numpy as np

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Statistic
from pymc_ksd._check.features import Moments
from pymc_ksd._runtime.rows import Mapped, each_row, spaced, taken
from pymc_ksd._stein.formula import own_terms, row_dots
from pymc_ksd._stein.pairs import Points, block_sums
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._types import Array
from pymc_ksd.kernels import IMQ, Kernel

SHARE, LOCAL_SHARE = 0.14, 0.2  # together a third; the rest goes to naming elements
MAX_EXACT = 20_000  # draws; past it, the exact pass would be most of a check's time
MAX_LOCAL_COLUMNS = 200  # past it all draws are about equally far apart, so no range is short
N_LANDMARKS = 1024  # inverting their matrix takes under a tenth of a second


def examine(case: Case) -> Evidence:
    sample, n_columns = case.sample, case.sample.draws.shape[1]
    if not case.target.has_scores:
        return Evidence()
    points = whitened(case, case.covariance, sample.mean(sample.draws))
    kernel, moments = case.kernel.fitted(points.draws), case.whitened_moments
    sums, views = _views(kernel, points)
    # Draws from chains that move in step would be paired, in effect, with themselves.
    statistics = [] if case.coupling else [Statistic("joint", SHARE, case.signs.test_pairs(views))]
    if statistics and n_columns <= MAX_LOCAL_COLUMNS:
        views = _views(*_local(points, moments))[1]
        statistics.append(Statistic("joint", LOCAL_SHARE, case.signs.test_pairs(views)))
    ksd = float(np.sqrt(max(sums.sum(), 0.0)))
    return Evidence(tuple(statistics), {"joint": sums / one_draw(kernel, moments)}, ksd)


def whitened(case: Case, covariance: Preconditioner, centre: Array) -> Points:
    x, s = covariance.whitened(case.sample.draws, case.sample.scores, centre)
    return Points(x, s, case.sample.weights, case.blocks.of_draw)


def one_draw(kernel: Kernel, moments: Moments) -> float:
    """Estimate the KSD² of a single exact draw, which is the mean of u(x, x) under the target."""
    typical = np.ones((1, len(moments.slope)))
    # Draws that are too wide raise Var(s) and the slope alike, so their ratio is not misled.
    variance = max(moments.var_t.mean() / max(moments.slope.mean(), 1.0), 1.0)
    return own_terms(kernel, typical, -typical * np.sqrt(variance)).item()


def _local(points: Points, moments: Moments) -> tuple[Kernel, Points]:
    """Give the scores unit size, so that a direction across modes does not drown the others."""
    size = np.sqrt(moments.var_t + moments.mean_t**2)
    size[size == 0] = 1
    x = Mapped(lambda rows: rows * size, points.draws)
    s = Mapped(lambda rows: rows / size, points.scores)
    squares = each_row(lambda rows: row_dots(rows, rows), x)
    # Close to a Gaussian kernel with ℓ² = the typical square / 3, and much cheaper.
    kernel = IMQ(np.sqrt(16 / 3 * (np.median(squares) or 1.0)), beta=-8)
    return kernel, points._replace(draws=x, scores=s)


def _views(kernel: Kernel, points: Points) -> tuple[Array, list[Array]]:
    """Return the sums over pairs of blocks, and those that the test should read.

    In many dimensions the approximate sums miss much. So that power never falls as draws are added,
    exact ones for a slowly growing number of draws stand beside them.
    """
    sums, excess = pair_sums(kernel, points), len(points.draws) / MAX_EXACT
    if excess <= 1:
        return sums, [sums]
    rows = spaced(len(points.draws), int(MAX_EXACT * excess**0.25))
    present, blocks = np.unique(points.blocks[rows], return_inverse=True)
    some = Points(
        taken(points.draws, rows), taken(points.scores, rows), points.weights[rows], blocks
    )
    exact = np.zeros_like(sums)
    exact[np.ix_(present, present)] = block_sums(kernel, some)
    # A second view takes a share of the level, which the first must have grown enough to spare.
    return sums, [exact, sums] if excess > 2 else [exact]


def pair_sums(kernel: Kernel, points: Points) -> Array:
    """Sum the Stein kernel over each pair of blocks: exactly, unless the draws are very many."""
    if len(points.draws) <= MAX_EXACT:
        return block_sums(kernel, points)
    return _projected_sums(kernel, points)


def _projected_sums(kernel: Kernel, points: Points) -> Array:
    """Project onto the span of some draws' Stein features, at a linear cost (Nyström's method)."""
    chosen = spaced(len(points.draws), N_LANDMARKS)
    landmarks = Points.each_alone(points.draws[chosen], points.scores[chosen])
    gram = block_sums(kernel, landmarks)
    inverse = np.linalg.inv(gram + 1e-8 * np.diag(gram.diagonal()))
    across = block_sums(kernel, points, landmarks)
    # What the span misses of a draw's pairing with itself, judged by leaving each landmark out.
    missed = np.mean(1 / inverse.diagonal()) * np.bincount(points.blocks, points.weights**2)
    return across @ inverse @ across.T + np.diag(missed)

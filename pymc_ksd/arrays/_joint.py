"""The joint statistic: block sums of the Stein kernel over preconditioned draws."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._elements import Moments
from pymc_ksd.arrays._pairs import Points, block_sums, own_terms, row_dots
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._rows import Mapped, each_row, taken
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._types import Array, Track
from pymc_ksd.kernels import IMQ, Kernel

MAX_EXACT = 20_000
MAX_LOCAL_COLUMNS = 200
N_LANDMARKS = 1024


@dataclass(frozen=True)
class Joint:
    pair_sums: Array
    tested: dict[str, list[Array]]
    """Sums for the joint kernel, and for a local one that is far keener on wrong dependence."""
    one_draw: float
    """The mean of u(x, x) under the target, which is the KSD² of a single exact draw."""

    @classmethod
    def of(
        cls,
        sample: Sample,
        blocks: Blocks,
        covariance: Preconditioner,
        kernel: Kernel,
        track: Track,
    ) -> "Joint":
        points = _whitened(sample, blocks, covariance, sample.mean(sample.draws))
        kernel, n_columns = kernel.fitted(points.draws), sample.draws.shape[1]
        moments = Moments.of(sample, covariance.whiten_draws, covariance.whiten_scores)
        pair_sums, views = _views(kernel, points, track)
        tested = {"joint": views}
        if n_columns <= MAX_LOCAL_COLUMNS:
            tested["local"] = _views(*_local(points, moments), track)[1]
        # Draws that are too wide raise Var(s) and the slope alike, so they are not flattered.
        squared_score = max(moments.var_t.sum() / max(moments.slope.mean(), 1.0), n_columns)
        typical = np.ones((1, n_columns))
        one_draw = own_terms(kernel, typical, -typical * np.sqrt(squared_score / n_columns)).item()
        return cls(pair_sums, tested, one_draw)


def whitened_sums(
    sample: Sample,
    blocks: Blocks,
    covariance: Preconditioner,
    centre: Array,
    kernel: Kernel,
    track: Track,
) -> Array:
    """Return the block sums alone, under a preconditioner and a kernel from other draws."""
    return _pair_sums(kernel, _whitened(sample, blocks, covariance, centre), track)


def _whitened(sample: Sample, blocks: Blocks, covariance: Preconditioner, centre: Array) -> Points:
    x, s = covariance.whitened(sample.draws, sample.scores, centre)
    return Points(x, s, sample.weights, blocks.of_draw)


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


def _views(kernel: Kernel, points: Points, track: Track) -> tuple[Array, list[Array]]:
    """Return the sums over pairs of blocks, and those that the test should read.

    In many dimensions the approximate sums miss much. So that power never falls as draws are added,
    exact ones for a slowly growing number of draws stand beside them.
    """
    sums, excess = _pair_sums(kernel, points, track), len(points.draws) / MAX_EXACT
    if excess <= 1:
        return sums, [sums]
    rows = _spaced(points, int(MAX_EXACT * excess**0.25))
    present, blocks = np.unique(points.blocks[rows], return_inverse=True)
    some = Points(
        taken(points.draws, rows), taken(points.scores, rows), points.weights[rows], blocks
    )
    exact = np.zeros_like(sums)
    exact[np.ix_(present, present)] = block_sums(kernel, some, track=track)
    # A second view takes a share of the level, which the first must have grown enough to spare.
    return sums, [exact, sums] if excess > 2 else [exact]


def _pair_sums(kernel: Kernel, points: Points, track: Track) -> Array:
    if len(points.draws) <= MAX_EXACT:
        return block_sums(kernel, points, track=track)
    return _projected_sums(kernel, points, track)


def _projected_sums(kernel: Kernel, points: Points, track: Track) -> Array:
    """Project onto the span of some draws' Stein features (Nyström), at a linear cost."""
    chosen = _spaced(points, N_LANDMARKS)
    landmarks = Points.each_alone(points.draws[chosen], points.scores[chosen])
    gram = block_sums(kernel, landmarks)
    inverse = np.linalg.inv(gram + 1e-8 * np.diag(gram.diagonal()))
    across = block_sums(kernel, points, landmarks, track)
    # What the span misses of a draw's pairing with itself, judged by leaving each landmark out.
    missed = np.mean(1 / inverse.diagonal()) * np.bincount(points.blocks, points.weights**2)
    return across @ inverse @ across.T + np.diag(missed)


def _spaced(points: Points, count: int) -> Array:
    return np.linspace(0, len(points.draws) - 1, count).astype(int)

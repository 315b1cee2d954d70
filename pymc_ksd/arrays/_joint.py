"""The joint statistic: block sums of the Stein kernel over preconditioned draws."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._elements import Moments
from pymc_ksd.arrays._pairs import Points, block_sums, own_terms, row_dots
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._rows import Mapped, each_row
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._types import Array, Track
from pymc_ksd.kernels import IMQ, Kernel

MAX_EXACT = 20_000
MAX_LOCAL_COLUMNS = 200
N_LANDMARKS = 1024


@dataclass(frozen=True)
class Joint:
    pair_sums: Array
    local_sums: Array | None
    """The same for a short-range kernel, which is far keener on wrong dependence."""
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
        local_sums = _local_sums(points, moments, track) if n_columns <= MAX_LOCAL_COLUMNS else None
        # Draws that are too wide raise Var(s) and the slope alike, so they are not flattered.
        squared_score = max(moments.var_t.sum() / max(moments.slope.mean(), 1.0), n_columns)
        typical = np.ones((1, n_columns))
        one_draw = own_terms(kernel, typical, -typical * np.sqrt(squared_score / n_columns)).item()
        return cls(_pair_sums(kernel, points, track), local_sums, one_draw)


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


def _local_sums(points: Points, moments: Moments, track: Track) -> Array:
    """Give the scores unit size, so that a direction across modes does not drown the others."""
    size = np.sqrt(moments.var_t + moments.mean_t**2)
    size[size == 0] = 1
    x = Mapped(lambda rows: rows * size, points.draws)
    s = Mapped(lambda rows: rows / size, points.scores)
    squares = each_row(lambda rows: row_dots(rows, rows), x)
    # Close to a Gaussian kernel with ℓ² = the typical square / 3, and much cheaper.
    kernel = IMQ(np.sqrt(16 / 3 * (np.median(squares) or 1.0)), beta=-8)
    return _pair_sums(kernel, points._replace(draws=x, scores=s), track)


def _pair_sums(kernel: Kernel, points: Points, track: Track) -> Array:
    """Sum over pairs of blocks."""
    if len(points.draws) <= MAX_EXACT:
        return block_sums(kernel, points, track=track)
    return _projected_sums(kernel, points, track)


def _projected_sums(kernel: Kernel, points: Points, track: Track) -> Array:
    """Project onto the span of some draws' Stein features (Nyström), at a linear cost."""
    chosen = np.linspace(0, len(points.draws) - 1, N_LANDMARKS).astype(int)
    landmarks = Points.each_alone(points.draws[chosen], points.scores[chosen])
    gram = block_sums(kernel, landmarks)
    inverse = np.linalg.inv(gram + 1e-8 * np.diag(gram.diagonal()))
    across = block_sums(kernel, points, landmarks, track)
    # What the span misses of a draw's pairing with itself, judged by leaving each landmark out.
    missed = np.mean(1 / inverse.diagonal()) * np.bincount(points.blocks, points.weights**2)
    return across @ inverse @ across.T + np.diag(missed)

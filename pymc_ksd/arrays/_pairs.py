"""The one pass over pairs of draws: sums of the Stein kernel for each pair of blocks."""

import functools
import marshal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it can be limited)
from numba.extending import register_jitable
from threadpoolctl import ThreadpoolController

from pymc_ksd.arrays._types import Array, Track, silently
from pymc_ksd.kernels import Kernel

TILE = 192  # three tiles of float64 fit in a 1 MB cache

# The BLAS thread limit is process-wide, so passes take turns to set and restore it.
_one_pass_at_a_time = threading.Lock()
_thread_pools = functools.cache(ThreadpoolController)


def block_sums(
    draws: Array,
    scores: Array,
    weights: Array,
    blocks: Array,
    kernel: Kernel,
    track: Track = silently,
) -> Array:
    """Sum wᵢ wⱼ u(xᵢ, xⱼ) over i in one block and j in another, for all pairs of blocks.

    `blocks` numbers each draw's block, rising from 0.
    """
    n_draws, n_elements = draws.shape
    x = draws - draws.mean(axis=0)
    # Terms x·s are recovered from (x + s)·(x + s), which needs x and s of like size.
    sizes = np.sqrt([np.einsum("ij,ij", x, x), np.einsum("ij,ij", scores, scores)])
    unit = np.sqrt(sizes[0] / sizes[1]) if sizes.all() else 1.0
    x /= unit
    s = np.ascontiguousarray(scores * unit)
    strip_sums = functools.partial(
        _compile_strip(kernel.profile, kernel.parameters),
        x,
        s,
        x + s,
        np.einsum("ij,ij->i", x, x),
        np.einsum("ij,ij->i", x, s),
        weights,
        blocks,
        unit**2 / kernel.squared_length(n_elements),
    )

    upper = np.zeros((blocks[-1] + 1,) * 2)
    starts = range(0, n_draws, TILE)
    with _one_pass_at_a_time, _thread_pools().limit(limits=1, user_api="blas"):
        pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)
        try:
            strips = pool.map(strip_sums, starts)
            for start, strip in zip(track(starts, "Comparing pairs"), strips, strict=True):
                upper[blocks[start] : blocks[start] + len(strip)] += strip
        finally:
            pool.shutdown(cancel_futures=True)
    return (upper + upper.T) / unit**2


def own_terms(squared_scores: Array | float, n_elements: int, kernel: Kernel) -> Any:
    """Return u(x, x), given |s(x)|²."""
    value, slope, _ = kernel.profile(0.0, kernel.parameters)
    return value * squared_scores - 2 * slope * n_elements / kernel.squared_length(n_elements)


@functools.cache
def _compile_strip(
    profile: Callable[..., tuple[float, float, float]], parameters: tuple[float, ...]
) -> Callable[..., Array]:
    """Compile with the parameters as constants, so that a power of ½ becomes a square root."""
    register_jitable(fastmath=True, error_model="numpy")(profile)
    # Numba keys its disk cache on closure values, so this renews it when a profile is edited.
    version = marshal.dumps(profile.__code__, 2)

    @numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
    def strip_sums(
        x: Array,
        s: Array,
        both: Array,
        x_dot_x: Array,
        x_dot_s: Array,
        weights: Array,
        blocks: Array,
        precision: float,
        top: int,
    ) -> Array:
        """Sum the tiles from the diagonal rightwards, for the rows that start at `top`."""
        _ = version
        n_draws, n_elements = x.shape
        bottom = min(top + TILE, n_draws)
        sums = np.zeros((blocks[bottom - 1] - blocks[top] + 1, blocks[-1] + 1))
        space = np.empty((3, TILE * TILE))
        columns = np.zeros(TILE)
        for left in range(top, n_draws, TILE):
            right = min(left + TILE, n_draws)
            height, width = bottom - top, right - left
            xx = space[0, : height * width].reshape(height, width)
            ss = space[1, : height * width].reshape(height, width)
            bb = space[2, : height * width].reshape(height, width)
            np.dot(x[top:bottom], x[left:right].T, xx)
            np.dot(s[top:bottom], s[left:right].T, ss)
            np.dot(both[top:bottom], both[left:right].T, bb)
            column_xx, column_xs = x_dot_x[left:right], x_dot_s[left:right]
            share = 0.5 if left == top else 1.0  # the caller adds the transpose
            for i in range(height):
                row = top + i
                weight, row_xx = share * weights[row], x_dot_x[row]
                row_xs = x_dot_s[row] + n_elements
                for j in range(width):
                    q = max(row_xx + column_xx[j] - 2 * xx[i, j], 0.0) * precision
                    value, slope, curve = profile(q, parameters)
                    # (sᵢ − sⱼ)·(xᵢ − xⱼ) + d
                    drift = row_xs + column_xs[j] - (bb[i, j] - xx[i, j] - ss[i, j])
                    stein = value * ss[i, j] - 2 * precision * (slope * drift + 2 * curve * q)
                    columns[j] += weight * stein
                if row + 1 == bottom or blocks[row + 1] != blocks[row]:
                    for j in range(width):
                        sums[blocks[row] - blocks[top], blocks[left + j]] += (
                            weights[left + j] * columns[j]
                        )
                        columns[j] = 0.0
        return sums

    return strip_sums

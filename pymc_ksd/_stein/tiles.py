"""The compiled loop that sums the Stein kernel over tiles of pairs."""

import contextlib
import functools
import hashlib
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from pymc_ksd import _elementary, kernels
from pymc_ksd._stein.formula import argument, stein
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError

# OpenBLAS multiplies matrices without repacking them up to TILE² × DEPTH = 10⁶.
TILE = 96
DEPTH = 104
CACHE_LINE = 64  # bytes

_OPTIONS = {"fastmath": True, "error_model": "numpy"}
_inlined = functools.cache(register_jitable(forceinline=True, **_OPTIONS))
for _function in (_elementary.decay, _elementary.logarithm, argument, stein):
    _inlined(_function)


class Tiles(NamedTuple):
    """Draws x and scores s in tiles. The last tile is filled up with draws of no weight."""

    values: Array  # x and s, in shape (tile, 2, element, draw)
    dots: Array  # x·x and x·s, in shape (tile, 2, draw)
    weights: Array
    blocks: Array

    def run(self, tiles: slice) -> Tiles:
        return Tiles(*(part[tiles] for part in self))


def aligned_zeros(*shape: int) -> Array:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    space = np.zeros(size + CACHE_LINE // 8)
    return space[-space.ctypes.data % CACHE_LINE // 8 :][:size].reshape(shape)


def tile_sums(
    kernel: kernels.Basic, precision: float, rows: Tiles, columns: Tiles, upper: bool
) -> Array:
    """Sum wᵢ u(xᵢ, y) over each block of the rows, for each y among the columns.

    If `upper`, the rows are the columns, and only one half of the symmetric sums is returned.
    """
    height, width = rows.weights.shape[1], columns.weights.shape[1]
    blocks = rows.blocks - rows.blocks[0, 0]
    sums = aligned_zeros(blocks[-1, -1] + 1, *columns.weights.shape)
    depth = min(DEPTH, rows.values.shape[2])
    scratch = (aligned_zeros(4, height, width), *(aligned_zeros(depth, n) for n in (height, width)))
    add_tiles = compiled_for(kernel, one_row=height == 1)
    add_tiles(*rows[:3], blocks, *columns[:2], precision, upper, *scratch, sums)
    return sums.reshape(len(sums), -1)


def compiled_for(kernel: kernels.Basic, one_row: bool) -> Callable[..., None]:
    return _compile(kernel.profile, kernel.parameters, isinstance(kernel, kernels.Radial), one_row)


def _cached(function: Any) -> Any:
    with contextlib.suppress(RuntimeError):  # numba found nowhere to write
        function.enable_caching()
    return function


@_cached
@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
def _multiply(row: Array, column: Array, products: Array, x_plus_s: Array, y_plus_t: Array) -> None:
    """Fill `products` with x·y, s·t and (x + s)·(y + t) for each pair in one tile."""
    for start in range(0, row.shape[1], DEPTH):
        depth = min(DEPTH, row.shape[1] - start)
        for side, total in ((row, x_plus_s), (column, y_plus_t)):
            for k in range(depth):
                first, second, both = side[0, start + k], side[1, start + k], total[k]
                for j in range(len(both)):
                    both[j] = first[j] + second[j]
        for kind in range(3):
            left = row[kind, start : start + depth] if kind < 2 else x_plus_s[:depth]
            right = column[kind, start : start + depth] if kind < 2 else y_plus_t[:depth]
            np.dot(left.T, right, products[3 if start else kind])
            for i in range(products.shape[1] if start else 0):
                for j in range(products.shape[2]):
                    products[kind, i, j] += products[3, i, j]


@_inlined
def _multiply_row(row: Array, column: Array, products: Array) -> None:
    """As `_multiply`, for a single row, where calling BLAS would cost more than the arithmetic."""
    for k in range(row.shape[1]):
        x, s = row[0, k, 0], row[1, k, 0]
        for j in range(column.shape[2]):
            y, t = column[0, k, j], column[1, k, j]
            for kind, term in enumerate((x * y, s * t, (x + s) * (y + t))):
                products[kind, 0, j] = term + (products[kind, 0, j] if k else 0.0)


@functools.cache
def _compile(
    profile: Callable[..., Any], parameters: tuple[float, ...], radial: bool, one_row: bool
) -> Callable[..., None]:
    """Compile with the parameters as constants, so that a power of ½ becomes a square root."""
    _inlined(profile)

    def add_tiles(
        rows: Array,
        row_dots: Array,
        weights: Array,
        blocks: Array,
        columns: Array,
        column_dots: Array,
        precision: float,
        upper: bool,
        products: Array,
        x_plus_s: Array,
        y_plus_t: Array,
        sums: Array,
    ) -> None:
        for b in range(len(columns)):
            yy, yt = column_dots[b, 0], column_dots[b, 1]
            for a in range(b + 1 if upper else len(rows)):
                if one_row:
                    _multiply_row(rows[a], columns[b], products)
                else:
                    _multiply(rows[a], columns[b], products, x_plus_s, y_plus_t)
                share = 0.5 if upper and a == b else 1.0
                for i in range(products.shape[1]):
                    xx, xs = row_dots[a, 0, i], row_dots[a, 1, i] + rows.shape[2]
                    weight, total = share * weights[a, i], sums[blocks[a, i], b]
                    for j in range(len(total)):
                        xy, st = products[0, i, j], products[1, i, j]
                        q = argument(radial, xx, yy[j], xy) * precision
                        own, cross = xs + yt[j], products[2, i, j] - xy - st
                        phi = profile(q, parameters)
                        total[j] += weight * stein(radial, phi, q, precision, st, own, cross)

    # Numba links cached code by name, and notices edits to this file alone. So each variant gets a
    # name of its own, and only our kernels, whose source is in that name, are kept on disk.
    sources = [inspect.getsource(part) for part in (kernels, _elementary, argument, stein)]
    variant = f"{profile.__qualname__} {parameters} {one_row} {sources}"
    add_tiles.__qualname__ = f"tiles_{hashlib.sha256(variant.encode()).hexdigest()[:16]}"
    built_in = profile.__module__ == kernels.__name__
    signature = (
        "(f8[:,:,:,::1], f8[:,:,::1], f8[:,::1], intp[:,::1], f8[:,:,:,::1], f8[:,:,::1], f8, b1, "
        "f8[:,:,::1], f8[:,::1], f8[:,::1], f8[:,:,::1])"
    )
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(add_tiles)
    try:
        (_cached(compiled) if built_in else compiled).compile(signature)
        compiled.disable_compile()
    except numba.TypingError as error:
        raise KSDError(
            f"Numba cannot compile {profile.__qualname__}. Make it a static method that returns φ, "
            "φ′ and φ″, using only arithmetic and NumPy's elementwise functions."
        ) from error
    _require_true_derivatives(profile, parameters)
    return compiled


def _require_true_derivatives(profile: Callable[..., Any], parameters: tuple[float, ...]) -> None:
    """A slip in a derivative would make exact draws fail the test."""
    for q in (0.01, 0.4, 1.3, 5.0):
        below, at, above = (np.array(profile(q * k, parameters)) for k in (0.9999, 1.0, 1.0001))
        if not np.allclose(
            (above - below)[:2] / (2e-4 * q), at[1:], rtol=1e-3, atol=1e-6 * abs(at[0])
        ):
            raise KSDError(
                f"The derivatives from {profile.__qualname__} disagree with finite differences at "
                f"q = {q}. Return φ(q), φ′(q) and φ″(q), differentiated with respect to q."
            )

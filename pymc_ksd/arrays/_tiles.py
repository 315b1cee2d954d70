"""The Stein kernel, and the compiled loop that sums it over tiles of pairs."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from pymc_ksd import kernels
from pymc_ksd.arrays._types import Array
from pymc_ksd.errors import KSDError

TILE = 192  # three tiles of float64 fit in a 1 MB cache

_inlined = functools.cache(register_jitable(fastmath=True, error_model="numpy", forceinline=True))
_inlined(kernels.decay)


@_inlined
def argument(radial: bool, xx: Any, yy: Any, xy: Any) -> Any:
    """Return what the profile takes, before it is divided by ℓ²."""
    return np.maximum(xx + yy - 2 * xy, 0.0) if radial else xy


@_inlined
def stein(radial: bool, phi: Any, q: Any, precision: float, st: Any, own: Any, cross: Any) -> Any:
    """Return u(x, y), given the profile φ at q and the scores s at x and t at y.

    `own` is s·x + t·y + d, and `cross` is s·y + t·x.
    """
    value, slope, curve = phi
    if radial:
        return value * st - 2 * precision * (slope * (own - cross) + 2 * curve * q)
    return value * st + precision * (slope * own + curve * q)


def strip_function(kernel: kernels.Basic) -> Callable[..., Array]:
    return _compile(kernel.profile, kernel.parameters, isinstance(kernel, kernels.Radial))


@functools.cache
def _compile(
    profile: Callable[..., Any], parameters: tuple[float, ...], radial: bool
) -> Callable[..., Array]:
    """Compile with the parameters as constants, so that a power of ½ becomes a square root."""
    _inlined(profile)

    def strip_sums(
        rows: tuple[Array, ...], columns: tuple[Array, ...], precision: float, upper: bool, top: int
    ) -> Array:
        """Sum the tiles of the rows that start at `top`; if `upper`, only from the diagonal on."""
        x, s, x_plus_s, x_dot_x, x_dot_s, row_weights, row_blocks = rows
        y, t, y_plus_t, y_dot_y, y_dot_t, column_weights, column_blocks = columns
        bottom = min(top + TILE, len(x))
        sums = np.zeros((row_blocks[bottom - 1] - row_blocks[top] + 1, column_blocks[-1] + 1))
        space = np.empty((3, TILE * TILE))
        running = np.zeros(TILE)
        for left in range(top if upper else 0, len(y), TILE):
            right = min(left + TILE, len(y))
            height, width = bottom - top, right - left
            xy = space[0, : height * width].reshape(height, width)
            st = space[1, : height * width].reshape(height, width)
            both = space[2, : height * width].reshape(height, width)
            np.dot(x[top:bottom], y[left:right].T, xy)
            np.dot(s[top:bottom], t[left:right].T, st)
            np.dot(x_plus_s[top:bottom], y_plus_t[left:right].T, both)
            yy, yt = y_dot_y[left:right], y_dot_t[left:right]
            weights, blocks = column_weights[left:right], column_blocks[left:right]
            share = 0.5 if upper and left == top else 1.0  # the caller adds the transpose
            for i in range(height):
                row = top + i
                weight, xx, xs = share * row_weights[row], x_dot_x[row], x_dot_s[row] + x.shape[1]
                for j in range(width):
                    q = argument(radial, xx, yy[j], xy[i, j]) * precision
                    cross = both[i, j] - xy[i, j] - st[i, j]
                    phi = profile(q, parameters)
                    running[j] += weight * stein(
                        radial, phi, q, precision, st[i, j], xs + yt[j], cross
                    )
                if row + 1 == bottom or row_blocks[row + 1] != row_blocks[row]:
                    totals = sums[row_blocks[row] - row_blocks[top]]
                    for j in range(width):
                        totals[np.uintp(blocks[j])] += weights[j] * running[j]
                        running[j] = 0.0
        return sums

    # Numba links cached code by name, and notices edits to this file alone. So each variant gets a
    # name of its own, and only our kernels, whose source is in that name, are kept on disk.
    built_in = profile.__module__ == kernels.__name__
    variant = f"{profile.__qualname__} {parameters} {inspect.getsource(kernels)}"
    strip_sums.__qualname__ = f"strip_{hashlib.sha256(variant.encode()).hexdigest()[:16]}"
    options = {"nogil": True, "cache": built_in, "fastmath": True, "error_model": "numpy"}
    side = numba.types.Tuple(
        [numba.float64[:, ::1]] * 3 + [numba.float64[::1]] * 3 + [numba.intp[::1]]
    )
    try:
        compiled = numba.njit((side, side, numba.float64, numba.boolean, numba.intp), **options)(
            strip_sums
        )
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

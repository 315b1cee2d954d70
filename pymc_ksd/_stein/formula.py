"""The Stein kernel as arithmetic on dot products. The same lines run compiled and on NumPy."""

from typing import Any

import numpy as np

from pymc_ksd._runtime.rows import Rows, by_rows
from pymc_ksd._types import Array
from pymc_ksd.kernels import Basic, Kernel, Radial


def argument(radial: bool, xx: Any, yy: Any, xy: Any) -> Any:
    """Return what the profile takes, before it is divided by ℓ²."""
    return np.maximum(xx + yy - 2 * xy, 0.0) if radial else xy


def stein(radial: bool, phi: Any, q: Any, precision: float, st: Any, own: Any, cross: Any) -> Any:
    """Return u(x, y) (Liu, Lee and Jordan 2016, Theorem 3.6), given the profile φ at q.

    With the scores s at x and t at y, `own` is s·x + t·y + d, and `cross` is s·y + t·x.
    """
    value, slope, curve = phi
    if radial:
        return value * st - 2 * precision * (slope * (own - cross) + 2 * curve * q)
    return value * st + precision * (slope * own + curve * q)


def own_terms(kernel: Kernel, draws: Rows, scores: Rows) -> Array:
    """Return u(x, x) for each row."""

    def dots(rows: slice) -> list[Array]:
        x, s = draws[rows], scores[rows]
        return [row_dots(x, x), row_dots(x, s), row_dots(s, s)]

    xx, xs, ss = np.hstack(list(by_rows(dots, draws)))
    total = np.zeros(len(draws))
    for weight, basic in kernel.fitted(draws).terms:
        radial, precision = isinstance(basic, Radial), precision_of(basic)
        q = argument(radial, xx, xx, xx) * precision
        phi = basic.profile(q, basic.parameters)
        total += weight * stein(radial, phi, q, precision, ss, 2 * xs + draws.shape[1], 2 * xs)
    return total


def precision_of(fitted: Basic) -> float:
    """Return 1/ℓ²."""
    return float(fitted.length_scale) ** -2  # type: ignore[arg-type]


def row_dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)

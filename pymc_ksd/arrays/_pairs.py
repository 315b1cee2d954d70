"""The one pass over pairs of draws: sums of the Stein kernel for each pair of blocks."""

import functools
from typing import Any, NamedTuple

import numpy as np

from pymc_ksd.arrays._tiles import TILE, argument, stein, strip_function
from pymc_ksd.arrays._types import Array, Track, silently
from pymc_ksd.arrays._workers import in_parallel
from pymc_ksd.kernels import Basic, Kernel, Radial


class Points(NamedTuple):
    """Weighted draws in blocks that are numbered from 0, rising."""

    draws: Array
    scores: Array
    weights: Array
    blocks: Array

    @classmethod
    def each_alone(cls, draws: Array, scores: Array) -> "Points":
        return cls(draws, scores, np.ones(len(draws)), np.arange(len(draws)))


class Pairs:
    """The Stein kernel between `rows` and `columns`, or among `rows`.

    With `overwrite`, it saves memory by scaling their draws and scores in place.
    """

    def __init__(
        self, kernel: Kernel, rows: Points, columns: Points | None = None, overwrite: bool = False
    ) -> None:
        self._overwrite = overwrite
        self._terms = kernel.fitted(rows.draws).terms
        radial = all(isinstance(basic, Radial) for _, basic in self._terms)
        some = slice(None, None, len(rows.draws) // 100 + 1)
        centre = rows.draws[some].mean(axis=0) * radial
        # Terms x·s are recovered from (x + s)·(x + s), which needs x and s of like size.
        sizes = np.linalg.norm(rows.draws[some] - centre), np.linalg.norm(rows.scores[some])
        self._unit = np.sqrt(sizes[0] / sizes[1]) if all(sizes) else 1.0
        self._rows = self._prepared(rows, centre)
        self._columns = self._rows if columns is None else self._prepared(columns, centre)

    def sums(self, track: Track = silently) -> Array:
        """Sum wᵢ wⱼ u(xᵢ, xⱼ) over i in a block of the rows and j in a block of the columns."""
        upper, blocks = self._columns is self._rows, self._rows[-1]
        sums = np.zeros((blocks[-1] + 1, self._columns[-1][-1] + 1))
        for _, basic in self._terms:
            strip_function(basic)  # compiled here, and not in each thread
        starts = range(0, len(blocks), TILE)
        with in_parallel(functools.partial(self._strip, self._rows, upper)) as spread:
            strips = spread(starts)
            for start, strip in zip(track(starts, "Comparing pairs"), strips, strict=True):
                sums[blocks[start] : blocks[start] + len(strip)] += strip
        return sums + sums.T if upper else sums

    def row(self, index: int) -> Array:
        """Sum over each block of the columns, for one row."""
        return self._strip(tuple(part[index : index + 1] for part in self._rows), False, 0)[0]

    def _strip(self, rows: tuple[Array, ...], upper: bool, top: int) -> Array:
        total: Any = None
        for weight, basic in self._terms:
            precision = self._unit**2 * precision_of(basic)
            part = strip_function(basic)(rows, self._columns, precision, upper, top)
            part *= weight / self._unit**2
            total = part if total is None else total + part
        return total

    def _prepared(self, points: Points, centre: Array) -> tuple[Array, ...]:
        x, s = (np.array(v, order="C", copy=None if self._overwrite else True) for v in points[:2])
        x -= centre
        x *= 1 / self._unit
        s *= self._unit
        weights, blocks = points.weights.astype(float), points.blocks.astype(np.intp)
        return x, s, x + s, row_dots(x, x), row_dots(x, s), weights, blocks


def block_sums(
    kernel: Kernel, rows: Points, columns: Points | None = None, track: Track = silently
) -> Array:
    return Pairs(kernel, rows, columns).sums(track)


def own_terms(kernel: Kernel, draws: Array, scores: Array) -> Array:
    """Return u(x, x) for each row."""
    xx, xs, ss = row_dots(draws, draws), row_dots(draws, scores), row_dots(scores, scores)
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

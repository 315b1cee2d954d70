"""The one pass over pairs of draws: sums of the Stein kernel for each pair of blocks."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.executors import in_parallel
from pymc_ksd._runtime.progress import track
from pymc_ksd._runtime.rows import Rows
from pymc_ksd._runtime.threads import in_pieces, n_threads, on_threads, runs
from pymc_ksd._stein.formula import precision_of
from pymc_ksd._stein.tiles import TILE, Tiles, aligned_zeros, compiled_for, tile_sums
from pymc_ksd._types import Array
from pymc_ksd.kernels import Kernel, Radial

# A task's work, as pairs times elements: from a millisecond to a twentieth of a second.
LEAST_WORK = 1.6e7
MOST_WORK = 1e9
LEAST_ROW_WORK = 4e5  # a single row waits on memory, and so is slower for its size
PROFILE_COST = 8  # a pair's kernel value costs as much as this many elements of its products
N_PANELS = 6  # a side; this makes 21 tasks, enough to keep a few cores evenly busy


class Points(NamedTuple):
    """Weighted draws in blocks that are numbered from 0, rising."""

    draws: Rows
    scores: Rows
    weights: Array
    blocks: Array

    @classmethod
    def each_alone(cls, draws: Rows, scores: Rows) -> Points:
        return cls(draws, scores, np.ones(len(draws)), np.arange(len(draws)))


class Pairs:
    """The Stein kernel between `rows` and `columns`, or among `rows`, in tiles of some `width`."""

    @one_blas_thread()
    def __init__(
        self, kernel: Kernel, rows: Points, columns: Points | None = None, width: int = TILE
    ) -> None:
        self._width = width
        self._terms = kernel.fitted(rows.draws).terms
        radial = all(isinstance(basic, Radial) for _, basic in self._terms)
        some = slice(None, None, len(rows.draws) // 100 + 1)
        x, s = rows.draws[some], rows.scores[some]
        self._centre = x.mean(axis=0) * radial
        # Terms x·s are recovered from (x + s)·(x + s), which needs x and s of like size.
        sizes = np.linalg.norm(x - self._centre), np.linalg.norm(s)
        self._unit = np.sqrt(sizes[0] / sizes[1]) if all(sizes) else 1.0
        self._rows = self._tiled(rows)
        self._columns = self._rows if columns is None else self._tiled(columns)

    def sums(self) -> Array:
        """Sum wᵢ wⱼ u(xᵢ, xⱼ) over i in a block of the rows and j in a block of the columns."""
        sums = np.zeros([side.blocks[-1, -1] + 1 for side in (self._rows, self._columns)])
        tasks = self._tasks()
        self._compile(one_row=False)
        with in_parallel(self._block_sums) as spread:
            parts = spread(tasks)
            for (rows, columns), part in zip(track(tasks, "Comparing pairs"), parts, strict=True):
                top, left = self._rows.blocks[rows.start, 0], self._columns.blocks[columns.start, 0]
                sums[top : top + len(part), left : left + part.shape[1]] += part
                if self._columns is self._rows:
                    sums[left : left + part.shape[1], top : top + len(part)] += part.T
        return sums

    @contextlib.contextmanager
    def by_row(self) -> Iterator[Callable[[int], Array]]:
        """Give a function from a row's index to its u with each column, and with the filling."""
        count = len(self._columns.values)
        least = math.ceil(LEAST_ROW_WORK / self._work_per_row)
        panels = runs(count, max(math.ceil(count / n_threads()), least))
        self._compile(one_row=True)

        def part(task: tuple[Tiles, slice]) -> Array:
            return self._tile_sums(task[0], self._columns.run(task[1]), upper=False)[0]

        def row(index: int) -> Array:
            tile, place = divmod(index, self._width)
            one = Tiles(*(v[tile, None, ..., place, None].copy() for v in self._rows))
            return np.concatenate(list(spread((one, panel) for panel in panels)))

        with on_threads(part) as spread:
            yield row

    def _compile(self, one_row: bool) -> None:
        """Compile now, and not in each thread."""
        for _, basic in self._terms:
            compiled_for(basic, one_row)

    @property
    def _work_per_row(self) -> int:
        return self._width * (self._rows.values.shape[2] + PROFILE_COST)

    def _tasks(self) -> list[tuple[slice, slice]]:
        """Pair up runs of tiles. The pieces do not depend on the cores, so nor does rounding."""
        counts = len(self._rows.values), len(self._columns.values)
        work = self._width * self._work_per_row
        side = np.clip(max(counts) / N_PANELS, *np.sqrt([LEAST_WORK / work, MOST_WORK / work]))
        rows, columns = (runs(count, math.ceil(side)) for count in counts)
        if self._columns is self._rows:  # the short tasks last, so that threads end together
            return [*itertools.combinations(rows, 2), *zip(rows, rows, strict=True)]
        return list(itertools.product(rows, columns))

    def _block_sums(self, task: tuple[slice, slice]) -> Array:
        rows, columns = self._rows.run(task[0]), self._columns.run(task[1])
        sums = self._tile_sums(rows, columns, self._columns is self._rows and task[0] == task[1])
        sums *= columns.weights.ravel()
        blocks = columns.blocks.ravel()
        return np.add.reduceat(sums, blocks.searchsorted(np.arange(blocks[0], blocks[-1] + 1)), 1)

    def _tile_sums(self, rows: Tiles, columns: Tiles, upper: bool) -> Array:
        area = self._unit**2
        parts = []
        for weight, basic in self._terms:
            weighted = rows._replace(weights=rows.weights * (weight / area))
            parts.append(tile_sums(basic, area * precision_of(basic), weighted, columns, upper))
        return functools.reduce(np.add, parts)

    def _tiled(self, points: Points) -> Tiles:
        (count, n_elements), width = points.draws.shape, self._width
        n_tiles = math.ceil(count / width)
        values = aligned_zeros(n_tiles, 2, n_elements, width)
        dots = aligned_zeros(n_tiles, 2, width)

        def fill(tiles: slice) -> None:
            rows = slice(tiles.start * width, tiles.stop * width)
            x, s = values[tiles].transpose(1, 0, 3, 2)
            _fold(points.draws[rows] - self._centre, 1 / self._unit, x)
            _fold(points.scores[rows], self._unit, s)
            np.einsum("tji,tkji->tki", values[tiles, 0], values[tiles], out=dots[tiles])

        list(in_pieces(fill, n_tiles, width * n_elements))
        weights = np.zeros((n_tiles, width))
        blocks = np.full((n_tiles, width), points.blocks[-1], dtype=np.intp)
        weights.ravel()[:count], blocks.ravel()[:count] = points.weights, points.blocks
        return Tiles(values, dots, weights, blocks)


def _fold(rows: Array, factor: float, tiles: Array) -> None:
    """Write the rows, times a factor, into tiles of shape (tile, draw, element)."""
    whole, rest = divmod(len(rows), tiles.shape[1])
    tiles[:whole] = rows[: len(rows) - rest].reshape(tiles[:whole].shape)
    tiles[-1, :rest] = rows[len(rows) - rest :]
    tiles *= factor


def block_sums(kernel: Kernel, rows: Points, columns: Points | None = None) -> Array:
    return Pairs(kernel, rows, columns).sums()

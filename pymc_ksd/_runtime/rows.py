"""Arrays of draws that are computed as their rows are read, so that no whole copy is held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._types import Array

LEAST_ROWS = 64  # a matrix product with fewer is slow


@dataclass(frozen=True)
class Mapped:
    """A function of each row. Its `shape` is that of the source."""

    function: Callable[[Array], Array]
    source: Rows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any) -> Array:
        return self.function(self.source[rows])


@dataclass(frozen=True)
class Taken:
    """Some of an array's rows."""

    source: Array
    index: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.index), self.source.shape[1]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, key: Any) -> Array:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return self.source[:, columns][self.index[rows]]


@dataclass(frozen=True)
class SideBySide:
    """The columns of two arrays."""

    left: Rows
    right: Rows

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.left), self.left.shape[1] + self.right.shape[1]

    def __len__(self) -> int:
        return len(self.left)

    def __getitem__(self, rows: Any) -> Array:
        return np.hstack([self.left[rows], self.right[rows]])


Rows = Array | Mapped | Taken | SideBySide


def taken(array: Rows, rows: Array | slice) -> Rows:
    """Return `array[rows]`, without copying."""
    if isinstance(array, Mapped):
        return Mapped(array.function, taken(array.source, rows))
    if isinstance(array, SideBySide):
        return SideBySide(taken(array.left, rows), taken(array.right, rows))
    if isinstance(array, Taken):
        return Taken(array.source, array.index[rows])
    return array[rows] if isinstance(rows, slice) else Taken(array, rows)


def by_rows[T](function: Callable[[slice], T], array: Rows) -> Iterator[T]:
    """Apply `function` in order to runs of an array's rows."""
    return in_pieces(function, len(array), array.shape[1], LEAST_ROWS)


def each_row(function: Callable[[Array], Array], array: Rows) -> Array:
    """Apply a function that treats rows apart, with no large array on the way to its result."""
    first = function(array[:1])
    whole = np.empty((len(array), *first.shape[1:]), first.dtype)
    list(by_rows(lambda run: np.copyto(whole[run], function(array[run])), array))
    return whole


def spaced(count: int, most: int) -> Array:
    """Return the indices of up to `most` evenly spaced rows among `count`."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def weighted_sum(weights: Array, array: Rows) -> Array:
    return np.asarray(sum(by_rows(lambda run: weights[run] @ array[run], array)))


def gathered(array: Rows) -> Array:
    return array if isinstance(array, np.ndarray) else each_row(np.asarray, array)


def unit_columns(columns: Array) -> Array:
    """Centre and scale the columns, so that their dot products are correlations."""
    centred = columns - columns.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=0).clip(np.finfo(centred.dtype).tiny)

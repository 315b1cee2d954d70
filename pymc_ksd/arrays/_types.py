"""Types that the array modules share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Seed = int | np.random.Generator | None
T = TypeVar("T")

LogDensity = Callable[[Array, Array], tuple[Array, Array]]
"""Takes points and the index of the draw that each came from; gives log densities and scores.

The index lets a model hold its discrete variables at that draw's values.
"""


@dataclass(frozen=True)
class Mapped:
    """A function of each row of an array, computed when rows are read, so that no copy is held."""

    function: Callable[[Array], Array]
    source: "Rows"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Array | slice) -> Array:
        return self.function(self.source[rows])


Rows = Array | Mapped


class Track(Protocol):
    """Reports progress through the steps of a piece of work."""

    def __call__(self, steps: Sequence[T], description: str, /) -> Iterable[T]: ...


def silently(steps: Sequence[T], description: str, /) -> Iterable[T]:
    return steps

"""Types that the array modules share."""

from collections.abc import Callable, Iterable, Sequence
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


class Track(Protocol):
    """Reports progress through the steps of a piece of work."""

    def __call__(self, steps: Sequence[T], description: str, /) -> Iterable[T]: ...


def silently(steps: Sequence[T], description: str, /) -> Iterable[T]:
    return steps

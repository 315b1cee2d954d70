"""How the columns of the draws form variables, and which elements each variable reports."""

import math
from dataclasses import dataclass, field

import numpy as np

from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._types import Array


@dataclass(frozen=True)
class Variable:
    """A run of columns, and the linear map from them to the elements that users know."""

    shape: tuple[int, ...]
    signs: Array | float = 1.0
    """−1 for an element that rises as its column falls."""
    extensions: dict[int, Array] = field(default_factory=dict)
    """For each axis where K − 1 columns hold K elements: their sum's share in each element."""
    reverse: bool = False
    """Whether the columns run against the last axis."""

    @property
    def reported_shape(self) -> tuple[int, ...]:
        return tuple(size + (axis in self.extensions) for axis, size in enumerate(self.shape))

    def report(self, columns: Array, squared: bool) -> Array:
        values = columns.reshape(len(columns), *self.shape)
        for axis, shares in self.extensions.items():
            values = np.moveaxis(values, axis + 1, -1)
            total = values.sum(axis=-1, keepdims=True)
            values = np.concatenate([values, np.zeros_like(total)], axis=-1)
            values = (
                values * (1 + 2 * shares) + total * shares**2
                if squared
                else values + total * shares
            )
            values = np.moveaxis(values, -1, axis + 1)
        if self.reverse:
            values = values[..., ::-1]
        values = values * self.signs if np.min(self.signs) < 0 and not squared else values
        return values.reshape(len(columns), math.prod(self.reported_shape))


@dataclass(frozen=True)
class Layout:
    """The variables, in the order of their columns."""

    variables: tuple[Variable, ...]

    @property
    def columns(self) -> list[slice]:
        return _runs([variable.shape for variable in self.variables])

    @property
    def elements(self) -> list[slice]:
        return _runs([variable.reported_shape for variable in self.variables])

    def report(self, rows: Array, squared: bool = False) -> Array:
        """Apply the linear map to each row; if `squared`, the map with its entries squared."""
        pairs = zip(self.variables, self.columns, strict=True)
        parts = [variable.report(rows[:, run], squared) for variable, run in pairs]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def small_columns(self, limit: int) -> tuple[Array, Array]:
        """Return the columns of small variables whose columns are their elements, and those."""
        pairs = [
            (np.r_[columns], np.r_[elements])
            for variable, columns, elements in zip(
                self.variables, self.columns, self.elements, strict=True
            )
            if math.prod(variable.shape) <= limit
            and not variable.extensions
            and not variable.reverse
        ]
        columns, elements = np.hstack([np.empty((2, 0), dtype=int), *pairs])
        return columns, elements

    def sd(self, covariance: Preconditioner) -> Array:
        """Return each reported element's standard deviation under `covariance`."""
        directions = self.report(covariance.basis.T * covariance.scale)
        inside = ((covariance.root.T @ directions) ** 2).sum(axis=0)
        if len(directions) == len(covariance.scale):
            return np.sqrt(inside)
        diagonal = self.report(covariance.scale[None] ** 2, squared=True)[0]
        return np.sqrt(inside + (diagonal - (directions**2).sum(axis=0)).clip(0))


def _runs(shapes: list[tuple[int, ...]]) -> list[slice]:
    ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

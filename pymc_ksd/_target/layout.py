"""How the columns of the draws form variables, and which elements each variable reports."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._types import Array

MAX_SCALES = 200  # a larger variable holds effects, and searching it for a scale would be slow


@dataclass(frozen=True)
class Variable:
    """A run of columns, and the linear map from them to the elements that users know."""

    name: str
    shape: tuple[int, ...]
    signs: Array | float = 1.0  # −1 for an element that rises as its column falls
    extensions: dict[int, Array] = field(default_factory=dict)
    """For each axis where K − 1 columns hold K elements: their sum's share in each element."""
    reverse: bool = False  # whether the columns run against the last axis
    n_categories: int = 0
    """For a discrete variable whose values have no order, how many there are, from 0."""
    circular: bool = False  # whether each column is an angle, whose two ends meet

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

    @functools.cached_property
    def columns(self) -> list[slice]:
        return _runs([variable.shape for variable in self.variables])

    @functools.cached_property
    def elements(self) -> list[slice]:
        return _runs([variable.reported_shape for variable in self.variables])

    @property
    def n_elements(self) -> int:
        return sum(math.prod(variable.reported_shape) for variable in self.variables)

    @functools.cached_property
    def element_of(self) -> Array:
        """For each column, the element that it stands for most."""
        parts = [np.empty(0, dtype=int)]
        for variable, run in zip(self.variables, self.elements, strict=True):
            elements = np.r_[run].reshape(variable.reported_shape)
            elements = elements[..., ::-1] if variable.reverse else elements
            parts.append(elements[tuple(map(slice, variable.shape))].ravel())
        return np.concatenate(parts)

    def by_element(self, by_column: Array) -> Array:
        """Give each column's figure to its element. One that has no column gets NaN."""
        values = np.full(self.n_elements, np.nan)
        values[self.element_of] = by_column
        return values

    def owner(self, column: int) -> Variable:
        return self.variables[sum(run.stop <= column for run in self.columns)]

    def totals(self, values: Array) -> Array:
        """Sum the last axis over each variable's elements; NaN only where all of them are."""
        starts = [run.start for run in self.elements]
        known = np.logical_or.reduceat(~np.isnan(values), starts, axis=-1)
        return np.where(known, np.add.reduceat(np.nan_to_num(values), starts, axis=-1), np.nan)

    def report(self, rows: Array, squared: bool = False) -> Array:
        """Apply the linear map to each row; if `squared`, the map with its entries squared."""
        pairs = zip(self.variables, self.columns, strict=True)
        parts = [variable.report(rows[:, run], squared) for variable, run in pairs]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def possible_scales(self) -> Array:
        """Return the columns that could be a funnel's scale."""
        runs = [
            run
            for variable, run in zip(self.variables, self.columns, strict=True)
            if math.prod(variable.shape) <= MAX_SCALES and not variable.extensions
        ]
        return np.r_[slice(0), *runs]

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

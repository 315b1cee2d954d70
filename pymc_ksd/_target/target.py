"""The Target: what a check may know of the posterior, beyond the draws' own scores."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

# How a density says that it cannot be evaluated at a point, as when a Cholesky factor fails.
EVALUATION_ERRORS = (ArithmeticError, AssertionError, IndexError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Hierarchy:
    """A variable whose prior has a location and a scale that other variables set."""

    columns: slice
    parents: Array  # the columns that the scale depends on
    frame: Callable[[Array, Array], tuple[Array, Array]]
    """From rows of continuous and discrete values to the location and a root of the covariance.

    Their shapes are (row, group, size) and (row, group or 1, size, size).
    """


@dataclass(frozen=True)
class Target:
    """Each optional part allows more checks. Nothing that reads a Target sees PyMC."""

    continuous: Layout
    discrete: Layout = field(default=Layout(()))
    log_density: Callable[[Array, Array], tuple[Array, Array]] | None = None
    """From rows of continuous and of discrete values to log densities and scores, or to NaN."""
    epsilon: float = float(np.finfo(float).eps)
    """The relative precision of `log_density`."""
    prior: Callable[[int, np.random.Generator], Array | float] = lambda count, rng: np.nan
    """Draws rows of continuous values from the prior; NaN where it cannot."""
    terms: Callable[[Array, Array], dict[str, float]] = lambda point, discrete: {}
    """Splits the log density at one point into named terms, for messages."""
    hierarchies: tuple[Hierarchy, ...] = ()  # parents before their children
    parents: Mapping[str, list[str]] = field(default_factory=dict)
    """For each variable, those that its prior depends on."""
    rough: str = ""  # why the scores cannot test the draws, or ""
    much_data: bool = False  # whether `log_density` may gain from BLAS's threads

    @functools.cached_property
    def layout(self) -> Layout:
        """All the variables. Wherever they stand together, the continuous ones come first."""
        return Layout(self.continuous.variables + self.discrete.variables)

    @property
    def has_scores(self) -> bool:
        return bool(self.continuous.variables) and not self.rough

    @property
    def unscored_columns(self) -> Array:
        """The columns of `layout` that only moves can test."""
        first = len(self.continuous.element_of) * self.has_scores
        return np.arange(first, len(self.layout.element_of))

    def small_steps(self, points: Array, sd: Array) -> Array:
        """Return steps for finite differences that rounding does not swamp."""
        return np.clip(
            1000 * self.epsilon * np.abs(points), max(self.epsilon ** (1 / 3), 1e-4) * sd, sd
        )

    def at_values(self, values: Array) -> State:
        """Evaluate at rows that hold the continuous columns, then the discrete ones."""
        points, discrete = np.hsplit(values, [len(self.continuous.element_of)])
        return self.at(points, np.floor(discrete + 0.5).clip(-(2**62), 2**62).astype(np.int64))

    def at(self, points: Array, discrete: Array) -> State:
        assert self.log_density is not None
        return State(points, discrete, *self.log_density(points, discrete))


class Exhausted(Exception):
    """A Meter's limit would be passed."""


@dataclass
class Meter:
    """A log density that counts its evaluations, and stops the work at a limit."""

    log_density: Callable[[Array, Array], tuple[Array, Array]]
    limit: float
    count: int = 0

    @classmethod
    def on(cls, target: Target, limit: float) -> tuple[Target, Meter]:
        assert target.log_density is not None
        meter = cls(target.log_density, limit)
        return replace(target, log_density=meter), meter

    def __call__(self, points: Array, discrete: Array) -> tuple[Array, Array]:
        if self.count + len(points) > self.limit:
            raise Exhausted
        self.count += len(points)
        return self.log_density(points, discrete)

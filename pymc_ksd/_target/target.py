"""The Target: what a check may know of the posterior, beyond the draws' own scores."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

# How a density says that it cannot be evaluated at a point, as when a Cholesky factor fails.
EVALUATION_ERRORS = (ArithmeticError, AssertionError, IndexError, RuntimeError, ValueError)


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
    much_data: bool = False  # whether `log_density` may gain from BLAS's threads

    @property
    def layout(self) -> Layout:
        """All the variables. Wherever they stand together, the continuous ones come first."""
        return Layout(self.continuous.variables + self.discrete.variables)

    def at(self, points: Array, discrete: Array) -> State:
        assert self.log_density is not None
        return State(points, discrete, *self.log_density(points, discrete))

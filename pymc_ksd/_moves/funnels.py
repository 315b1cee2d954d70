"""Find funnels among the draws, and the direction that leads along each.

In a funnel one column, the scale, sets the spread of others. To move the scale far, those others
must stretch with it, as they do in a non-centred model (Papaspiliopoulos, Roberts and Sköld 2007).
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy import special

from pymc_ksd._chains.sample import State, centre_and_spread
from pymc_ksd._runtime.rows import Rows, each_row, taken, unit_columns
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._target.target import Hierarchy, Target
from pymc_ksd._types import Array

MAX_FUNNELS = 4  # each takes a part of the chance of a false alarm
MAX_SCALED = 100  # columns; the fit has three coefficients for each
STEPS = np.geomspace(0.5, 6, 12)  # in the draws' sd, which a missed neck can make far too small
MIN_CORRELATION = 0.25  # of a scale with the log size of a score; a weaker funnel is harmless


@dataclass(frozen=True)
class Flow:
    """A vector field that moves a funnel's scale at unit speed, and takes its elements along."""

    columns: Array
    centre: Array
    scale: Array
    generator: Array
    """The field is this matrix times (y, 1), for y = (x − centre) / scale; its last row is zero."""

    def stein(self, draws: Array, scores: Array) -> Array:
        """Return the score along the field, plus its divergence: the non-centred model's score."""
        velocity = self._lifted(draws) @ self.generator[:-1].T * self.scale
        return (velocity * scores[:, self.columns]).sum(axis=1) + self.generator.trace()

    def follow(self, points: Array, time: float) -> tuple[Array, float]:
        """Return the points after this time, and the log of the Jacobian."""
        moved, matrix = points.copy(), scipy.linalg.expm(time * self.generator)
        moved[:, self.columns] = self._lifted(points) @ matrix[:-1].T * self.scale + self.centre
        return moved, time * self.generator.trace()

    def _lifted(self, points: Array) -> Array:
        y = (points[:, self.columns] - self.centre) / self.scale
        return np.column_stack([y, np.ones(len(y))])


@dataclass(frozen=True)
class Funnel:
    """A scale's column, and the columns that it scales."""

    column: int
    side: float  # +1 if the neck is at the column's low end, and −1 if at its high end
    scaled: Array

    def flow(self, draws: Array, scores: Array, fitted: slice = slice(None)) -> Flow:
        """Fit the field, away from the neck, along which the score in the neck varies least."""
        columns = np.append(self.scaled, self.column)
        centre, scale = centre_and_spread(draws[:, columns])
        u = self.side * draws[:, self.column]
        low, shoulder, median = np.quantile(u, [0.16, 0.3, 0.5])
        in_neck = special.expit(2 * (shoulder - u[fitted]) / ((median - low) or 1.0))[:, None]
        y = (draws[fitted][:, self.scaled] - centre[:-1]) / scale[:-1]
        s = scores[fitted][:, self.scaled] * scale[:-1]

        # The scaled elements can slide together along the neck, at little cost in density.
        slide = np.linalg.eigh((s * in_neck).T @ (s * in_neck))[1][:, 0]
        design = np.hstack([s, s * y + 1, (s @ slide)[:, None] * y + slide, np.ones_like(in_neck)])
        response = -self.side * scores[fitted, self.column] * in_neck[:, 0]
        fit = np.linalg.lstsq(design * in_neck, response, rcond=1e-10)[0]
        shift, stretch, shear = np.split(fit[:-1], 3)
        generator = np.zeros((len(columns) + 1,) * 2)
        generator[:-2, :-2] = np.diag(stretch) + np.outer(slide, shear)
        generator[:-1, -1] = [*shift, self.side / scale[-1]]
        return Flow(columns, centre, scale, generator)


@dataclass(frozen=True)
class Slide:
    """Proposes a step in a funnel's scale, and stretches what it scales to match."""

    column: int
    reach: float
    hierarchies: tuple[Hierarchy, ...]  # those that the scale governs, if the model names any
    flow: Flow | None  # otherwise

    @classmethod
    def fit(cls, funnel: Funnel, state: State, target: Target) -> Slide | None:
        """Return None if the points are too few to fit a field."""
        column, reach = funnel.column, state.points[:, funnel.column].std()
        if governed := tuple(h for h in target.hierarchies if column in h.parents):
            return cls(column, reach, governed, None)
        if len(funnel.scaled) > min(MAX_SCALED, len(state.points) // 8):
            return None
        return cls(column, reach, (), funnel.flow(state.points, state.scores))

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        points, jacobian = state.points.copy(), np.zeros(len(state.logp))
        steps = self.reach * rng.choice(np.r_[STEPS, -STEPS], len(points))
        if self.flow:
            for step in np.unique(steps):  # few, since each takes a matrix exponential
                rows = steps == step
                points[rows], jacobian[rows] = self.flow.follow(points[rows], step)
        else:
            points[:, self.column] += steps
        for hierarchy in self.hierarchies:
            both = np.vstack([state.points, points]), np.vstack([state.discrete] * 2)
            (old_mean, mean), (old_root, root) = (np.split(v, 2) for v in hierarchy.frame(*both))
            effects = points[:, hierarchy.columns].reshape(mean.shape) - old_mean
            stretch = root @ np.linalg.inv(old_root)
            effects = mean + (stretch @ effects[..., None])[..., 0]
            points[:, hierarchy.columns] = effects.reshape(len(points), -1)
            jacobian += np.linalg.slogdet(stretch)[1].mean(axis=1) * mean.shape[1]
        return np.hstack([points, state.discrete]), jacobian


def find_funnels(draws: Rows, scores: Rows, candidates: Array) -> list[Funnel]:
    """Find columns that govern the size of other columns' scores."""
    rows = slice(None, None, max(len(draws) // 1000, 1))
    scales = unit_columns(each_row(lambda part: part[:, candidates], taken(draws, rows)))

    def with_sizes(columns: slice) -> Array:
        some = scores[rows, columns]
        centre, spread = centre_and_spread(some)
        return -scales.T @ unit_columns(np.log(np.abs(some - centre) / spread + 0.05))

    correlation = np.hstack(list(in_pieces(with_sizes, scores.shape[1], len(scales))))
    correlation[np.arange(len(candidates)), candidates] = 0
    threshold = max(MIN_CORRELATION, 5 / np.sqrt(len(scales)))
    strength = (correlation * (np.abs(correlation) > threshold)).sum(axis=1)
    funnels: list[Funnel] = []
    for row in np.argsort(-np.abs(strength))[:MAX_FUNNELS]:
        side = np.sign(strength[row])
        scaled = np.flatnonzero(side * correlation[row] > threshold / 3)
        # An element within a stronger funnel has no neck of its own.
        if side and not any(candidates[row] in stronger.scaled for stronger in funnels):
            funnels.append(Funnel(int(candidates[row]), side, scaled))
    return funnels

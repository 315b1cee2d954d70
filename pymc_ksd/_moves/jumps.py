"""Jumps between known modes and across the cut in a circle, which no local move makes."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

NEAR_CUT = 2.0  # an angle's column at about an eighth of a turn from its cut


@dataclass(frozen=True)
class Jump:
    """Proposes the point that lies in another mode's Gaussian as this one lies in its own."""

    centres: Array
    roots: Array
    """Triangular, so that the columns in which two modes agree stay as they are."""
    inverses: Array

    @classmethod
    def among(cls, centres: Array, covariances: Array) -> Jump:
        roots = np.linalg.cholesky(covariances)
        return cls(centres, roots, np.linalg.inv(roots))

    def nearest(self, points: Array) -> Array:
        return (self._standardised(points) ** 2).sum(axis=2).argmin(axis=0)

    def placed(self, z: Array, modes: Array) -> Array:
        """Take each standard normal row to its mode's Gaussian."""
        return self.centres[modes] + (z @ self.roots.swapaxes(1, 2))[modes, np.arange(len(z))]

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        rows, here = np.arange(len(state.logp)), self.nearest(state.points)
        there = (here + rng.integers(1, len(self.centres), len(rows))) % len(self.centres)
        z = self._standardised(state.points)[here, rows]
        points = self.placed(z, there)
        volumes = np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        # The way back is open only from the mode that was aimed at.
        jacobian = np.where(self.nearest(points) == there, volumes[there] - volumes[here], -np.inf)
        return np.hstack([points, state.discrete]), jacobian

    def _standardised(self, points: Array) -> Array:
        return (points - self.centres[:, None]) @ self.inverses.swapaxes(1, 2)


@dataclass(frozen=True)
class Crossing:
    """Proposes an angle's mirror image in the cut, which on the circle may be a short step."""

    column: int

    @classmethod
    def near(cls, points: Array, layout: Layout) -> list[Crossing]:
        runs = (run for v, run in zip(layout.variables, layout.columns, strict=True) if v.circular)
        return [cls(c) for c in np.r_[slice(0), *runs] if np.abs(points[:, c]).max() > NEAR_CUT]

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        values = state.values
        values[:, self.column] *= -1
        return values, 0.0

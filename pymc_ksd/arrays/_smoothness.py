"""Look near the draws for places where the log density breaks Stein's identity.

The identity is an integration by parts. It needs a density that has no jumps or walls, and a score
that is its gradient. Both show as a gap between the change in the log density along a segment and
the integral of the score.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pymc_ksd.arrays._types import Array, LogDensity

STRIDE = 0.5  # times the difference between two draws
HALVINGS = 36
SMALLEST_JUMP = 2e-3
SEGMENTS_AT_ONCE = 128


@dataclass(frozen=True)
class Flaw:
    """Two close points between which the log density misbehaves."""

    kind: Literal["wall", "jump"]
    start: Array
    end: Array
    origin: int


@dataclass(frozen=True)
class _Ends:
    """One end of each segment."""

    points: Array
    logp: Array
    scores: Array

    def __getitem__(self, chosen: Array) -> "_Ends":
        return _Ends(self.points[chosen], self.logp[chosen], self.scores[chosen])

    def where(self, keep: Array, other: "_Ends") -> "_Ends":
        return _Ends(
            np.where(keep[:, None], self.points, other.points),
            np.where(keep, self.logp, other.logp),
            np.where(keep[:, None], self.scores, other.scores),
        )

    def gap(self, end: "_Ends") -> Array:
        """Return the trapezoid rule's error; infinite where the density has ended."""
        integral = ((self.scores + end.scores) * (end.points - self.points)).sum(axis=1) / 2
        return np.nan_to_num(np.abs(end.logp - self.logp - integral), nan=np.inf, posinf=np.inf)


@dataclass(frozen=True)
class Probe:
    """Searches short segments that start at the draws, which have shape (draw, column)."""

    draws: Array
    logp: Array
    scores: Array
    log_density: LogDensity
    epsilon: float
    """The relative precision of the model's arithmetic."""

    def find_break(self, n_segments: int, rng: np.random.Generator) -> Flaw | None:
        """Look for a jump or a wall. The more mass lies against one, the likelier it is found."""
        with np.errstate(all="ignore"):
            for _ in range(0, n_segments, SEGMENTS_AT_ONCE):
                if flaw := self._bisect(*self._segments(SEGMENTS_AT_ONCE, rng)):
                    return flaw
        return None

    def has_wrong_gradient(self, columns: slice, rng: np.random.Generator) -> bool:
        """Hold these columns' scores against finite differences, at several step sizes."""
        origins, start, strides = self._segments(7, rng)
        steps = np.zeros_like(strides)
        steps[:, columns] = strides[:, columns]
        with np.errstate(all="ignore"):
            for size in (1e-3, 1e-2, 1e-1, 1e-5, 1e-7):
                end = self._at(start.points + size * steps, origins)
                change = np.abs(end.logp - start.logp)
                allowed = 0.01 * change + 4 * self.epsilon * np.abs(start.logp) * (size > 1e-4)
                if not np.median(start.gap(end) - allowed) > 0:
                    return False
        return True

    def _segments(self, count: int, rng: np.random.Generator) -> tuple[Array, _Ends, Array]:
        origins, here, there = rng.integers(len(self.draws), size=(3, count))
        start = _Ends(self.draws, self.logp, self.scores)[origins]
        return origins, start, STRIDE * (self.draws[here] - self.draws[there])

    def _at(self, points: Array, origins: Array) -> _Ends:
        return _Ends(points, *self.log_density(points, origins))

    def _bisect(self, origins: Array, start: _Ends, strides: Array) -> Flaw | None:
        """Follow the worse half of each segment. A smooth one's gap shrinks; a jump's does not."""
        end = self._at(start.points + strides, origins)
        # Far below the best draws, a break is an overflow that the posterior never meets.
        floor = self.logp.max() - 2 * self.draws.shape[1] - 20
        tolerance = SMALLEST_JUMP + 100 * self.epsilon * abs(floor)
        for halving in range(HALVINGS):
            open_ = start.gap(end) > tolerance * (10 if halving == 0 else 1)
            if halving == HALVINGS // 2:
                # A density that falls to zero without a jump still moves from here on.
                earlier = start.logp
            elif halving > HALVINGS // 2:
                open_ &= np.abs(start.logp - earlier) < 1
            if not open_.any():
                return None
            if halving >= HALVINGS // 2:
                earlier = earlier[open_]
            origins, start, end = origins[open_], start[open_], end[open_]
            middle = self._at((start.points + end.points) / 2, origins)
            nearer = start.gap(middle) >= middle.gap(end)
            start, end = start.where(nearer, middle), middle.where(nearer, end)

        # An endless score beside a finite density is a cusp or an overflow, and not a break.
        broken = (np.abs(end.logp - start.logp) > tolerance) | np.isnan(end.logp)
        for found in np.flatnonzero(broken & (np.fmax(start.logp, end.logp) > floor)):
            kind: Literal["wall", "jump"] = "jump" if np.isfinite(end.logp[found]) else "wall"
            return Flaw(kind, start.points[found], end.points[found], int(origins[found]))
        return None

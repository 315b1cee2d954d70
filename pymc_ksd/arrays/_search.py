"""Search from dispersed starts for modes that the draws missed, and weigh them."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd.arrays._modes import Home
from pymc_ksd.arrays._types import Array, LogDensity

MAX_COLUMNS = 30
STEPS_PER_CLIMB = 80
IMPORTANCE_DRAWS = 48
MIN_SHARE = 0.02
MIN_BUDGET = 400  # enough to climb to one peak, weigh it and climb from the draws


@dataclass(frozen=True)
class Peak:
    """A local maximum, with a Gaussian fitted by its curvature."""

    point: Array
    precision: Array
    log_mass: float

    def holds(self, points: Array) -> Array:
        offsets = points - self.point
        radius = ((offsets @ self.precision) * offsets).sum(axis=1)
        return radius < scipy.special.chdtri(len(self.point), 0.05)


class Search:
    """Climbs the log density within a budget of gradients."""

    def __init__(
        self, homes: list[Home], best_draw: Array, log_density: LogDensity, budget: int
    ) -> None:
        self._homes, self._best_draw = [home.ellipsoid for home in homes], best_draw
        self._log_reached = np.logaddexp.reduce([home.log_mass for home in homes])
        self._log_density, self._budget = log_density, budget

    def peaks(self, starts: Array, rng: np.random.Generator) -> list[Peak]:
        """Return the peaks away from the draws that hold a share of the mass worth reporting."""
        found: list[Peak] = []

        def known(point: Array) -> bool:
            return bool(self._at_home(point[None])[0] or any(p.holds(point[None]) for p in found))

        reserve = starts.shape[1] + 1 + IMPORTANCE_DRAWS + 3 * STEPS_PER_CLIMB
        with np.errstate(all="ignore"):
            for start in starts:
                if self._budget < reserve:
                    break
                top = self._climb(start, STEPS_PER_CLIMB, known)
                if not known(top) and (peak := self._weigh(top, rng)):
                    found.append(peak)
            found = [p for p in found if p.log_mass - self._log_reached > np.log(MIN_SHARE)]
            if not found:
                return []
            # Draws that lie on a peak's slope have not missed a mode. They are just misplaced.
            own = self._climb(
                self._best_draw, self._budget, lambda x: any(p.holds(x[None]) for p in found)
            )
        return [peak for peak in found if not peak.holds(own[None])[0]]

    def _evaluate(self, points: Array) -> tuple[Array, Array]:
        self._budget -= len(points)
        return self._log_density(points, np.zeros(len(points), dtype=np.intp))

    def _at_home(self, points: Array) -> Array:
        core = scipy.special.chdtri(points.shape[1], 0.05)
        return np.any([home.squared_radius(points) < core for home in self._homes], axis=0)

    def _climb(self, start: Array, left: int, known: Callable[[Array], bool]) -> Array:
        """Return the highest point of a climb that ends after `left` steps or at a known place."""
        root = self._homes[0].covariance.colour(np.eye(len(start)))
        best = (np.inf, start)

        def objective(z: Array) -> tuple[float, Array]:
            nonlocal best, left
            if not left:
                raise StopIteration
            left -= 1
            point = start + z @ root
            logp, scores = self._evaluate(point[None])
            if not (np.isfinite(logp[0]) and np.isfinite(scores).all()):
                return abs(best[0]) * 2 + 1e3, np.zeros_like(z)
            if -logp[0] < best[0]:
                best = (-logp[0], point)
                if known(point):
                    raise StopIteration
            return -logp[0], -root @ scores[0]

        with contextlib.suppress(StopIteration):
            options = {"gtol": 1e-3, "ftol": 1e-12}
            scipy.optimize.minimize(
                objective, 0 * start, jac=True, method="L-BFGS-B", options=options
            )
        return best[1]

    def _weigh(self, top: Array, rng: np.random.Generator) -> Peak | None:
        """Importance sampling errs low, so the spike in a funnel's neck is not overrated."""
        steps = 1e-4 * self._homes[0].covariance.sd
        logp, scores = self._evaluate(np.vstack([top, top + np.diag(steps)]))
        hessian = (scores[0] - scores[1:]) / steps[:, None]
        precision = (hessian + hessian.T) / 2
        try:
            root = np.linalg.cholesky(precision)
        except np.linalg.LinAlgError:
            return None
        newton = np.linalg.solve(root, scores[0])
        if not newton @ newton < 1:  # the climb ran out of steps before the top
            return None
        top = top + np.linalg.solve(root.T, newton)
        log_volume = len(top) * np.log(2 * np.pi) / 2 - np.log(np.diag(root)).sum()
        if logp[0] + log_volume - self._log_reached < np.log(MIN_SHARE) - 3:
            return Peak(top, precision, -np.inf)

        z = rng.standard_normal((IMPORTANCE_DRAWS, len(top)))
        points = top + np.linalg.solve(root.T, z.T).T
        log_weights = self._evaluate(points)[0] + (z**2).sum(axis=1) / 2 + log_volume
        log_weights[np.isnan(log_weights) | self._at_home(points)] = -np.inf
        log_weights = np.minimum(log_weights, np.sort(log_weights)[-2])  # no one point decides
        return Peak(top, precision, np.logaddexp.reduce(log_weights) - np.log(len(points)))

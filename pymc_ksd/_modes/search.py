"""Climb by L-BFGS from dispersed starts to modes that the draws missed, and weigh them."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd._chains.sample import Sample
from pymc_ksd._modes.clusters import Cluster
from pymc_ksd._runtime.rows import Mapped
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

N_STARTS = 128  # these find a basin that holds 3% of the prior, 98 times in 100
GRADIENTS_PER_START = 10  # most climbs reach the draws in about this many
STEPS_PER_CLIMB = 80  # so that one slow climb cannot use up the budget
IMPORTANCE_DRAWS = 48  # enough to weigh a nearly Gaussian peak to within a factor of two
MIN_SHARE = 0.02  # of the mass that the draws reached; they can miss a smaller mode by chance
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
        self, sample: Sample, target: Target, clusters: list[Cluster], budget: int | None
    ) -> None:
        self._sample, self._target = sample, target
        self._homes = [cluster.ellipsoid for cluster in clusters]
        self._log_reached = np.logaddexp.reduce([cluster.log_mass for cluster in clusters])
        # By default the search stops early on an easy model; a budget that was asked for is spent.
        self._n_starts = N_STARTS if budget is None else budget // GRADIENTS_PER_START + 1
        self._budget = sample.n_draws if budget is None else budget

    @np.errstate(all="ignore")
    def peaks(self, rng: np.random.Generator) -> list[Peak]:
        """Return the peaks away from the draws that hold a share of the mass worth reporting."""
        found: list[Peak] = []

        def known(point: Array) -> bool:
            return bool(self._at_home(point[None])[0] or any(p.holds(point[None]) for p in found))

        reserve = self._sample.draws.shape[1] + 1 + IMPORTANCE_DRAWS + 3 * STEPS_PER_CLIMB
        for start in self._starts(rng):
            if self._budget < reserve:
                break
            top = self._climb(start, STEPS_PER_CLIMB, known)
            if not known(top) and (peak := self._weigh(top, rng)):
                found.append(peak)
        found = [p for p in found if p.log_mass - self._log_reached > np.log(MIN_SHARE)]
        if not found:
            return []
        # Draws that lie on a peak's slope have not missed a mode. They are just misplaced.
        best = self._sample.draws[self._sample.logp.argmax()]
        own = self._climb(best, self._budget, lambda x: any(p.holds(x[None]) for p in found))
        return [peak for peak in found if not peak.holds(own[None])[0]]

    def _starts(self, rng: np.random.Generator) -> Array:
        """Draw from the prior where that works, and otherwise 3 to 100 sd around the draws."""
        sample = self._sample
        mean = sample.mean(sample.draws)
        sd = np.sqrt(sample.mean(Mapped(lambda rows: (rows - mean) ** 2, sample.draws)))
        reach = 10 ** rng.uniform(0.5, 2, (self._n_starts, 1)) * sd
        scattered = mean + reach * rng.standard_normal(reach.shape)
        prior = self._target.prior(self._n_starts, rng)
        return np.where(np.isfinite(prior), prior, scattered)

    def _evaluate(self, points: Array) -> tuple[Array, Array]:
        self._budget -= len(points)
        state = self._target.at(points, np.empty((len(points), 0), dtype=np.int64))
        return state.logp, state.scores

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
        """Fit a Gaussian at a summit, and weigh it by importance sampling; None if it is no summit.

        That tends to give too little mass, so a funnel's tall, thin neck is not taken for a mode.
        """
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

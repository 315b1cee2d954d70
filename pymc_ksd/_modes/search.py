"""Climb from dispersed starts to modes that the draws missed, and weigh them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._modes.clusters import Cluster
from pymc_ksd._modes.valleys import dips, least_difference
from pymc_ksd._moves.climb import climb
from pymc_ksd._runtime.rows import Mapped, each_row
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

N_STARTS = 128  # these find a basin that holds 3% of the prior, 98 times in 100
FEW_STARTS, MANY_COLUMNS = 12, 30  # with more columns a climb takes all its steps, so fewer start
GRADIENTS_PER_START = 10  # most climbs reach the draws in about this many
STEPS_PER_CLIMB = 80  # so that one slow climb cannot use up the budget
IMPORTANCE_DRAWS = 48  # enough to weigh a nearly Gaussian peak to within a factor of two
MIN_SHARE = 0.02  # of the mass that the draws reached; they can miss a smaller mode by chance


def least_budget(n_columns: int) -> int:
    """Enough for a few climbs, and to weigh one peak and the draws' own."""
    return 400 + 2 * n_columns


@dataclass(frozen=True)
class Peak:
    """A local maximum, with a Gaussian fitted by its curvature."""

    point: Array
    root: Array  # of the precision
    log_mass: float

    def squared_radius(self, points: Array) -> Array:
        return (((points - self.point) @ self.root) ** 2).sum(axis=1)


class Search:
    """Climbs the log density within a budget of gradients. A `thorough` search spends it all."""

    def __init__(
        self, sample: Sample, target: Target, clusters: list[Cluster], budget: int, thorough: bool
    ) -> None:
        self._sample, self._target, self.clusters, self._budget = sample, target, clusters, budget
        self._homes, n_columns = [cluster.ellipsoid for cluster in clusters], sample.draws.shape[1]
        self._n_starts = N_STARTS if n_columns <= MANY_COLUMNS else FEW_STARTS
        if thorough:
            self._n_starts = budget // GRADIENTS_PER_START + 1
        self._core = scipy.special.chdtri(n_columns, 0.05)
        # With many columns, the core is so wide that it could hold a second peak.
        self._near = scipy.special.chdtri(min(n_columns, MANY_COLUMNS), 0.05)
        self._own: Peak | None = None

    @property
    def log_reached(self) -> float:
        """The mass of the draws' modes. Narrow draws understate it, and their own peak does not."""
        by_draws = np.logaddexp.reduce([cluster.log_mass for cluster in self.clusters])
        return max(by_draws, self._own.log_mass if self._own else -np.inf)

    @np.errstate(all="ignore")
    def peaks(self, rng: np.random.Generator) -> list[Peak]:
        """Return the peaks away from the draws that hold a share of the mass worth reporting."""
        found: list[Peak] = []

        def on_a_peak(points: Array) -> Array:
            near = [peak.squared_radius(points) < self._near for peak in found]
            return np.any([np.zeros(len(points), dtype=bool), *near], axis=0)

        def known(points: Array) -> Array:
            return (self._from_home(points) < self._near) | on_a_peak(points)

        def done(points: Array) -> Array:
            return known(points) | (self._budget - len(points) < reserve - STEPS_PER_CLIMB)

        reserve = 2 * (self._sample.draws.shape[1] + 1 + IMPORTANCE_DRAWS + STEPS_PER_CLIMB) + 50
        starts, cost = self._starts(rng), STEPS_PER_CLIMB / 2
        while len(starts) and self._budget >= reserve:
            # As many climb together as the budget is likely to see to the top.
            before, count = self._budget, int(np.clip((self._budget - reserve) / cost / 2, 1, 64))
            tops, starts = self._climb(starts[:count], STEPS_PER_CLIMB, done), starts[count:]
            cost = (before - self._budget) / len(tops.logp)
            for top in tops.points[np.argsort(-tops.logp)]:
                if (
                    known(top[None])[0]
                    or self._budget < reserve / 2
                    or not self._across_a_valley(top)
                ):
                    continue
                if peak := self._weigh(top, rng):
                    found.append(peak)
        if not any(map(self._matters, found)):
            return []
        # Draws that lie on a peak's slope have not missed a mode. They are just misplaced.
        # The climb starts at a typical draw, since a few may have strayed into the other mode.
        draws, home = self._sample.draws, self._homes[0]
        typical = draws[each_row(home.squared_radius, draws).argmin()]
        steps = max(self._budget - reserve // 2, 0) + STEPS_PER_CLIMB
        (own,) = self._climb(typical[None], steps, on_a_peak).points
        self._own = self._weigh(own, rng, away=False)
        others = [peak for peak in found if peak.squared_radius(own[None]) >= self._near]
        self._leave_out(others)
        return [peak for peak in others if self._matters(peak)]

    def _leave_out(self, peaks: list[Peak]) -> None:
        """Take the strays at these peaks from the clusters, whose masses they would inflate."""
        for peak in peaks:
            held = each_row(functools.partial(self.holds, peak), self._sample.draws)
            self.clusters = [
                Cluster(self._sample, cluster.rows[~held[cluster.rows]], None)
                if 0 < held[cluster.rows].mean() < 0.5
                else cluster
                for cluster in self.clusters
            ]

    def holds(self, peak: Peak, points: Array) -> Array:
        return peak.squared_radius(points) < np.minimum(self._core, self._from_home(points))

    @np.errstate(all="ignore")
    def equally_high(self, first: Array, second: Array) -> bool:
        """Whether the summits above two points are, as any symmetry of the density makes them."""
        heights = self._climb(np.array([first, second]), 3 * STEPS_PER_CLIMB, lambda x: False).logp
        return abs(heights[0] - heights[1]) < least_difference(heights[0], self._target.epsilon)

    def _matters(self, peak: Peak) -> bool:
        return peak.log_mass - self.log_reached > np.log(MIN_SHARE)

    def _starts(self, rng: np.random.Generator) -> Array:
        """Draw from the prior where that works, and otherwise 3 to 100 sd around the draws."""
        sample = self._sample
        mean = sample.mean(sample.draws)
        sd = np.sqrt(sample.mean(Mapped(lambda rows: (rows - mean) ** 2, sample.draws)))
        sd = np.maximum(sd, self._homes[0].covariance.sd)  # the draws may be far too narrow
        reach = 10 ** rng.uniform(0.5, 2, (self._n_starts, 1)) * sd
        scattered = mean + reach * rng.standard_normal(reach.shape)
        prior = self._target.prior(self._n_starts, rng)
        return np.where(np.isfinite(prior), prior, scattered)

    def _at(self, points: Array) -> State:
        self._budget -= len(points)
        return self._target.at_values(points)

    def _from_home(self, points: Array) -> Array:
        return np.min([home.squared_radius(points) for home in self._homes], axis=0)

    def _across_a_valley(self, top: Array) -> bool:
        """Whether the density dips on the way to the draws. Asking is cheaper than weighing."""
        home = min(self._homes, key=lambda home: home.squared_radius(top[None])[0]).centre
        return dips(self._at, home, top, self._target.epsilon)

    def _climb(self, starts: Array, steps: int, done: Callable[[Array], Array | bool]) -> State:
        return climb(self._at, starts, self._homes[0].covariance, steps, done)

    def _weigh(self, top: Array, rng: np.random.Generator, away: bool = True) -> Peak | None:
        """Fit a Gaussian at a summit, and weigh it by importance sampling; None if it is no summit.

        That tends to give too little mass, so a funnel's tall, thin neck is not taken for a mode.
        A peak that is `away` from the draws gets none of the mass that is nearer to them.
        """
        steps = self._target.small_steps(top, self._homes[0].covariance.sd)
        around = self._at(np.vstack([top, top + np.diag(steps)]))
        hessian = (around.scores[0] - around.scores[1:]) / steps[:, None]
        try:
            root = scipy.linalg.cholesky((hessian + hessian.T) / 2, lower=True)
        except ValueError:  # it is not positive definite, or not finite
            return None
        newton = scipy.linalg.solve_triangular(root, around.scores[0], lower=True)
        if not newton @ newton < 1:  # the climb ran out of steps before the top
            return None
        top = top + scipy.linalg.solve_triangular(root.T, newton)
        log_volume = len(top) * np.log(2 * np.pi) / 2 - np.log(np.diag(root)).sum()
        if around.logp[0] + log_volume - self.log_reached < np.log(MIN_SHARE) - 3:
            return Peak(top, root, -np.inf)

        z = rng.standard_normal((IMPORTANCE_DRAWS, len(top)))
        points, radius = top + scipy.linalg.solve_triangular(root.T, z.T).T, (z**2).sum(axis=1)
        log_weights = self._at(points).logp + radius / 2 + log_volume
        at_home = away & (self._from_home(points) < np.minimum(self._core, radius + self._near))
        log_weights[np.isnan(log_weights) | at_home] = -np.inf
        log_weights = np.minimum(log_weights, np.sort(log_weights)[-2])  # no one point decides
        return Peak(top, root, np.logaddexp.reduce(log_weights) - np.log(len(points)))

"""Short Hamiltonian walks that carry copies of the draws towards the target."""

import numpy as np

from pymc_ksd.arrays._funnels import Flow, find_funnels
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._types import Array, LogDensity

N_WALKERS = 64
SNAPSHOTS = 16
MAX_LEAPS = 32
ACCEPTANCE = 0.85
DIVERGENCE = 1000.0


class Walkers:
    """Independent Hamiltonian Monte Carlo chains that share a step size and a preconditioner.

    Those cannot follow a funnel into its neck, so if one of the columns `scales` governs a funnel,
    they also move along it.
    """

    def __init__(
        self,
        sample: Sample,
        covariance: Preconditioner,
        scales: Array,
        log_density: LogDensity,
        rng: np.random.Generator,
    ) -> None:
        chosen = rng.choice(len(sample.draws), N_WALKERS, p=sample.weights)
        self.covariance = covariance
        self.gradients = 0
        self.climbing = False
        self._log_density, self._rng = log_density, rng
        self._origins, self._points = sample.index[chosen], sample.draws[chosen]
        self._logp, self._scores = log_density(self._points, self._origins)
        self._scales = scales
        self._flows: list[Flow] = []
        self._step = sample.draws.shape[1] ** -0.25
        self._duration = np.pi / 2  # takes a standard Gaussian to an independent point

    def advance(self, iterations: int) -> tuple[Array, Array]:
        """Walk on and adapt. Return points and scores, of shape (step, walker, column)."""
        before = np.median(self._logp)
        snapshots, heights, accepted = [], np.zeros(N_WALKERS), np.zeros(N_WALKERS)
        for iteration in range(iterations):
            chance = self._transition()
            self._step *= np.exp((chance.mean() - ACCEPTANCE) * min(16 / iterations, 3))
            for flow in self._flows:
                self._slide(flow)
            heights, accepted = heights + self._logp, accepted + chance
            if (iteration + 1) % max(iterations // SNAPSHOTS, 1) == 0:
                snapshots.append((self._points, self._scores))
        points, scores = np.swapaxes(snapshots, 0, 1)
        kept = self._replace_stragglers(heights / iterations, accepted)
        self.climbing = bool(np.median(self._logp) - before > 1 + self._logp.std() / 2)
        points, scores = points[:, kept], scores[:, kept]

        late_points, late_scores = (np.vstack(list(v[len(v) // 2 :])) for v in (points, scores))
        self.covariance = Preconditioner.fit(late_points, late_scores)
        funnels = find_funnels(late_points, late_scores, self._scales, len(late_points) // 8)
        self._flows = [funnel.flow(late_points, late_scores) for funnel in funnels]
        widest = late_points.std(axis=0) / self.covariance.sd
        self._duration = np.pi / 2 * max(widest.max(), 1.0)
        return points, scores

    def _replace_stragglers(self, heights: Array, accepted: Array) -> Array:
        """Restart from the others any walker that is stranded far below them. Return the others."""
        low, middle, high = np.quantile(heights, [0.25, 0.5, 0.75])
        lost = (heights < low - 3 * (high - low) - 5) | ((accepted < 0.1) & (heights < middle))
        kept = np.flatnonzero(~lost)
        source = np.where(lost, self._rng.choice(kept, N_WALKERS), np.arange(N_WALKERS))
        self._points, self._scores = self._points[source], self._scores[source]
        self._logp, self._origins = self._logp[source], self._origins[source]
        return kept

    def _transition(self) -> Array:
        rng, covariance = self._rng, self.covariance
        leaps = int(np.clip(rng.uniform(0.7, 1.7) * self._duration / self._step, 1, MAX_LEAPS))
        # Some small steps let a walker into a funnel's neck, and out again.
        step = self._step * np.exp(0.4 - rng.exponential(0.5, (N_WALKERS, 1)))
        momentum = rng.standard_normal(self._points.shape)
        energy = (momentum**2).sum(axis=1) / 2 - self._logp
        points, logp, scores = self._points.copy(), self._logp.copy(), self._scores.copy()
        live = np.ones(N_WALKERS, dtype=bool)
        with np.errstate(all="ignore"):
            force = covariance.whiten_scores(scores)
            for _ in range(leaps):
                momentum += step / 2 * force
                points += step * covariance.colour(momentum)
                logp[live], scores[live] = self._log_density(points[live], self._origins[live])
                self.gradients += int(live.sum())
                force = covariance.whiten_scores(scores)
                momentum += step / 2 * force
                error = (momentum**2).sum(axis=1) / 2 - logp - energy
                live &= np.isfinite(error) & (error < DIVERGENCE)
                if not live.any():
                    break
            chance = np.where(live, np.exp(np.minimum(-error, 0)), 0)
        self._accept(chance, points, logp, scores)
        return chance

    def _slide(self, flow: Flow) -> None:
        """Make a Metropolis move along the funnel, each walker inwards or outwards."""
        time = 1.5 * flow.scale[-1] * self._rng.exponential()
        inwards = self._rng.uniform(size=N_WALKERS) < 0.5
        with np.errstate(all="ignore"):
            (out, jacobian), (into, _) = (flow.follow(self._points, t) for t in (time, -time))
            points = np.where(inwards[:, None], into, out)
            logp, scores = self._log_density(points, self._origins)
            gain = logp - self._logp + np.where(inwards, -jacobian, jacobian)
            sound = np.isfinite(gain) & np.isfinite(scores).all(axis=1)
            self._accept(np.where(sound, np.exp(gain), 0), points, logp, scores)
        self.gradients += N_WALKERS

    def _accept(self, chance: Array, points: Array, logp: Array, scores: Array) -> None:
        accept = self._rng.uniform(size=N_WALKERS) < chance
        self._points = np.where(accept[:, None], points, self._points)
        self._scores = np.where(accept[:, None], scores, self._scores)
        self._logp = np.where(accept, logp, self._logp)

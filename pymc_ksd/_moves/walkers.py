"""Short Hamiltonian walks (Neal 2011) that carry copies of the draws towards the target."""

import numpy as np

from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._moves.funnels import Flow, find_funnels
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

N_WALKERS = 64  # their spread gives standard errors, to within a tenth
SNAPSHOTS = 16  # kept from each round; more would be nearly copies
MAX_LEAPS = 32  # bounds the cost of an iteration where the step must be small
ACCEPTANCE = 0.85  # a little above NUTS's usual 0.8, since all walkers share one step
DIVERGENCE = 1000.0  # an error in energy, as in Stan and PyMC


class Walkers:
    """Independent Hamiltonian Monte Carlo chains that share a step size and a preconditioner.

    Those cannot follow a funnel into its neck, so the walkers also move along any that they find.
    """

    def __init__(
        self, sample: Sample, target: Target, covariance: Preconditioner, rng: np.random.Generator
    ) -> None:
        self.covariance = covariance
        self.gradients = 0
        self.climbing = False
        self._target, self._rng = target, rng
        self._state = sample[rng.choice(len(sample.draws), N_WALKERS, p=sample.weights)]
        self._flows: list[Flow] = []
        self._step = sample.draws.shape[1] ** -0.25
        self._duration = np.pi / 2  # takes a standard Gaussian to an independent point

    @np.errstate(all="ignore")
    def advance(self, iterations: int) -> tuple[Array, Array]:
        """Walk on and adapt. Return points and scores, of shape (step, walker, column)."""
        before = np.median(self._state.logp)
        snapshots, heights, accepted = [], np.zeros(N_WALKERS), np.zeros(N_WALKERS)
        for iteration in range(iterations):
            chance = self._transition()
            self._step *= np.exp((chance.mean() - ACCEPTANCE) * min(16 / iterations, 3))
            for flow in self._flows:
                self._slide(flow)
            heights, accepted = heights + self._state.logp, accepted + chance
            if (iteration + 1) % max(iterations // SNAPSHOTS, 1) == 0:
                snapshots.append((self._state.points, self._state.scores))
        points, scores = np.swapaxes(snapshots, 0, 1)
        kept = self._replace_stragglers(heights / iterations, accepted)
        self.climbing = bool(np.median(self._state.logp) - before > 1 + self._state.logp.std() / 2)
        points, scores = points[:, kept], scores[:, kept]

        late_points, late_scores = (np.vstack(list(v[len(v) // 2 :])) for v in (points, scores))
        self.covariance = Preconditioner.fit(late_points, late_scores)
        scales, _ = self._target.continuous.possible_scales()
        funnels = find_funnels(late_points, late_scores, scales, len(late_points) // 8)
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
        self._state = self._state[source]
        return kept

    def _transition(self) -> Array:
        """Make one Hamiltonian move, and return each walker's chance of accepting it."""
        rng, covariance, start = self._rng, self.covariance, self._state
        leaps = int(np.clip(rng.uniform(0.7, 1.7) * self._duration / self._step, 1, MAX_LEAPS))
        # Some small steps let a walker into a funnel's neck, and out again.
        step = self._step * np.exp(0.4 - rng.exponential(0.5, (N_WALKERS, 1)))
        momentum = rng.standard_normal(start.points.shape)
        energy = (momentum**2).sum(axis=1) / 2 - start.logp
        points, logp, scores = start.points.copy(), start.logp.copy(), start.scores.copy()
        live, force = np.ones(N_WALKERS, dtype=bool), covariance.whiten_scores(scores)
        for _ in range(leaps):
            momentum += step / 2 * force
            points += step * covariance.colour(momentum)
            reached = self._at(points[live], start.discrete[live])
            logp[live], scores[live] = reached.logp, reached.scores
            force = covariance.whiten_scores(scores)
            momentum += step / 2 * force
            error = (momentum**2).sum(axis=1) / 2 - logp - energy
            live &= np.isfinite(error) & (error < DIVERGENCE)
            if not live.any():
                break
        chance = np.where(live, np.exp(np.minimum(-error, 0)), 0)
        self._accept(chance, State(points, start.discrete, logp, scores))
        return chance

    def _slide(self, flow: Flow) -> None:
        """Make a Metropolis move along the funnel, each walker inwards or outwards."""
        start, time = self._state, 1.5 * flow.scale[-1] * self._rng.exponential()
        inwards = self._rng.uniform(size=N_WALKERS) < 0.5
        (out, jacobian), (into, _) = (flow.follow(start.points, t) for t in (time, -time))
        end = self._at(np.where(inwards[:, None], into, out), start.discrete)
        gain = end.logp - start.logp + np.where(inwards, -jacobian, jacobian)
        sound = np.isfinite(gain) & np.isfinite(end.scores).all(axis=1)
        self._accept(np.where(sound, np.exp(gain), 0), end)

    def _at(self, points: Array, discrete: Array) -> State:
        self.gradients += len(points)
        return self._target.at(points, discrete)

    def _accept(self, chance: Array, proposed: State) -> None:
        self._state = proposed.where(self._rng.uniform(size=N_WALKERS) < chance, self._state)

"""Short walks that carry copies of the draws towards the target."""

import numpy as np

from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._moves.climb import Contraction, climb
from pymc_ksd._moves.columns import Guide, proposal_kind
from pymc_ksd._moves.funnels import Slide, find_funnels
from pymc_ksd._moves.metropolis import Proposal, move
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

N_WALKERS = 64  # their spread gives standard errors, to within a tenth
SNAPSHOTS = 16  # kept from each round; more would be nearly copies
MAX_LEAPS = 32  # bounds the cost of an iteration where the step must be small
ACCEPTANCE = 0.85  # a little above NUTS's usual 0.8, since all walkers share one step
EAGERNESS = 0.75  # a fair flag that flipped at every step would never forget its start
N_CONTRACTIONS = 4  # in an iteration; together they cost less than its Hamiltonian move
STEPS_TO_SUMMIT = 200  # a rough summit serves, and this is a fifth of the first round's cost
DIVERGENCE = 1000.0  # an error in energy, as in Stan and PyMC


class Walkers:
    """Independent chains that share their tuning.

    Where there are scores they make Hamiltonian moves (Neal 2011). They also slide along funnels
    and contract out of far tails, where those fail. The given `columns` move one at a time.
    """

    def __init__(
        self,
        sample: Sample,
        target: Target,
        columns: Array,
        covariance: Preconditioner | None,
        rng: np.random.Generator,
    ) -> None:
        self.covariance = covariance
        self.evaluations = 0
        self.climbing = False
        self._target, self._rng = target, rng
        self._state = sample[rng.choice(len(sample.draws), N_WALKERS, p=sample.weights)]
        guide = Guide.of(sample.values[spaced(len(sample.draws), SNAPSHOTS * N_WALKERS)])
        kinds = {
            column: proposal_kind(column, self._state, guide, target, rng) for column in columns
        }
        self._kinds = {column: kind for column, kind in kinds.items() if kind}
        self._proposals: list[Proposal] = [k.fit(c, guide, target) for c, k in self._kinds.items()]
        if covariance:
            best = sample[np.array([sample.logp.argmax()])]
            with np.errstate(all="ignore"):
                top = climb(
                    lambda x: target.at(x, best.discrete),
                    best.points[0],
                    covariance,
                    STEPS_TO_SUMMIT,
                )
            self._summit = top.points[0]
        self._step = max(sample.draws.shape[1], 1) ** -0.25
        self._duration = np.pi / 2  # takes a standard Gaussian to an independent point

    @np.errstate(all="ignore")
    def advance(self, iterations: int) -> list[State]:
        """Walk on and adapt. Return the walkers at evenly spaced moments."""
        before = np.median(self._state.logp)
        snapshots, heights, accepted = [], np.zeros(N_WALKERS), np.zeros(N_WALKERS)
        for iteration in range(iterations):
            chance = self._transition(self.covariance) if self.covariance else np.ones(N_WALKERS)
            self._step *= np.exp((chance.mean() - ACCEPTANCE) * min(16 / iterations, 3))
            for proposal in self._proposals:
                moved = move(proposal, self._state, self._target, self._rng)
                self._state = moved.where(
                    self._rng.uniform(size=N_WALKERS) < EAGERNESS, self._state
                )
                self.evaluations += N_WALKERS
            heights, accepted = heights + self._state.logp, accepted + chance
            if (iteration + 1) % max(iterations // SNAPSHOTS, 1) == 0:
                snapshots.append(self._state)
        kept = self._replace_stragglers(heights / iterations, accepted)
        self.climbing = bool(np.median(self._state.logp) - before > 1 + self._state.logp.std() / 2)
        snapshots = [snapshot[kept] for snapshot in snapshots]
        self._adapt(snapshots[len(snapshots) // 2 :])
        return snapshots

    def _adapt(self, snapshots: list[State]) -> None:
        target, late = self._target, State.stacked(snapshots)
        if self._kinds:
            guide = Guide.of(late.values)
            self._proposals = [kind.fit(c, guide, target) for c, kind in self._kinds.items()]
        if self.covariance:
            self.covariance = Preconditioner.fit(late.points, late.scores)
            funnels = find_funnels(late.points, late.scores, target.continuous.possible_scales())
            slides = (Slide.fit(funnel, late, target) for funnel in funnels)
            self._proposals[len(self._kinds) :] = [slide for slide in slides if slide]
            if contraction := Contraction.fit(self._summit, snapshots):
                self._proposals += [contraction] * N_CONTRACTIONS
                self.climbing = True
            widest = late.points.std(axis=0) / self.covariance.sd
            self._duration = np.pi / 2 * max(widest.max(), 1.0)

    def _replace_stragglers(self, heights: Array, accepted: Array) -> Array:
        """Restart from the others any walker that is stranded far below them. Return the others."""
        low, middle, high = np.quantile(heights, [0.25, 0.5, 0.75])
        lost = (heights < low - 3 * (high - low) - 5) | ((accepted < 0.1) & (heights < middle))
        kept = np.flatnonzero(~lost)
        source = np.where(lost, self._rng.choice(kept, N_WALKERS), np.arange(N_WALKERS))
        self._state = self._state[source]
        return kept

    def _transition(self, covariance: Preconditioner) -> Array:
        """Make one Hamiltonian move, and return each walker's chance of accepting it."""
        rng, start = self._rng, self._state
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
            reached = self._target.at(points[live], start.discrete[live])
            self.evaluations += len(reached.logp)
            logp[live], scores[live] = reached.logp, reached.scores
            force = covariance.whiten_scores(scores)
            momentum += step / 2 * force
            error = (momentum**2).sum(axis=1) / 2 - logp - energy
            live &= np.isfinite(error) & (error < DIVERGENCE)
            if not live.any():
                break
        chance = np.where(live, np.exp(np.minimum(-error, 0)), 0)
        accept = rng.uniform(size=N_WALKERS) < chance
        self._state = State(points, start.discrete, logp, scores).where(accept, start)
        return chance

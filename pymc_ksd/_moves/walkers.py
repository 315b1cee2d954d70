"""Chains that start at some of the draws, and tune their moves together as they go."""

import numpy as np

from pymc_ksd._chains.sample import Sample, State, centre_and_spread
from pymc_ksd._moves.climb import Contraction, climb
from pymc_ksd._moves.columns import Guide, proposal_kind
from pymc_ksd._moves.funnels import Slide, find_funnels
from pymc_ksd._moves.hamiltonian import MAX_LEAPS, Hamiltonian
from pymc_ksd._moves.jumps import Crossing, Jump
from pymc_ksd._moves.metropolis import Proposal, move
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._stein.precondition import MAX_DENSE, Preconditioner
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

N_WALKERS = 8  # enough to outvote a straggler; each must pay for its own way in
N_GUIDING = 2000  # the most points that a round's tuning reads
ACCEPTANCE, MAX_STEP = 0.8, 2.5
FAILED, CAUTION = 0.01, 6.0  # such a chance of acceptance, and its further weight in the tuning
EAGERNESS = 0.75  # a fair flag that flipped at every step would never forget its start
N_REPEATS = 3  # of a slide or a contraction; together they cost less than a Hamiltonian move
N_MILD = 2  # other funnels that get one slide; a step that suits the bulk seldom enters a neck
STEPS_TO_SUMMIT = 60  # a rough summit serves
SLOW = 0.3  # a mean squared jump over the variance; independent draws have 2
RUNAWAY = 1e60  # only an improper density leads there, and tuning would overflow
FAR_OUT = 10.0  # in sd, judged by the bulk; only a heavy tail reaches there


def points_for_a_fit(n_columns: int) -> int:
    """Return how many scored points a preconditioner needs."""
    return max(2 * n_columns + 2, 48) if n_columns <= MAX_DENSE else MAX_DENSE


class Walkers:
    """Where there are scores they make Hamiltonian moves. They also slide along funnels, contract
    out of far tails and jump between modes, where those fail. Other columns move one at a time.
    """

    @np.errstate(all="ignore")
    def __init__(self, sample: Sample, target: Target, rng: np.random.Generator) -> None:
        self._target, self._rng, columns = target, rng, target.unscored_columns
        self.jump: Jump | None = None
        rows = spaced(len(sample.draws), max(N_GUIDING * bool(len(columns)), 64))
        given = sample[rows]
        self.state = given[
            rng.choice(np.flatnonzero(given.logp >= np.median(given.logp)), N_WALKERS)
        ]

        guide, trial = Guide.of(given.values), given[rng.choice(len(rows), 64)]
        kinds = {column: proposal_kind(column, trial, guide, target, rng) for column in columns}
        self.frozen = [column for column, kind in kinds.items() if not kind]
        self._kinds = {column: kind for column, kind in kinds.items() if kind}
        self._proposals: list[Proposal] = [k.fit(c, guide, target) for c, k in self._kinds.items()]

        self.hamiltonian: Hamiltonian | None = None
        if target.has_scores:
            n_columns = sample.draws.shape[1]
            some = sample[spaced(len(sample.draws), 2 * points_for_a_fit(n_columns))]
            covariance = Preconditioner.fit(some.points, some.scores)
            self.hamiltonian, self._step = Hamiltonian(covariance, None, 1.0), n_columns**-0.25
            best = given[np.array([given.logp.argmax()])]
            self._summit = climb(
                lambda x: target.at(x, best.discrete), best.points, covariance, STEPS_TO_SUMMIT
            ).points[0]
        self._slow = np.zeros(sample.draws.shape[1], dtype=bool)
        self._caution = 0.0
        self._n_moves = 0  # since they last climbed; the step's tuning fades with it

    @property
    def stalled(self) -> bool:
        """Whether the step is too small for a Hamiltonian move to cross the target."""
        return bool(self.hamiltonian and self._step * MAX_LEAPS < self.hamiltonian.reach)

    def spread_over(self, jump: Jump) -> None:
        """Put a walker in each mode. One that jumps cannot reach then shows as a stuck walker."""
        modes = np.arange(N_WALKERS) % len(jump.centres)
        z = self._rng.normal(size=self.state.points.shape)
        placed = self._target.at(jump.placed(z, modes), self.state.discrete)
        sound = np.isfinite(placed.logp) & np.isfinite(placed.scores).all(axis=1)
        elsewhere = jump.nearest(self.state.points) != modes
        self.jump, self.state = jump, placed.where(sound & elsewhere, self.state)

    def step(self) -> State:
        """Make each kind of move."""
        target, rng, state = self._target, self._rng, self.state
        if self.hamiltonian:
            state, chance = self.hamiltonian.move(state, self._step, target, rng)
            # A move that fails outright has met a narrow place, which exact draws would enter.
            excess = chance.mean() - ACCEPTANCE - self._caution * np.mean(chance < FAILED)
            gain = min(12 / (self._n_moves + 1), 3)
            self._step = min(self._step * np.exp(gain * max(excess, -ACCEPTANCE)), MAX_STEP)
        for proposal in self._proposals + ([self.jump] * 2 if self.jump else []):
            moved = move(proposal, state, target, rng)
            state = moved.where(rng.uniform(size=N_WALKERS) < EAGERNESS, state)
        tame = np.abs(np.hstack([state.points, state.scores])).max(axis=1, initial=0) < RUNAWAY
        self.state, self._n_moves = state.where(tame, self.state), self._n_moves + 1
        return self.state

    def adapt(self, states: list[State]) -> bool:
        """Tune the moves to these latest states. Return whether those may be posterior draws."""
        heights = np.array([state.logp for state in states])
        first, last = np.median(heights[[0, -1]], axis=1)
        climbing = bool(last - first > 1 + 2 * heights[-1].std())
        kept = self._replace_stragglers(heights)
        states = [states[i][kept] for i in spaced(len(states), N_GUIDING // N_WALKERS)]
        late = State.stacked(states)

        guide = Guide.of(late.values)
        self._proposals = [kind.fit(c, guide, self._target) for c, kind in self._kinds.items()]
        self._proposals += Crossing.near(late.points, self._target.continuous)
        if self.hamiltonian:
            self._proposals += self._slides(states, late)
            far = Contraction.far_columns(self._summit, states)
            centre, spread = centre_and_spread(late.points)
            heavy = far | (np.abs(late.points - centre) > FAR_OUT * spread).any(axis=0)
            if heavy.any():
                self._proposals += [Contraction(self._summit, np.flatnonzero(heavy))] * N_REPEATS
            climbing |= bool(far.any())
            self._fit_hamiltonian(late, self.hamiltonian.covariance, not (heavy.any() or climbing))
        if climbing:
            self._n_moves = 0
        return not climbing and len(kept) == N_WALKERS

    def _slides(self, states: list[State], late: State) -> list[Slide]:
        """Slide more often where the model centres effects on a scale, or a scale proves slow."""
        target, x = self._target, np.array([state.points for state in states])
        self._slow |= (np.diff(x, axis=0) ** 2).mean(axis=(0, 1)) < SLOW * late.points.var(axis=0)
        funnels = find_funnels(late.points, late.scores, target.continuous.possible_scales())
        slides: list[Slide] = []
        for rank, funnel in enumerate(funnels):
            if slide := Slide.fit(funnel, late, target):
                urgent = slide.hierarchies or self._slow[funnel.column]
                slides += [slide] * (N_REPEATS if urgent else rank < N_MILD)
        # The model's own slides enter a neck at any depth, so no step need be small enough to.
        exact = any(slide.hierarchies for slide in slides)
        self._caution = 0.0 if exact else CAUTION
        return slides

    def _fit_hamiltonian(self, late: State, old: Preconditioner, split: bool) -> None:
        count, n_columns = late.points.shape
        fitted = late
        # A point beside a walker costs one gradient, and tells as much of the curvature as a draw.
        if (lacking := points_for_a_fit(n_columns) - count) > 0:
            near = late[np.arange(lacking) % count]
            offsets = old.colour(self._rng.normal(0, 0.5, near.points.shape))
            near = self._target.at(near.points + offsets, near.discrete)
            sound = near.logp > late.logp.min() - n_columns - 10
            fitted = State.stacked([late, near[sound & np.isfinite(near.scores).all(axis=1)]])
        covariance = Preconditioner.fit(fitted.points, fitted.scores)
        centre = late.points.mean(axis=0) + covariance.times(late.scores.mean(axis=0)[None])[0]
        reach = max((late.points.std(axis=0) / covariance.sd).max(), 1.0)
        self.hamiltonian = Hamiltonian(covariance, centre if split else None, reach)

    def _replace_stragglers(self, heights: Array) -> Array:
        """Restart from the others any walker that is stranded far below them. Return the others."""
        means, spread = heights.mean(axis=0), np.median(heights.std(axis=0))
        low, middle, high = np.quantile(means, [0.25, 0.5, 0.75])
        lost = means < middle - 3 * (min(middle - low, high - middle) + spread) - 5
        # Between modes a height says little of the mass, and jumps decide.
        kept = np.flatnonzero(~lost | bool(self.jump))
        source = self._rng.choice(kept, N_WALKERS)
        source[kept] = kept
        self.state = self.state[source]
        return kept

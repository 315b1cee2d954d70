"""Walk from any draws until the walkers' own are ample draws from the target."""

import contextlib
from dataclasses import replace

import numpy as np

from pymc_ksd._chains.mixing import Convergence
from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._moves.jumps import Jump
from pymc_ksd._moves.walkers import N_WALKERS, Walkers
from pymc_ksd._runtime.progress import advancing
from pymc_ksd._target.smoothness import SEGMENTS_AT_ONCE, find_break
from pymc_ksd._target.target import Exhausted, Meter, Target
from pymc_ksd._types import Array

WARM_UP = 4, 6, 10  # iterations of the rounds that are never kept
LEAST_KEPT = 24  # iterations; with fewer, neither ESS nor R-hat says anything
N_RANKED = 60  # elements whose ESS is taken by ranks
MOST_KEPT = 600  # past it, unless the ESS needs more, a slow walk is thinned


class Walk:
    """It tunes between rounds, which grow, so the tuning fades (Roberts and Rosenthal 2007)."""

    def __init__(
        self, sample: Sample, target: Target, rng: np.random.Generator, budget: float
    ) -> None:
        self.target, self.meter = Meter.on(target, budget)
        self.walkers, self._rng = Walkers(sample, self.target, rng), rng
        self._kept, self._warm_up = [self.walkers.state], list(WARM_UP)
        self._stride = 1
        self._judged: list[State] = []  # the latest draws that were enough to judge
        self.convergence: Convergence | None = None

    @property
    def draws(self) -> State:
        """The walkers' draws, chain after chain."""
        rows = np.arange(len(self._kept) * N_WALKERS).reshape(-1, N_WALKERS).T.ravel()
        return State.stacked(self._kept)[rows]

    @property
    def elements(self) -> Array:
        """The same as elements, in shape (chain, draw, element)."""
        rows = self.target.layout.report(self.draws.values)
        return rows.reshape(N_WALKERS, len(self._kept), -1)

    @property
    def chains(self) -> Array:
        """The same as values, in shape (chain, draw, column)."""
        return self.draws.values.reshape(N_WALKERS, len(self._kept), -1)

    def start_afresh(self, jump: Jump | None = None) -> None:
        """Drop the draws so far, and from now on `jump` as well."""
        if jump:
            with contextlib.suppress(Exhausted):
                self.walkers.spread_over(jump)
        self._warm_up, self._judged, self.convergence = list(WARM_UP), [], None

    @property
    def least_ess(self) -> float:
        return float(np.nanmin(self.convergence.bulk_ess)) if self.convergence else 0.0

    def progress(self, ess: float) -> float:
        return self.convergence.progress(ess) if self.convergence else 0.0

    @np.errstate(all="ignore")
    def until(self, ess: float, description: str) -> bool:
        """Walk on until every element has this ESS. Return False if the budget ends first."""
        with contextlib.suppress(Exhausted), advancing(description) as show:
            while (progress := self.progress(ess)) < 1:
                show(max(progress, self.meter.count / self.meter.limit))
                if self._warm_up:
                    self._warm()
                else:
                    self._extend(progress, ess)
        # If the budget ends just after a restart, too few draws are left to show their own error.
        if len(self._kept) < LEAST_KEPT and self._judged:
            self._kept = self._judged
        return self.progress(ess) >= 1

    def _warm(self) -> None:
        self._kept = states = [self.walkers.step() for _ in range(self._warm_up[0])]
        if self._tune(states) or len(self._warm_up) > 1:
            self._warm_up.pop(0)
        if not self._warm_up:
            self._kept = states[-1:]

    def _extend(self, progress: float, ess: float) -> None:
        kept, count = self._kept, len(self._kept)
        growth = np.clip(1.03 / max(progress, 0.1) - 1, 0.08, 0.6)
        try:
            for _ in range(max(int(growth * count), LEAST_KEPT - count, 4)):
                kept.append([self.walkers.step() for _ in range(self._stride)][-1])
        finally:
            self._judge(ess)
        # Once the end is near, new tuning would gain nothing.
        if self.progress(ess) < 0.6 and not self._tune(kept[len(kept) // 3 :]):
            self._warm_up, self.convergence = [WARM_UP[-1]], None
        if len(self._kept) > max(MOST_KEPT, ess / 2):
            self._kept, self._stride = self._kept[::-2][::-1], 2 * self._stride
            self._judge(ess)

    def _tune(self, states: list[State]) -> bool:
        """Return whether these may be posterior draws, as `Walkers.adapt` does."""
        # No step is small enough for a wall or a jump, and the draws may have lain far from it.
        if self.walkers.stalled:
            sample, jump = Sample.of_state(State.stacked(states), 1), self.walkers.jump
            if fault := find_break(sample, self.target, SEGMENTS_AT_ONCE, self._rng):
                self.target = replace(self.target, rough=fault)
                self.walkers = Walkers(sample.without_scores(), self.target, self._rng)
                self.start_afresh(jump)
                return False
        return self.walkers.adapt(states)

    def _judge(self, ess: float) -> None:
        """Drop the first third if the rest are better without it, as when it was poorly tuned."""
        if len(self._kept) < LEAST_KEPT:
            return
        chains, third = self.elements, len(self._kept) // 3
        self.convergence = Convergence.of(chains, N_RANKED)
        if 2 * third >= LEAST_KEPT and self.progress(ess) < 0.6:
            later = Convergence.of(chains[:, third:], N_RANKED)
            if later.progress(ess) > self.progress(ess):
                self._kept, self.convergence = self._kept[third:], later
        self._judged = self._kept

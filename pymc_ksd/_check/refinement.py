"""From draws that were never scored to chains from the target, for few evaluations."""

import contextlib
from dataclasses import replace

import numpy as np

from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.case import Case
from pymc_ksd._check.families.modes import MAX_COLUMNS
from pymc_ksd._check.pipeline import check
from pymc_ksd._check.report import LEAST_ALPHA
from pymc_ksd._modes.clusters import Cluster, find_clusters
from pymc_ksd._modes.mode import jump_among, list_modes
from pymc_ksd._modes.search import Search, least_budget
from pymc_ksd._moves.jumps import Jump
from pymc_ksd._moves.walk import Walk
from pymc_ksd._moves.walkers import N_GUIDING, N_WALKERS, points_for_a_fit
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target import smoothness
from pymc_ksd._target.target import Exhausted, Meter, Target
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError, UnsupportedModelError
from pymc_ksd.kernels import IMQ

SEARCH = 600  # gradients for climbs to other modes, beyond the least that a search needs
N_GUIDES = 500  # draws from which moves of single columns learn what follows what
FIRST_STAGE = 30_000  # evaluations; after it, and each time they double, walkers are clustered
HOPELESS = 4  # times the budget; a walk that is on course for so much gives up early


def usual_budget(ess: float) -> int:
    return int(2500 * max(ess, 400))


class Refinement:
    """Every evaluation counts against the budget. Starting can raise `Exhausted`."""

    def __init__(
        self, draws: Sample, target: Target, budget: float, search_budget: int | None, seed: int
    ) -> None:
        self._rng = rng = np.random.default_rng(seed)
        target, self.meter = Meter.on(target, budget)
        with one_blas_thread(spare_scipy=target.much_data):
            sample, members = _scored_part(draws, target)
            fault = target.rough or smoothness.find_break(
                sample, target, smoothness.SEGMENTS_AT_ONCE, rng
            )
            if fault:
                sample, target = sample.without_scores(), replace(target, rough=fault)
                smoothness.require_no_point_mass(sample, target)
            self.walk = Walk(sample, target, rng, np.inf)
            _require_moves(self.walk)
            self.walk.start_afresh(_jump(sample, members, target, search_budget, rng))
        self._target = target

    def until(self, ess: float) -> bool:
        """Walk until the draws have this ESS, and pass the test by their scores."""
        walk = self.walk
        with one_blas_thread(spare_scipy=self._target.much_data), contextlib.suppress(Exhausted):
            while True:
                spent = self.meter.count
                walk.meter.limit = walk.meter.count + max(spent, FIRST_STAGE)
                last = self.meter.limit - spent <= max(spent, FIRST_STAGE)
                reached = walk.until(ess, "Drawing from the posterior")
                if reached and self._passes():
                    return True
                if last and not reached:
                    return False
                if reached:
                    walk.start_afresh()
                elif not self._joins_modes() and self._is_hopeless(ess):
                    return False
        return False

    def _passes(self) -> bool:
        """R-hat cannot see that all walkers are still drifting, and their scores cost nothing."""
        target, sample = self._target, Sample.of_state(self.walk.draws, N_WALKERS)
        if not self.walk.target.has_scores:
            return True
        scored = replace(sample, discrete=sample.discrete[:, :0], logp=sample.logp * np.nan)
        report = check(Case.of(scored, Target(target.continuous), IMQ(), 0, 0))
        if not report.conclusion.p_value <= LEAST_ALPHA:
            return True
        smoothness.require_true_gradient(sample, target, self._rng)
        return bool(
            smoothness.find_break(sample, target, 8 * smoothness.SEGMENTS_AT_ONCE, self._rng)
        )

    def _joins_modes(self) -> bool:
        """Walkers can fall into modes that the draws did not show."""
        sample, walkers = Sample.of_state(self.walk.draws, N_WALKERS), self.walk.walkers
        if walkers.jump or not walkers.hamiltonian or self.walk.progress(1) > 0.1:
            return False
        members = find_clusters(sample, walkers.hamiltonian.covariance)
        if jump := _jump(sample, members, self._target, 0, self._rng):
            self.walk.start_afresh(jump)
        return bool(jump)

    def _is_hopeless(self, ess: float) -> bool:
        spent, limit = self.meter.count, self.meter.limit
        return spent > limit / HOPELESS and spent > HOPELESS * limit * self.walk.progress(ess)


def _scored_part(draws: Sample, target: Target) -> tuple[Sample, list[Array]]:
    """Score a few draws of each cluster. Return those that have a density, and their clusters."""
    some = Sample.of_state(draws[spaced(len(draws.draws), N_GUIDING)], 1)
    n_columns, members = some.draws.shape[1], [np.arange(len(some.draws))]
    if 0 < n_columns <= MAX_COLUMNS:
        members = find_clusters(some, Preconditioner.fit(some.draws, some.scores))
    count = max(
        points_for_a_fit(n_columns),
        N_GUIDES * (bool(target.discrete.variables) or not target.has_scores),
    )
    members = [rows[spaced(len(rows), count)] for rows in members]
    given = some[np.concatenate(members)]
    state = target.at(given.points, given.discrete)
    sound = np.isfinite(state.logp) & np.isfinite(state.scores).all(axis=1)
    if not sound.any():
        raise KSDError(
            "The log density or its gradient is not finite at any of the draws that were tried, so "
            "there is nowhere to start. Check that this is the model that was fitted."
        )
    cluster = np.repeat(np.arange(len(members)), list(map(len, members)))[sound]
    return Sample.of_state(state[sound], 1), [
        np.flatnonzero(cluster == c) for c in np.unique(cluster)
    ]


def _jump(
    sample: Sample,
    members: list[Array],
    target: Target,
    budget: int | None,
    rng: np.random.Generator,
) -> Jump | None:
    n_columns = sample.draws.shape[1]
    if not target.has_scores or n_columns > MAX_COLUMNS:
        return None
    homes, least = [Cluster(sample, rows, None) for rows in members], least_budget(n_columns)
    search = Search(sample, target, homes, budget or least + SEARCH, thorough=bool(budget))
    wanted = not target.discrete.variables and (budget is None or budget >= least)
    peaks = search.peaks(rng) if wanted else []
    modes = list_modes(sample, target.continuous, search.clusters, None, peaks, search)
    return jump_among(search.clusters, peaks, modes)


def _require_moves(walk: Walk) -> None:
    layout = walk.target.layout
    for variable, run in zip(layout.variables, layout.columns, strict=True):
        if set(range(run.start, run.stop)) <= set(walk.walkers.frozen):
            raise UnsupportedModelError(
                f"No move could change {variable.name}, so its draws would stay as they are. "
                "Marginalize it, or sample it with a step of its own."
            )

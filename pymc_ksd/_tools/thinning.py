"""Choose draws greedily, each the one that lowers the KSD most (Riabiz and others 2022)."""

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._stein.formula import own_terms
from pymc_ksd._stein.pairs import Pairs, Points
from pymc_ksd._stein.space import Space
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

ROW_TILE = 192  # with one row at a time, wider tiles are faster


def thin(space: Space, n_draws: int, logp: Array | None, bends: Array | None) -> Array:
    """`logp` and the curvature add the two penalties of Bénard, Staber and Da Veiga (2023)."""
    cost = own_terms(space.kernel, space.draws, space.scores) / 2
    if bends is not None:
        sd = np.ones(bends.shape[1]) if space.covariance is None else space.covariance.sd
        cost += bends.clip(0) @ sd**2 / 2
    step = None if logp is None else logp / (-2 * n_draws)
    pairs = Pairs(space.kernel, Points.each_alone(space.draws, space.scores), width=ROW_TILE)
    chosen = np.empty(n_draws, dtype=np.intp)
    with pairs.by_row() as row:
        for turn in range(n_draws):
            if step is not None:
                cost += step
            chosen[turn] = cost.argmin()
            cost += row(chosen[turn])[: len(cost)]
    return chosen


def curvature(state: State, target: Target) -> Array:
    """Return the Hessian's diagonal at each point, by finite differences of the score."""
    sd = np.where(np.ptp(state.points, axis=0) > 0, state.points.std(axis=0), 1.0)
    steps = target.small_steps(state.points.mean(axis=0), sd)
    columns = [
        target.at(state.points + step, state.discrete).scores[:, index] - state.scores[:, index]
        for index, step in enumerate(np.diag(steps))
    ]
    return np.transpose(columns) / steps

"""Climb to a summit of the density, and draw points in towards it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd._chains.sample import State
from pymc_ksd._stein.formula import row_dots
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._types import Array

MEMORY = 8  # steps from which the curvature is learnt
FLAT = 1e-3  # a slope, for each sd
LOG_REACH = 2.0  # sd of the log of a contraction; a few then cover a factor of 1,000


@np.errstate(all="ignore")
def climb(
    evaluate: Callable[[Array], State],
    starts: Array,
    covariance: Preconditioner,
    steps: int,
    done: Callable[[Array], Array | bool] = lambda points: False,
) -> State:
    """Return each start's best point after so many steps, or its first that is `done`.

    This is L-BFGS (Nocedal 1980) for all starts in step, so that each step is one batch.
    """
    count = len(starts)
    state = evaluate(starts)[np.arange(count)]  # a copy
    slope = covariance.whiten_scores(state.scores)
    live = np.isfinite(state.logp) & np.isfinite(slope).all(axis=1)
    moves, bends = np.zeros((2, MEMORY, *slope.shape))
    unit = 1 / np.linalg.norm(slope, axis=1).clip(1)  # the first step is one sd long
    stride = np.ones(count)
    for _ in range(steps - 1):
        live &= (np.abs(slope).max(axis=1) > FLAT) & (stride > 1e-9)
        live[live] &= ~np.asarray(done(state.points[live]))
        if not len(rows := np.flatnonzero(live)):
            break
        move = stride[rows, None] * _direction(
            slope[rows], moves[:, rows], bends[:, rows], unit[rows]
        )
        tried = evaluate(state.points[rows] + covariance.colour(move))
        new_slope = covariance.whiten_scores(tried.scores)
        promised = row_dots(move, slope[rows])
        higher = (tried.logp - state.logp[rows] > 1e-4 * promised) & np.isfinite(new_slope).all(
            axis=1
        )

        bend = slope[rows] - new_slope
        curvature = row_dots(move, bend)
        learnt = higher & (curvature > 0.02 * promised)
        for memory, latest in ((moves, move), (bends, bend)):
            memory[:, rows[learnt]] = np.concatenate(
                [memory[1:, rows[learnt]], latest[None, learnt]]
            )
        unit[rows[learnt]] = (curvature / row_dots(bend, bend))[learnt]
        # Where the slope has hardly eased, the top is still far off.
        stride[rows] = np.where(learnt, 1, stride[rows] * np.where(higher, 6, 0.25))
        slope[rows[higher]] = new_slope[higher]
        for own, new in zip(vars(state).values(), vars(tried).values(), strict=True):
            own[rows[higher]] = new[higher]
    return state


def _direction(slope: Array, moves: Array, bends: Array, unit: Array) -> Array:
    """Apply the two-loop recursion to each row. A memory that is still empty has no effect."""
    curvatures = np.einsum("kij,kij->ki", moves, bends)
    used = np.flatnonzero(curvatures.any(axis=1))
    weights, direction, parts = np.where(curvatures > 0, 1 / curvatures, 0), slope.copy(), {}
    for k in used[::-1]:
        parts[k] = weights[k] * row_dots(moves[k], direction)
        direction -= parts[k][:, None] * bends[k]
    direction *= unit[:, None]
    for k in used:
        direction += (parts[k] - weights[k] * row_dots(bends[k], direction))[:, None] * moves[k]
    return direction


@dataclass(frozen=True)
class Contraction:
    """Proposes to scale some columns about a summit: one of them, or all together.

    Far out in a heavy tail the score is too weak to bring a Hamiltonian move back.
    """

    summit: Array
    columns: Array

    @staticmethod
    def far_columns(summit: Array, states: list[State]) -> Array:
        """Mark columns in which independent chains lie further out than Stein's identity allows."""
        virial = np.mean([(state.points - summit) * state.scores + 1 for state in states], axis=0)
        t = virial.mean(axis=0) / virial.std(axis=0, ddof=1) * np.sqrt(len(virial))
        return t < scipy.special.stdtrit(len(virial) - 1, 0.002 / len(t))

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        values, columns, shape = state.values, self.columns, (len(state.logp), 1)
        chosen = (rng.choice(columns, shape) == columns) | (rng.uniform(size=shape) < 0.5)
        logs, centre = chosen * rng.normal(0, LOG_REACH, shape), self.summit[columns]
        values[:, columns] = centre + (values[:, columns] - centre) * np.exp(logs)
        return values, logs.sum(axis=1)

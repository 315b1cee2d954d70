"""Climb to a summit of the density, and draw points in towards it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd._chains.sample import State
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._types import Array

LOG_REACH = 2.0  # sd of the log of a contraction; a few then cover a factor of 1,000


def climb(
    evaluate: Callable[[Array], State],
    start: Array,
    covariance: Preconditioner,
    steps: int,
    known: Callable[[Array], bool] = lambda point: False,
) -> State:
    """Return the best point that L-BFGS finds in so many steps, or the first that is `known`."""
    best: list[State] = []

    def objective(z: Array) -> tuple[float, Array]:
        nonlocal steps
        state, steps = evaluate(start + covariance.colour(z[None])), steps - 1
        sound = np.isfinite(state.logp[0]) and np.isfinite(state.scores).all()
        if not best or (sound and state.logp[0] > best[0].logp[0]):
            best[:] = [state]
            if not sound or known(state.points[0]):
                raise StopIteration
        if steps < 1:
            raise StopIteration
        if not sound:
            return abs(best[0].logp[0]) * 2 + 1e3, np.zeros_like(z)
        return -state.logp[0], -covariance.whiten_scores(state.scores)[0]

    with contextlib.suppress(StopIteration):
        options = {"gtol": 1e-3, "ftol": 1e-12}
        scipy.optimize.minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options)
    return best[0]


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

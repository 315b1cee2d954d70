"""The Metropolis–Hastings rule (Hastings 1970), which makes any proposal a reversible move."""

from collections.abc import Callable

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

Proposal = Callable[[State, np.random.Generator], tuple[Array, Array | float]]
"""Gives new rows of `State.values`, and the log of (chance of coming back / chance of going)."""


@np.errstate(all="ignore")
def attempt(
    proposal: Proposal, state: State, target: Target, rng: np.random.Generator
) -> tuple[State, Array]:
    """Return the proposed state, and the log of each row's ratio; −inf where it is impossible."""
    values, correction = proposal(state, rng)
    proposed = target.at_values(values)
    gain = proposed.logp - state.logp + correction
    sound = np.isfinite(gain) & (bool(target.rough) | np.isfinite(proposed.scores).all(axis=1))
    return proposed, np.where(sound, gain, -np.inf)


def move(proposal: Proposal, state: State, target: Target, rng: np.random.Generator) -> State:
    proposed, gain = attempt(proposal, state, target, rng)
    return proposed.where(-rng.exponential(size=len(gain)) < gain, state)

"""Hamiltonian moves (Neal 2011), with a fitted Gaussian's part of the motion solved exactly.

That splitting (Casas, Sanz-Serna and Shaw 2022) leaves only the misfit to be integrated, so a
nearly Gaussian target gives an independent draw for one or two gradients.
"""

from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

MAX_LEAPS = 256  # bounds the cost of a move where the step must be small
ANGLES = 1.2, 2.2  # about a quarter turn, which takes a Gaussian to an independent point
DIVERGENCE = 1000.0  # an error in energy, as in Stan and PyMC
TIMID = 0.1  # the share of moves with a far smaller step, which frees a walker from a tight spot


@dataclass(frozen=True)
class Hamiltonian:
    covariance: Preconditioner
    centre: Array | None  # of the Gaussian; without one, the steps are plain leapfrog
    reach: float  # how much wider than the Gaussian the target is

    def move(
        self, start: State, step: float, target: Target, rng: np.random.Generator
    ) -> tuple[State, Array]:
        """Return the new state, and each row's chance of having accepted it."""
        covariance, count, split = self.covariance, len(start.logp), self.centre is not None
        duration = self.reach * rng.uniform(*ANGLES)
        leaps = int(min(np.ceil(duration / step), MAX_LEAPS))
        timid = rng.uniform(size=(count, 1)) < TIMID
        size = min(duration / leaps, step) * rng.uniform(0.85, 1.15, (count, 1))
        size *= 0.1 ** (timid * rng.uniform(0.3, 1.5, (count, 1)))
        cos, sin = (np.cos(size), np.sin(size)) if split else (1.0, size)

        centre = start.points if self.centre is None else self.centre
        y, momentum = (
            covariance.whiten_draws(start.points - centre),
            rng.normal(size=start.points.shape),
        )
        energy = (momentum**2).sum(axis=1) / 2 - start.logp
        points, logp, scores = start.points, start.logp.copy(), start.scores.copy()
        live, force = np.ones(count, dtype=bool), covariance.whiten_scores(scores) + split * y
        for _ in range(leaps):
            momentum += size / 2 * force
            y, momentum = cos * y + sin * momentum, cos * momentum - split * sin * y
            points = centre + covariance.colour(y)
            reached = target.at(points[live], start.discrete[live])
            logp[live], scores[live] = reached.logp, reached.scores
            force = covariance.whiten_scores(scores) + split * y
            momentum += size / 2 * force
            error = (momentum**2).sum(axis=1) / 2 - logp - energy
            live &= np.isfinite(error) & (error < DIVERGENCE)
            if not live.any():
                break
        chance = np.where(live, np.exp(np.minimum(-error, 0)), 0)
        end = State(points, start.discrete, logp, scores)
        return end.where(rng.uniform(size=count) < chance, start), chance

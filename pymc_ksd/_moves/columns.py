"""Proposals that change one column. They take no gradient, and suit discrete values too."""

from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.sample import State, centre_and_spread
from pymc_ksd._moves.metropolis import attempt
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

LEAST_CORRELATION = 0.25  # a column that follows less is left alone, since its slope is noise
PINNED = 0.6  # R²; such a follower leaves the column under two thirds of its room
CAUCHY_SCALE = 0.8  # in sd; a Gaussian then accepts seven proposals in ten
ZERO_SHARE = 0.1  # of fresh counts; a zero-inflated one has a mode there, far from the rest
MAX_CATEGORIES = 32  # with more, each has too few draws to show how other columns follow it


@dataclass(frozen=True)
class Guide:
    """What some draws suggest about where to move others. A poor guide only costs power."""

    values: Array
    centre: Array
    spread: Array
    deviations: Array  # of unit variance, unless a column is constant
    sd: Array

    @classmethod
    def of(cls, values: Array) -> Guide:
        sd = values.std(axis=0)
        deviations = (values - values.mean(axis=0)) / np.where(sd > 0, sd, 1)
        return cls(values, *centre_and_spread(values), deviations, sd)

    def followers(self, features: Array) -> tuple[Array, Array]:
        """Regress each column on features of the draws. Return the slopes that matter, and R²."""
        features = features - features.mean(axis=0)
        covariance = features.T @ self.deviations / len(features)
        slopes = np.linalg.pinv(features.T @ features / len(features)) @ covariance
        least = max(LEAST_CORRELATION**2, (16 + 2 * features.shape[1]) / len(features))
        explained = (slopes * covariance).sum(axis=0)
        return slopes * self.sd * (explained > least), explained


@dataclass(frozen=True)
class ColumnProposal:
    """Gives a column a new value: alone, with the columns that it pins, or with all that follow it.

    Those that only follow may do so because the draws are wrong.
    """

    column: int
    n_continuous: int
    n_categories: int
    centre: float
    spread: float
    slopes: Array  # on the column's value, or on each of its categories
    pinned: Array  # marks the followers that it can hardly move without

    @classmethod
    def fit(cls, column: int, guide: Guide, target: Target) -> ColumnProposal:
        n_categories, own = target.layout.owner(column).n_categories, guide.values[:, [column]]
        slopes, explained = guide.followers(_features(own, n_categories))
        slopes[:, column] = 0
        pinned = slopes.any(axis=0) & (explained > PINNED)
        n_continuous = len(target.continuous.element_of)
        return cls(
            column,
            n_continuous,
            n_categories,
            guide.centre[column],
            guide.spread[column],
            slopes,
            pinned,
        )

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        values = state.values
        old = values[:, self.column].copy()
        new, correction = self._values(old, rng)
        if self.slopes.any():
            ends = [_features(v[:, None], self.n_categories) for v in (old, new)]
            company = rng.integers(3, size=(len(old), 1)) + self.pinned >= 2
            steps = (ends[1] - ends[0]) @ self.slopes * company
            steps[:, self.n_continuous :] = steps[:, self.n_continuous :].round()
            values += steps
        values[:, self.column] = new
        return values, correction

    def _values(self, old: Array, rng: np.random.Generator) -> tuple[Array, Array | float]:
        """Draw afresh from a Cauchy, or step by a random reach, as the room may be far smaller."""
        count, whole = len(old), self.column >= self.n_continuous
        if self.n_categories > 1:
            other = (old + rng.integers(1, self.n_categories, count)) % self.n_categories
            return np.where((old >= 0) & (old < self.n_categories), other, old), 0.0
        scale, afresh = max(CAUCHY_SCALE * self.spread, 0.5 * whole), rng.uniform(size=count) < 0.5
        fresh = self.centre + scale * rng.standard_cauchy(count)
        steps = 3 * scale * 10 ** -rng.exponential(0.4, count) * rng.standard_normal(count)
        new = np.where(
            afresh, fresh, old + (np.ceil(np.abs(steps)) * np.sign(steps) if whole else steps)
        )
        if whole:
            new = np.where(afresh & (rng.uniform(size=count) < ZERO_SHARE), 0, np.floor(new + 0.5))
        y, width = (np.array([old, new]) - self.centre) / scale, whole / scale
        # A whole number takes the Cauchy's mass within half a step of it.
        density = np.arctan2(width, 1 + y**2 - width**2 / 4) if whole else 1 / (1 + y**2)
        density += whole * (np.array([old, new]) == 0) * np.pi * ZERO_SHARE / (1 - ZERO_SHARE)
        return new, afresh * np.log(density[0] / density[1])


@dataclass(frozen=True)
class Exchange:
    """Passes counts between a discrete column and another, for those that keep a sum or a set."""

    column: int
    partners: Array
    reach: float
    pinned: Array  # marks the partners

    @classmethod
    def fit(cls, column: int, guide: Guide, target: Target) -> Exchange:
        """The partners are the other elements along the variable's last axis."""
        layout = target.layout
        start = next(run.start for run in layout.columns if column < run.stop)
        size = (1, *layout.owner(column).shape)[-1]
        row = np.arange(size) + column - (column - start) % size
        partners, reach = row[row != column] if size > 1 else row, max(2 * guide.sd[column], 1.5)
        return cls(column, partners, reach, np.isin(np.arange(len(guide.sd)), partners))

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        values, count = state.values, len(state.logp)
        rows, partner = np.arange(count), rng.choice(self.partners, count)
        steps = rng.geometric(self.reach ** -rng.uniform(size=count)) * rng.choice([-1, 1], count)
        swap = values[rows, partner] - values[:, self.column]
        steps = np.where(rng.uniform(size=count) < 0.25, swap, steps)
        values[:, self.column] += steps
        values[rows, partner] -= steps
        return values, 0.0


def _features(column: Array, n_categories: int) -> Array:
    return (
        1.0 * (column == np.arange(1, n_categories))
        if 2 < n_categories <= MAX_CATEGORIES
        else column
    )


def proposal_kind(
    column: int, state: State, guide: Guide, target: Target, rng: np.random.Generator
) -> type[ColumnProposal] | type[Exchange] | None:
    """Choose the first kind that can change this column at some of these points, if any can."""
    if column < state.points.shape[1]:
        return ColumnProposal
    for kind in (ColumnProposal, Exchange):
        proposed, gain = attempt(kind.fit(column, guide, target), state, target, rng)
        if (np.isfinite(gain) & (proposed.values[:, column] != state.values[:, column])).any():
            return kind
    return None

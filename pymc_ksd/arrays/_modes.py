"""Check each mode's share of the draws, which no statistic of the scores can see.

For any density q, the mean of q(x) / p̃(x) over exact draws is 1 / Z. One q is fitted to each
cluster of draws, so these means must agree with each other.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._rows import Rows, by_rows, each_row, gathered, taken, weighted_sum
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._signs import Family, mean_family
from pymc_ksd.arrays._types import Array

MAX_MODES = 8
MAX_COLUMNS = 100
MIN_DRAWS = 40
MIN_EXCESS = 1.2  # of a whitened variance, which is 1 for exact draws of a Gaussian
MAX_VALLEY = 0.7
MAX_MISFIT = 1.0  # sd of log(q / p̃); beyond it, q may hold mass where no draw would go
MIN_ERROR = 0.2  # in log odds; less could come from such misfit


@dataclass(frozen=True)
class Ellipsoid:
    """A Gaussian that matches the target near some draws, exactly so if the target is Gaussian."""

    centre: Array
    covariance: Preconditioner

    @classmethod
    def fit(cls, sample: Sample, rows: Array) -> "Ellipsoid":
        x, s, weights = taken(sample.draws, rows), taken(sample.scores, rows), sample.weights[rows]
        covariance = Preconditioner.fit(x, s, weights)
        mean_x, mean_s = (weighted_sum(weights / weights.sum(), v) for v in (x, s))
        return cls(mean_x + covariance.times(mean_s[None])[0], covariance)

    def squared_radius(self, points: Array) -> Array:
        return (self.covariance.whiten_draws(points - self.centre) ** 2).sum(axis=1)

    @property
    def log_volume(self) -> float:
        return len(self.centre) * np.log(2 * np.pi) / 2 + self.covariance.log_determinant / 2


@dataclass(frozen=True)
class Home:
    """A cluster of draws, the Gaussian that matches the target there, and its unnormalised mass."""

    rows: Array
    ellipsoid: Ellipsoid
    log_mass: float

    @classmethod
    def fit(cls, sample: Sample, logp: Array, rows: Array) -> "Home":
        """Err high on the mass, so that other modes are not overrated."""
        ellipsoid, x = Ellipsoid.fit(sample, rows), taken(sample.draws, rows)
        shares = sample.weights[rows] / sample.weights[rows].sum()
        mean = weighted_sum(shares, x)
        covariance = sum(by_rows(lambda run: (x[run] - mean).T * shares[run] @ (x[run] - mean), x))
        # No distribution has more entropy than a Gaussian; narrow draws need the target's own.
        entropy = (np.linalg.slogdet(2 * np.pi * covariance)[1] + len(mean)) / 2
        radius = shares @ each_row(ellipsoid.squared_radius, x)
        return cls(
            rows, ellipsoid, shares @ logp[rows] + max(entropy, ellipsoid.log_volume + radius / 2)
        )


def find_clusters(sample: Sample) -> list[Array]:
    """Split the draws, again and again, wherever their density has a valley."""
    waiting = [np.arange(len(sample.draws))]
    clusters: list[Array] = []
    while waiting:
        rows = waiting.pop()
        room = (
            len(waiting) + len(clusters) + 2 <= MAX_MODES and sample.draws.shape[1] <= MAX_COLUMNS
        )
        side = _split(taken(sample.draws, rows), taken(sample.scores, rows)) if room else None
        if side is None:
            clusters.append(rows)
        else:
            waiting += [rows[side], rows[~side]]
    return sorted(clusters, key=len, reverse=True)


def _split(draws: Rows, scores: Rows) -> Array | None:
    if len(draws) < 2 * MIN_DRAWS:
        return None
    # Across modes, draws spread further than their scores imply.
    centre = weighted_sum(np.full(len(draws), 1 / len(draws)), draws)
    x = gathered(Preconditioner.fit(draws, scores).whitened(draws, scores, centre)[0])
    variances, directions = np.linalg.eigh(x.T @ x / len(x))
    deepest, side = MAX_VALLEY, None
    for direction in directions.T[variances > MIN_EXCESS][-3:]:
        along = x @ direction
        counts, edges = np.histogram(along, 80, tuple(np.quantile(along, [0.002, 0.998])))
        density = 5 * scipy.ndimage.gaussian_filter1d(counts.astype(float), 1.5, mode="constant")
        peaks = np.minimum(
            np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
        )
        depth = (density + 2 * np.sqrt(density) + 2) / peaks.clip(1)  # less than chance would give
        below = counts.cumsum()
        depth[np.minimum(below, below[-1] - below) < MIN_DRAWS] = np.inf
        if depth.min() < deepest:
            deepest, side = depth.min(), along < edges[depth.argmin() + 1]
    return side


def weigh_modes(
    clusters: list[Array], sample: Sample, logp: Array, blocks: Blocks, signs: Array
) -> tuple[Array, Family] | None:
    """Return each cluster's true share and the test, or None where they cannot be trusted."""
    log_ratios = np.full((len(logp), len(clusters)), -np.inf)
    boundary = scipy.special.chdtri(sample.draws.shape[1], 0.5)
    odd = blocks.of_draw % 2 == 1
    for index, rows in enumerate(clusters):
        for tested in (odd, ~odd):
            fitted = rows[~tested[rows]]
            if len(fitted) < MIN_DRAWS / 4:
                return None
            ellipsoid = Ellipsoid.fit(sample, fitted)
            radius = each_row(ellipsoid.squared_radius, sample.draws)
            inside = tested & (radius < boundary)
            log_ratios[inside, index] = -radius[inside] / 2 - ellipsoid.log_volume - logp[inside]
            own = log_ratios[rows[inside[rows]], index]
            if len(own) < 5 or own.std() > MAX_MISFIT:
                return None

    ratios = np.exp(log_ratios - log_ratios.max()) * sample.weights[:, None]
    sums = np.add.reduceat(ratios, blocks.starts)
    others = (sums.sum(axis=1, keepdims=True) - sums) / (len(clusters) - 1)
    totals = sums.sum(axis=0).clip(1e-300)
    family = mean_family(sums - others, signs, blocks.inflation)
    large = np.abs(np.log(totals / others.sum(axis=0).clip(1e-300))) > MIN_ERROR
    masses = np.array([sample.weights[rows].sum() for rows in clusters]) / totals
    return masses / masses.sum(), Family(family.observed * large, family.resampled)

"""Split the draws into clusters, and describe the target around each."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd._chains.sample import Sample
from pymc_ksd._runtime.rows import Rows, by_rows, each_row, gathered, taken, weighted_sum
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._types import Array

MAX_MODES = 8  # each costs two fits and two passes over the draws
MIN_DRAWS = 40  # in a cluster; fewer can neither show a valley nor fit a Gaussian
MIN_EXCESS = 1.2  # of a whitened variance, which is 1 for exact draws of a Gaussian
MAX_VALLEY = 0.7  # of the lower peak's density; two Gaussians 3 sd apart give 0.64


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
class Cluster:
    """A cluster of draws, the Gaussian that matches the target there, and its unnormalised mass."""

    rows: Array
    ellipsoid: Ellipsoid
    log_mass: float

    @classmethod
    def fit(cls, sample: Sample, rows: Array) -> "Cluster":
        """The log mass is E[log p] plus the entropy. A bound from above makes no other mode seem
        larger than it is.
        """
        ellipsoid, x = Ellipsoid.fit(sample, rows), taken(sample.draws, rows)
        shares = sample.weights[rows] / sample.weights[rows].sum()
        mean = weighted_sum(shares, x)
        covariance = sum(by_rows(lambda run: (x[run] - mean).T * shares[run] @ (x[run] - mean), x))
        # No distribution has more entropy than a Gaussian; narrow draws need the target's own.
        entropy = (np.linalg.slogdet(2 * np.pi * covariance)[1] + len(mean)) / 2
        radius = shares @ each_row(ellipsoid.squared_radius, x)
        entropy = max(entropy, ellipsoid.log_volume + radius / 2)
        return cls(rows, ellipsoid, shares @ sample.logp[rows] + entropy)


def find_clusters(sample: Sample) -> list[Array]:
    """Split the draws, again and again, wherever their density has a valley."""
    waiting = [np.arange(len(sample.draws))]
    clusters: list[Array] = []
    while waiting:
        rows = waiting.pop()
        room = len(waiting) + len(clusters) + 2 <= MAX_MODES
        side = _split(taken(sample.draws, rows), taken(sample.scores, rows)) if room else None
        if side is None:
            clusters.append(rows)
        else:
            waiting += [rows[side], rows[~side]]
    return sorted(clusters, key=len, reverse=True)


def _split(draws: Rows, scores: Rows) -> Array | None:
    """Mark one side of the deepest valley in a smoothed histogram, if there is one."""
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

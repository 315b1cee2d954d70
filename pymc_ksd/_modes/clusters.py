"""Split the draws into clusters, and describe the target around each."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd._chains.sample import Sample
from pymc_ksd._runtime.rows import (
    Rows,
    by_rows,
    each_row,
    spaced,
    taken,
    unit_columns,
    weighted_sum,
)
from pymc_ksd._stein.precondition import Preconditioner, widest
from pymc_ksd._types import Array

MAX_MODES = 8  # each costs two fits and two passes over the draws
MIN_DRAWS = 40  # in a cluster; fewer can neither show a valley nor fit a Gaussian
N_VIEWS = 3  # directions of each kind in which a valley is looked for
N_SCOUTED = 2000  # draws from which they are chosen
MAX_EIGEN = 100  # columns; past it, only the leading directions are computed
MAX_PEAKED = 2.2  # a Gaussian has 3, and two Gaussians 3 sd apart have 2.04
MIN_EXCESS = 1.2  # of a whitened variance, which is 1 for exact draws of a Gaussian
MAX_VALLEY = 0.7  # of the lower peak's density; two Gaussians 3 sd apart give 0.64


@dataclass(frozen=True)
class Ellipsoid:
    """A Gaussian that matches the target near some draws, exactly so if the target is Gaussian."""

    centre: Array
    covariance: Preconditioner

    @classmethod
    def fit(
        cls, sample: Sample, rows: Array, covariance: Preconditioner | None = None
    ) -> Ellipsoid:
        x, s, weights = taken(sample.draws, rows), taken(sample.scores, rows), sample.weights[rows]
        covariance = covariance or Preconditioner.fit(x, s, weights)
        mean_x, mean_s = (weighted_sum(weights / weights.sum(), v) for v in (x, s))
        return cls(mean_x + covariance.times(mean_s[None])[0], covariance)

    def squared_radius(self, points: Array) -> Array:
        return (self.covariance.whiten_draws(points - self.centre) ** 2).sum(axis=1)

    @property
    def log_volume(self) -> float:
        return len(self.centre) * np.log(2 * np.pi) / 2 + self.covariance.log_determinant / 2


@dataclass(frozen=True)
class Cluster:
    """Some rows of a sample. Its figures are costly, and seldom needed."""

    sample: Sample
    rows: Array
    covariance: Preconditioner | None  # if it is at hand

    @functools.cached_property
    def ellipsoid(self) -> Ellipsoid:
        return Ellipsoid.fit(self.sample, self.rows, self.covariance)

    @functools.cached_property
    def log_mass(self) -> float:
        """E[log p̃] plus a bound on the entropy, so that no other mode seems larger than it is."""
        x, shares = taken(self.sample.draws, self.rows), self.sample.weights[self.rows]
        shares = shares / shares.sum()
        mean = weighted_sum(shares, x)
        covariance = sum(by_rows(lambda run: (x[run] - mean).T * shares[run] @ (x[run] - mean), x))
        # No distribution has more entropy than a Gaussian; narrow draws need the target's own.
        entropy = (np.linalg.slogdet(2 * np.pi * covariance)[1] + len(mean)) / 2
        radius = shares @ each_row(self.ellipsoid.squared_radius, x)
        entropy = max(entropy, self.ellipsoid.log_volume + radius / 2)
        return shares @ self.sample.logp[self.rows] + entropy


def find_clusters(sample: Sample, covariance: Preconditioner) -> list[Array]:
    """Split the draws, again and again, wherever their density has a valley."""
    waiting = [np.arange(len(sample.draws))]
    clusters: list[Array] = []
    while waiting:
        rows, side = waiting.pop(), None
        if len(waiting) + len(clusters) + 2 <= MAX_MODES and len(rows) >= 2 * MIN_DRAWS:
            x, s = taken(sample.draws, rows), taken(sample.scores, rows)
            whole = len(rows) == len(sample.draws)
            side = _split(_views(x, covariance if whole else Preconditioner.fit(x, s)))
        if side is None:
            clusters.append(rows)
        else:
            waiting += [rows[side], rows[~side]]
    return sorted(clusters, key=len, reverse=True)


def _views(draws: Rows, covariance: Preconditioner) -> Array:
    """Project the draws on the few directions that are likeliest to run across modes."""
    some = draws[spaced(len(draws), N_SCOUTED)]
    centre = some.mean(axis=0)
    # Across modes, draws spread further than their scores imply.
    x = covariance.whiten_draws(some - centre)
    basis = np.eye(x.shape[1]) if x.shape[1] <= MAX_EIGEN else widest(x, x[0], N_VIEWS)
    variances, directions = np.linalg.eigh((x @ basis).T @ (x @ basis) / len(x))
    directions = basis @ directions[:, variances > MIN_EXCESS][:, -N_VIEWS:]
    # And the kurtosis less the squared skew is least for two spikes (Pearson 1916).
    y = unit_columns(some) * np.sqrt(len(some))
    squares = y * y
    peaked = (squares * squares).mean(axis=0) - (squares * y).mean(axis=0) ** 2
    columns = np.argsort(peaked)[:N_VIEWS]
    columns = columns[(peaked[columns] < MAX_PEAKED) & (peaked[columns] > 0)]

    def project(rows: Array) -> Array:
        return np.hstack([covariance.whiten_draws(rows - centre) @ directions, rows[:, columns]])

    return each_row(project, draws).T


def _split(views: Array) -> Array | None:
    """Mark one side of the deepest valley in a smoothed histogram of any view, if there is one."""
    deepest, side = MAX_VALLEY, None
    for along in views:
        low, high = np.quantile(along, [0.002, 0.998])
        if np.isclose(low, high, rtol=1e-12, atol=0):  # too close to cut into bins, as when stuck
            continue
        counts, edges = np.histogram(along, 80, (low, high))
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

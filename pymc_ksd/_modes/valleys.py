"""Ask the density whether two places are separate modes."""

from collections.abc import Callable

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._modes.clusters import Cluster
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

SAME_HEIGHT = 0.01  # in log density: more than a climb's error, and too little to matter
ON_THE_WAY = 0.1, 0.25, 0.5, 0.75, 0.9  # a narrow mode's valley lies close to it


def one_for_each_hill(clusters: list[Cluster], target: Target) -> list[Cluster]:
    """Join the clusters between which the density does not dip.

    Misplaced draws, such as a stuck chain's, leave a valley that the density does not have.
    """
    hills: list[list[Cluster]] = []
    for cluster in clusters:
        for hill in hills:
            if not dips(target.at_values, _top(hill[0]), _top(cluster), target.epsilon):
                hill.append(cluster)
                break
        else:
            hills.append([cluster])
    return sorted(map(_joined, hills), key=lambda cluster: len(cluster.rows), reverse=True)


def dips(at: Callable[[Array], State], start: Array, end: Array, epsilon: float) -> bool:
    """Whether the density is lower between two points than at either."""
    logp = at(start + np.outer([0, 1, *ON_THE_WAY], end - start)).logp
    lower_end = logp[:2].min()
    return not logp[2:].min() > lower_end - least_difference(lower_end, epsilon)


def least_difference(logp: float, epsilon: float) -> float:
    """Log densities that are closer than this count as equal."""
    return SAME_HEIGHT + 100 * epsilon * abs(logp)


def _top(cluster: Cluster) -> Array:
    """Its centre, with the discrete values of its likeliest draw."""
    likeliest = cluster.rows[cluster.sample.logp[cluster.rows].argmax()]
    return np.append(cluster.ellipsoid.centre, cluster.sample.discrete[likeliest])


def _joined(hill: list[Cluster]) -> Cluster:
    if len(hill) == 1:
        return hill[0]  # with the figures that it has at hand
    return Cluster(hill[0].sample, np.sort(np.hstack([each.rows for each in hill])), None)

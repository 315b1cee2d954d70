"""Targets with a wall or a jump: exact chains, and chains with one element off."""

import numpy as np
from scipy import special, stats

from benchmarks import targets
from benchmarks.study.common import generators, rates
from pymc_ksd.arrays import ksd_test

STEPS = np.linspace(-9, 9, 19)
HEIGHTS = np.exp(-(((STEPS[1:] + STEPS[:-1]) / 2) ** 2) / 3)
STAIRS = stats.rv_histogram((HEIGHTS, STEPS))
GRID = np.linspace(-7, 7, 1401)
STEP = stats.rv_histogram((np.diff(special.ndtr(GRID)) * np.where(GRID[1:] > 0.505, 2, 1), GRID))
# The first element's law, where its support starts, and how many normal elements follow it.
LAWS = {
    "half-normal": (stats.halfnorm(), 0, 2),
    "observed Uniform(0, θ)": (stats.pareto(20), 1, 2),
    "step": (STEP, None, 4),
    "switchpoint": (STAIRS, None, 2),
    "wall in one tail, 30 elements": (stats.truncnorm(-1.5, np.inf), -1.5, 29),
}
ERRORS = {
    "none": (0, 1),
    "shift 0.3 sd": (0.3, 1),
    "25% too wide": (0, 1.25),
    "25% too narrow": (0, 0.75),
}
CASES = [f"{law}: {error}" for law in LAWS for error in ERRORS]


def run(name, settings):
    (law, start, n_others), (shift, scale) = (
        t[key] for t, key in zip((LAWS, ERRORS), name.split(": "), strict=True)
    )
    mean, sd = law.mean(), law.std()

    def log_density(points):
        """The second element follows the first, with a correlation of 0.7."""
        z = points[:, 1:].copy()
        z[:, 0] -= (points[:, 0] - mean) / sd
        scores = np.column_stack([z[:, 0] / sd, -z])  # the law's own part is left out
        return law.logpdf(points[:, 0]) - (z**2).sum(axis=1) / 2, scores

    p_values = []
    for rng in generators(name, settings, 200 if (shift, scale) == (0, 1) else 40):
        x = targets.ar1(rng, (4, 1000, 1 + n_others), 0.7)
        pivot = mean if start is None else start  # so that the draws keep to the support
        x[..., 0] = pivot + scale * (law.ppf(special.ndtr(x[..., 0])) - pivot) + shift * sd
        x[..., 1] += (x[..., 0] - mean) / sd
        scores = log_density(x.reshape(4000, -1))[1].reshape(x.shape)
        p_values.append(ksd_test(x, scores, log_density=log_density, random_seed=rng).p_value)
    return rates(p_values)

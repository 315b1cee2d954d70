"""Level and power across 20,000 draws, past which the pair sums are approximated."""

import numpy as np

from benchmarks import targets
from benchmarks.study.common import generators, rates
from pymc_ksd.arrays import ksd_test


def exact(z):
    return targets.log_gamma(z, 3.0)[:2]


def correlated(z, rho):
    """Wrong in one correlation, which only the pair sums can see."""
    z[..., 1] = rho * z[..., 0] + np.sqrt(1 - rho**2) * z[..., 1]
    return z, -z


def shifted(z):
    z[..., 0] += 0.02
    return z, -z


ERRORS = {
    "none; skewed, ρ = 0.5": (exact, 10, 0.5),
    "mean 0.02 sd off": (shifted, 10, 0),
    "correlation 0.05 for 0": (lambda z: correlated(z, 0.05), 10, 0),
    "correlation 0.14 for 0, 50 elements": (lambda z: correlated(z, 0.14), 50, 0),
}
RUNS = {20_000: 100, 30_000: 100, 100_000: 100, 1_000_000: 50}
CASES = {
    f"{error}: {n_draws:,}": (*setting, n_draws)
    for error, setting in ERRORS.items()
    for n_draws in RUNS
    if n_draws * setting[1] <= 10**7
}


def run(name, settings):
    error, n_elements, rho, n_draws = CASES[name]
    p_values = []
    for rng in generators(name, settings, RUNS[n_draws]):
        draws, scores = error(targets.ar1(rng, (4, n_draws // 4, n_elements), rho))
        p_values.append(ksd_test(draws, scores, random_seed=rng).p_value)
    return rates(p_values)

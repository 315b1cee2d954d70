"""The Gamma and RBM problems of KSDAgg (Schrab, Guedj and Gretton 2022), beside its own rates."""

import numpy as np

from benchmarks.study.common import generators, rates
from pymc_ksd.arrays import ksd_test

GAMMA = {0: 0.02, 0.1: 0.17, 0.2: 0.43, 0.3: 0.75, 0.4: 0.915}
RBM = {0: 0.06, 0.01: 0.31, 0.02: 0.99, 0.03: 1.0}


def gamma(rng, perturbation):
    x = np.log(rng.gamma(5 + perturbation, 5, (500, 1)))
    return x, 5 - np.exp(x) / 5


def rbm(rng, noise, n_draws=1000):
    """Log density ½ xᵀBh + bᵀx + cᵀh − ½|x|², with h = ±1; the draws have noise added to B."""
    weights, b, c = rng.choice([-1.0, 1.0], (50, 40)), rng.normal(size=50), rng.normal(size=40)
    perturbed = weights + noise * rng.normal(size=weights.shape)
    x = rng.normal(size=(n_draws, 50))
    for _ in range(200):
        h = np.sign(np.tanh(x @ perturbed / 2 + c) - rng.uniform(-1, 1, (n_draws, 40)))
        x = h @ perturbed.T / 2 + b + rng.standard_normal(x.shape)
    return x, b - x + np.tanh(x @ weights / 2 + c) @ weights.T / 2


CASES = {f"RBM, noise {size}": (rbm, size, rate, 200) for size, rate in RBM.items()} | {
    f"Gamma, shape + {size}": (gamma, size, rate, 1000) for size, rate in GAMMA.items()
}


def run(name, settings):
    problem, size, published, runs = CASES[name]
    p = [
        ksd_test(*problem(rng, size), random_seed=rng).p_value
        for rng in generators(name, settings, runs)
    ]
    return rates(p) | {"ksdagg": published}

"""Exact chains that are not independent of each other."""

import numpy as np

from benchmarks import targets
from benchmarks.study.common import generators, rates
from pymc_ksd.arrays import ksd_test


def copies(rng):
    return targets.ar1(rng, (1, 1000, 5), 0.9).repeat(4, axis=0)


def shared_noise(rng, share):
    own, common = (targets.ar1(rng, (n, 1000, 5), 0.7) for n in (4, 1))
    return np.sqrt(1 - share) * own + np.sqrt(share) * common


def ensemble(rng, n_walkers=16, n_steps=2000):
    """The stretch move of Goodman and Weare (2010), from an exact start."""
    x, steps = rng.standard_normal((2, n_walkers // 2, 3)), []
    for _ in range(n_steps):
        for own, other in (x, x[::-1]):
            stretch = (1 + rng.uniform(size=(len(own), 1))) ** 2 / 2
            partner = rng.choice(other, len(own))
            proposal = partner + stretch * (own - partner)
            gain = 2 * np.log(stretch[:, 0]) + ((own**2 - proposal**2).sum(axis=1)) / 2
            accept = -rng.exponential(size=len(own)) < gain
            own[accept] = proposal[accept]
        steps.append(x.reshape(n_walkers, 3).copy())
    return np.stack(steps, axis=1)


def flattened(chains):
    return chains.swapaxes(0, 1).reshape(1, -1, chains.shape[-1])


CASES = {
    "four copies, ρ = 0.9": copies,
    "80% of the noise shared": lambda rng: shared_noise(rng, 0.8),
    "30% of the noise shared": lambda rng: shared_noise(rng, 0.3),
    "10% of the noise shared": lambda rng: shared_noise(rng, 0.1),
    "an ensemble, each walker a chain": lambda rng: ensemble(rng, n_steps=1500),
    "an ensemble, interleaved": lambda rng: flattened(ensemble(rng, n_steps=250)),
    "16 chains interleaved, ρ = 0.3": lambda rng: flattened(targets.ar1(rng, (16, 250, 3), 0.3)),
}


def run(name, settings):
    results = []
    for rng in generators(name, settings, 200):
        x = CASES[name](rng)
        results.append(ksd_test(x, -x, random_seed=rng))
    named = [
        any(word in r.declined for word in ("copies", "in step", "interleaved")) for r in results
    ]
    return rates([result.p_value for result in results]) | {"named": float(np.mean(named))}

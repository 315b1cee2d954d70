"""Models with discrete variables: PyMC's own runs, and exact draws with one probability off."""

import numpy as np
import pymc as pm

import pymc_ksd as pk
from benchmarks.study import fits
from benchmarks.study.common import generators, rates


def switchpoint(rng):
    counts = rng.poisson(np.repeat([3, 1], [25, 35]))
    change, rate = pm.DiscreteUniform("change", 0, 60), pm.Exponential("rate", 1, shape=2)
    pm.Poisson("y", pm.math.switch(np.arange(60) < change, rate[0], rate[1]), observed=counts)


def assignments(rng):
    y = rng.normal(rng.choice([-1.5, 1.5], 15))
    means, group = (
        pm.Normal("means", [-1.5, 1.5], 0.5),
        pm.Categorical("group", [0.5, 0.5], shape=15),
    )
    pm.Normal("y", means[group], 1, observed=y)


def spike_and_slab(rng):
    x = rng.normal(size=(30, 5))
    slopes = pm.Bernoulli("included", 0.5, shape=5) * pm.Normal("beta", shape=5)
    pm.Normal("y", x @ slopes, 1, observed=rng.normal(x @ [1, 0.4, 0, 0, 0]))


SAMPLED = {"switchpoint": switchpoint, "assignments": assignments, "spike and slab": spike_and_slab}
POISSON = np.exp(-3) * np.cumprod([1, *(3 / np.arange(1, 30))])
# The variable, its probabilities, and the value that the draws favour by 0.1.
EDITED = {
    "Bernoulli": (lambda: pm.Bernoulli("k", 0.3), [0.7, 0.3], 1),
    "Categorical": (lambda: pm.Categorical("k", np.full(10, 0.1)), np.full(10, 0.1), 7),
    "Poisson": (lambda: pm.Poisson("k", 3), POISSON, 0),
    "DiscreteUniform": (lambda: pm.DiscreteUniform("k", 0, 39), np.full(40, 1 / 40), 20),
}
CASES = [*SAMPLED, *(f"{name}{where}" for name in EDITED for where in (", alone", ", beside x"))]


def p_value(posterior, model, rng):
    trace = pk.compute_ksd(posterior, model=model, random_seed=rng, progressbar=False)
    return trace["ksd"]["p_value"].item()


def run(name, settings):
    if name in SAMPLED:
        runs, (rng,) = round(12 * settings.fraction), generators(name, settings, 1)
        with pm.Model() as model:
            SAMPLED[name](rng)
            posterior = pm.sample(1000 * runs, random_seed=rng, **fits.SAMPLING)["posterior"]
        pieces = (posterior.isel(draw=slice(1000 * i, 1000 * (i + 1))) for i in range(runs))
        return rates([p_value(piece, model, rng) for piece in pieces])

    kind, where = name.split(", ")
    variable, right, favoured = EDITED[kind]
    wrong = np.multiply(right, 1 - 0.1 / (1 - right[favoured]))
    wrong[favoured] = right[favoured] + 0.1
    with pm.Model() as model:
        k = variable()
        if where != "alone":
            pm.Normal("x", k / 2, 1, shape=3)
    p_values = {"right": [], "wrong": []}
    for rng in generators(name, settings, 25):
        for key, probabilities in (("right", right), ("wrong", wrong)):
            k = rng.choice(len(right), (4, 1000), p=probabilities)
            draws = {"k": k, "x": rng.normal(k[..., None] / 2, size=(4, 1000, 3))}
            p_values[key].append(p_value(fits.posterior_of(draws), model, rng))
    return rates(p_values["wrong"]) | {"false_alarms": rates(p_values["right"])["at_05"]}

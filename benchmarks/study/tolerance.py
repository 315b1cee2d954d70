"""Errors of half and of twice the tolerance in exact chains, and healthy runs of NUTS."""

import functools
from collections import Counter

import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_ksd as pk
from benchmarks import targets
from benchmarks.study import baseline, fits
from benchmarks.study.common import generators

FAULTS = "mean", "sd", "interval end", "correlation", "probability"
CASES = [f"{fault}: {size}" for fault in FAULTS for size in (0.05, 0.2)]
CASES += [f"NUTS: {name}" for name in baseline.TUNED_ON + baseline.SET_ASIDE if name != "marketing"]


@functools.cache
def model_of(size):
    with pm.Model() as model:
        pm.Normal("x", shape=int(size))
        pm.Gamma("skewed", 4, 1)
        pm.Bernoulli("flag", 0.5)
    return model


def edited(fault, error, rng, size=None, length=None):
    size, length = size or rng.choice([2, 10, 60]), length or rng.choice([250, 1000, 4000])
    z = targets.ar1(rng, (4, length, size + 2), rng.choice([0, 0.4]))
    x, chance = z[..., 2:], 0.5 + error * (fault == "probability")
    first = x[..., 0]
    if fault == "mean":
        first += error
    elif fault == "sd":
        first *= 1 + error * rng.choice([-1, 1])
    elif fault == "interval end":
        first += 2 * error * np.exp(-(((first - 1.645) / 0.6) ** 2))
    elif fault == "correlation":
        x[..., 1] = error * first + np.sqrt(1 - error**2) * x[..., 1]
    draws = {"x": x, "skewed": stats.gamma(4).ppf(special.ndtr(z[..., 0]))}
    return fits.posterior_of(draws | {"flag": 1 * (special.ndtr(z[..., 1]) < chance)}), model_of(
        int(size)
    )


def healthy(name, settings):
    model = fits.model_named(name)
    runs = round(12 * settings.fraction)
    with model:
        posterior = pm.sample(
            nuts_sampler="nutpie", random_seed=settings.seed, **fits.SAMPLING | {"chains": 4 * runs}
        )["posterior"]
    return [(posterior.isel(chain=slice(4 * run, 4 * run + 4)), model) for run in range(runs)]


def run(case, settings):
    kind, detail = case.split(": ")
    if kind == "NUTS":
        runs = healthy(detail, settings)
    else:
        runs = (
            edited(kind, float(detail), rng)
            for rng in generators(case, settings, 60 if detail == "0.2" else 20)
        )
    quiet = {"show_diagnostics": False, "return_diagnostics": True}
    outcomes = Counter(
        pk.diagnose(draws, model=model, **quiet)[1]["outcome"] for draws, model in runs
    )
    return {"runs": outcomes.total()} | {
        key: outcomes[key] for key in ("clear", "negligible", "off", "undecided")
    }

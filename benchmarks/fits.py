"""Real samplers' and approximations' draws, made once and kept in benchmarks/cache."""

import functools
import logging
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
import pymc_extras
import xarray as xr

import pymc_ksd as pk
from benchmarks import models

CACHE = Path(__file__).parent / "cache"
QUIET = {"progressbar": False}
SAMPLING = {"chains": 4, "cores": 1, "compute_convergence_checks": False, **QUIET}
APPROXIMATIONS = ("advi", "early_advi", "full_rank", "laplace", "pathfinder")

logging.getLogger("pymc").setLevel(logging.CRITICAL)
logging.getLogger("pymc_extras").setLevel(logging.CRITICAL)
warnings.simplefilter("ignore")
model_named = functools.cache(models.build)


def posterior_of(draws):
    """Label arrays of shape (chain, draw, ...)."""
    return xr.Dataset(
        {
            name: (["chain", "draw", *(f"{name}_dim_{i}" for i in range(v.ndim - 2))], v)
            for name, v in draws.items()
        }
    )


def unconstrained(posterior, model):
    """Return draws and scores of shape (chain, draw, element)."""
    trace = pk.compute_scores(posterior, model=model, progressbar=False)
    return tuple(
        np.dstack([v.values.reshape(*v.shape[:2], -1) for v in trace[name].data_vars.values()])
        for name in ("unconstrained_draws", "scores")
    )


def draws(name, method, seed):
    """Return the posterior that `method` gives for the model of this name."""
    path = CACHE / f"{name}-{method}-{seed}.npz"
    if not path.exists():
        with model_named(name) as model:
            posterior = _fit(model, method, seed)["posterior"]
        CACHE.mkdir(exist_ok=True)
        np.savez(path, **{rv.name: posterior[rv.name].values for rv in model.free_RVs})
    return posterior_of(dict(np.load(path)))


def reference(name):
    """Stan's draws where posteriordb has them, and otherwise our long NUTS run."""
    if name in models.REFERENCES:
        return posterior_of(models.stan_draws(name))
    return draws(name, "nuts", 1)


def _fit(model, method, seed):
    size = sum(value.size for value in model.initial_point().values())
    optimiser = {"obj_optimizer": pm.adagrad_window(learning_rate=0.01), "random_seed": seed}
    match method:
        case "nuts":
            settings = {"nuts_sampler": "nutpie", "target_accept": 0.9}
            return pm.sample(15_000, random_seed=seed, **settings, **SAMPLING)
        case "metropolis":
            length = min(20_000, 100_000 // size)
            return pm.sample(length, tune=1500, step=pm.Metropolis(), random_seed=seed, **SAMPLING)
        case "advi":
            fitted = pm.fit(40_000, **optimiser, **QUIET)
        case "early_advi":
            fitted = pm.fit(2000, random_seed=seed, **QUIET)
        case "full_rank":
            fitted = pm.fit(40_000, "fullrank_advi", **optimiser, **QUIET)
        case "laplace":
            return pymc_extras.fit_laplace(draws=1000, random_seed=seed, **QUIET)
        case "pathfinder":
            settings = {"importance_sampling": None, "num_paths": 1, "num_draws": 1000}
            return pymc_extras.fit_pathfinder(random_seed=seed, **settings, **QUIET)
    return fitted.sample(1000, random_seed=seed)

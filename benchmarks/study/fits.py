"""Real samplers' and approximations' draws, made once and kept in benchmarks/cache."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pymc_extras
import xarray as xr

from benchmarks.study import models
from pymc_ksd._model.scoring import score_traces
from pymc_ksd._trace.containers import as_trace
from pymc_ksd._trace.tables import stated_errors
from pymc_ksd.arrays import ksd_test

CACHE = Path(__file__).parents[1] / "cache"
SIZES = ("mean_shift", "sd_ratio", "mean_shift_se", "log_sd_ratio_se")
QUIET = {"progressbar": False}
SAMPLING = {"chains": 4, "cores": 1, "compute_convergence_checks": False, **QUIET}
APPROXIMATIONS = ("advi", "early_advi", "full_rank", "laplace", "pathfinder")

model_named = functools.cache(models.build)


def posterior_of(draws):
    """Label arrays of shape (chain, draw, ...)."""
    return xr.Dataset(
        {
            name: (["chain", "draw", *(f"{name}_dim_{i}" for i in range(v.ndim - 2))], v)
            for name, v in draws.items()
        }
    )


def score(posterior, model):
    return score_traces([as_trace(posterior)], model, check_model=False)[0]


def log_density_of(scored):
    """The function that `ksd_test` takes, for a model without discrete variables."""
    return lambda points: scored.target.log_density(points, np.empty((len(points), 0), dtype=int))


def worst_element(scored, edited):
    """Return the element that heads the verdict on edited unconstrained draws, or None."""
    log_density = log_density_of(scored)
    scores = log_density(np.vstack(list(edited)))[1].reshape(edited.shape)
    result = ksd_test(edited, scores, log_density=log_density)
    table = pd.DataFrame({name: getattr(result, name) for name in SIZES})
    sizes = stated_errors(table.assign(p_value=result.element_p_values), 0.01).abs().sum(axis=1)
    return sizes.argmax() if result.p_value <= 0.01 and sizes.max() > 0 else None


def modes(trace):
    return json.loads(trace["ksd"].attrs["modes"])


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

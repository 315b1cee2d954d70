"""Steps that run in a process of their own. Nothing of pymc-ksd is loaded before it is timed."""

import time

import numpy as np
import pymc as pm

from benchmarks.study import models


def build(name):
    if name != "100,000 rows":
        return models.build(name)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 5))
    with pm.Model() as model:
        mean = x @ pm.Normal("beta", shape=5)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(x.sum(axis=1)))
    return model


def _check(trace, model):
    start = time.perf_counter()
    import pymc_ksd as pk

    pk.compute_ksd(trace, model=model, progressbar=False)
    return time.perf_counter() - start


def sample_and_check(name, path):
    """Return the seconds that each takes in one process, and save the trace."""
    with build(name) as model:
        start = time.perf_counter()
        trace = pm.sample(random_seed=1, progressbar=False)
    seconds = time.perf_counter() - start
    trace.to_netcdf(path)
    return seconds, _check(trace, model)


def check_saved(name, path):
    import arviz as az

    return _check(az.from_netcdf(path), build(name))

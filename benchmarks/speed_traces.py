"""Steps that run in a process of their own. Nothing of pymc-ksd is loaded before it is timed."""

import time

import numpy as np
import pymc as pm

from benchmarks.study import models

TUNED_ON = "kidiq", "radon", "wells", "gp", "horseshoe", "large_data"
SET_ASIDE = "robust", "item_response", "smooth_trend", "smoothing", "mixture", "marketing"
QUIET = {"progressbar": False, "random_seed": 1}


def _timed(name, trace, model):
    start = time.perf_counter()
    import pymc_ksd as pk

    getattr(pk, name)(trace, model=model, progressbar=False)
    return time.perf_counter() - start


def sample_and_check(name, sampler, path):
    """Return the seconds that each takes in one process, and save the trace."""
    with models.build(name) as model:
        start = time.perf_counter()
        trace = pm.sample(chains=4, cores=2, nuts_sampler=sampler, **QUIET)
    seconds = time.perf_counter() - start
    checking = _timed("diagnose", saved := trace.copy(), model)
    assert "ksd" in saved
    trace["posterior"].to_netcdf(path)
    return seconds, checking


def check_saved(name, path):
    import xarray as xr

    return _timed("diagnose", xr.open_dataset(path), models.build(name))


def after_advi(name, function):
    """Time it on a saved fit, in a process that has compiled nothing for this model."""
    from benchmarks.study import fits

    return _timed(function, fits.draws(name, "advi", 1), models.build(name))


def compile_pairs():
    from pymc_ksd.arrays import ksd_test

    ksd_test(x := np.random.default_rng(0).normal(size=(200, 2)), -x)


def nutpie_to_ess(name):
    """Compile, tune, and draw as many as an ESS of 400 takes, with the faster adaptation."""
    import nutpie

    from benchmarks.study import baseline

    model, start = models.build(name), time.perf_counter()
    compiled = nutpie.compile_pymc_model(model)
    compiling, names = time.perf_counter() - start, [rv.name for rv in model.free_RVs]
    kinds = ["diag", "low_rank"][: 1 + (compiled.n_dim <= 100)]  # past that, low_rank is far slower
    return compiling + min(baseline.cost(compiled, names, kind, 1, cores=2)[1] for kind in kinds)


def slow_gradient():
    """A robust regression on 120,000 rows, beside a flag that only moves can test."""
    import pymc_ksd as pk
    from benchmarks.study.fits import posterior_of

    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mean, scale = pm.Normal("mean"), pm.LogNormal("scale")
        pm.StudentT("y", 4, mu=mean, sigma=scale, observed=rng.standard_t(4, 120_000))
        fit = posterior_of(
            {"mean": rng.normal(0, 0.004, (1, 4000)), "scale": rng.lognormal(0, 0.003, (1, 4000))}
        )
        pk.compute_scores(fit.isel(draw=[0, 1]))
        seconds = {name: _timed(name, fit, model) for name in ("compute_scores", "refine")}
        pm.Bernoulli("flag", 0.5)
        fit["flag"] = ("chain", "draw"), rng.integers(2, size=(1, 4000))
        pk.compute_scores(fit.isel(draw=[0, 1]))
        return seconds | {"diagnose": _timed("diagnose", fit, model)}

"""Traces and models for tests, built without the code under test."""

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

import pymc_ksd as pk

PYMC_5 = pm.__version__.startswith("5.")
UNCOMPILED = "FAST_COMPILE"  # for work beside the code under test, where compiling costs most
COMPILED = {"mode": None}  # any compile_kwargs make it compile at once
SCHOOLS = ["Choate", "Écija $1 <b>", "St. Paul's"]


def from_groups(**groups):
    return az.InferenceData(**groups) if PYMC_5 else xr.DataTree.from_dict(groups)


def group(trace, name):
    found = trace[name]
    return found.to_dataset() if isinstance(found, xr.DataTree) else found


def group_names(trace):
    return sorted(trace)


def edited(trace, **changes):
    """A new trace in which each named group has been passed through a function."""
    groups = {name: group(trace, name) for name in trace}
    return from_groups(**groups | {name: edit(groups[name]) for name, edit in changes.items()})


def make_trace(draws, model):
    """Label arrays of shape (chain, draw, ...) as PyMC would."""
    arrays = {}
    for name, values in draws.items():
        dims = model.named_vars_to_dims.get(name) or [None] * (values.ndim - 2)
        dims = ["chain", "draw", *(d or f"{name}_dim_{i}" for i, d in enumerate(dims))]
        coords = [
            list(model.coords.get(d) or range(n)) for d, n in zip(dims, values.shape, strict=True)
        ]
        arrays[name] = xr.DataArray(values, coords, dims)
    return from_groups(posterior=xr.Dataset(arrays))


def prior_draws(model, n_draws=1000, seed=1):
    values = pm.draw(model.free_RVs, n_draws, random_seed=seed, mode=UNCOMPILED)
    values = values if isinstance(values, list) else [values]
    return {
        rv.name: v.reshape(2, -1, *v.shape[1:])
        for rv, v in zip(model.free_RVs, values, strict=True)
    }


def sample(model, draws=500, **kwargs):
    defaults = dict(chains=2, cores=1, tune=500, progressbar=False, random_seed=1)
    with model:
        return pm.sample(
            draws, **defaults | {"nuts_sampler": "pymc"} | kwargs, compute_convergence_checks=False
        )


def regression(prior_sd=5.0):
    rng = np.random.default_rng(3)
    x = rng.normal(1, 1, 60)
    with pm.Model(coords={"term": ["const", "x"]}) as model:
        data = pm.Data("x", x)
        beta = pm.Normal("beta", 0, prior_sd, dims="term")
        sigma = pm.HalfNormal("sigma", 2)
        pm.Deterministic("forecast", beta[1] * pm.Data("x_new", 1.0))
        y = pm.Data("y_data", 1 + 2 * x + rng.normal(size=60))
        pm.Normal("y", beta[0] + beta[1] * data, sigma, observed=y, shape=data.shape)
    return model


def labels_tested(trace):
    """The elements' names on the scale that was tested, as plot_ksd gives them."""
    return list(pk.plot_ksd(trace, backend="plotly").viz["figure"].item().layout.yaxis.ticktext)


def verdict(trace, model=None, **settings):
    quiet = {"show_diagnostics": False, "return_diagnostics": True}
    return pk.diagnose(trace, model=model, **quiet | settings)[1]

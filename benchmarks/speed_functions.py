"""Every public function, ready to be timed on exact draws of a given size."""

import contextlib
import io

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import xarray as xr

import pymc_ksd as pk
from pymc_ksd import arrays

MAX_GRAM = 10_000


def on_arrays(n_draws, n_elements):
    x = np.random.default_rng(1).normal(size=(4, n_draws // 4, n_elements))
    s = -x
    calls = {
        "ksd_test": lambda: arrays.ksd_test(x, s),
        "ksd_squared": lambda: arrays.ksd_squared(x, s),
        "stein_thin": lambda: arrays.stein_thin(x, s, 100),
        "stein_mean": lambda: arrays.stein_mean(np.sin(x), x, s),
        "witness": lambda: arrays.witness(x, s, x[0, :250]),
        "spectrum": lambda: arrays.spectrum(x, s),
    }
    if n_draws <= MAX_GRAM:
        calls["stein_weights"] = lambda: arrays.stein_weights(x, s)
        calls["independent_test"] = lambda: arrays.independent_test(x, s)
    return {f"arrays.{name}": call for name, call in calls.items()}


def exact_trace(n_draws, n_elements, sd=1.0):
    """Return a model and its draws, whose first element has this sd where it should have 1."""
    rng, shape = np.random.default_rng(1), (4, n_draws // 4)
    with pm.Model() as model:
        pm.LogNormal("scale")
        pm.Normal("x", shape=n_elements - 1)
    x = rng.normal(size=(*shape, n_elements - 1))
    draws = {"scale": rng.lognormal(0, sd, shape), "x": x}
    dims = ("chain", "draw", "x_dim_0")
    return model, xr.Dataset({name: (dims[: v.ndim], v) for name, v in draws.items()})


def on_traces(n_draws, n_elements):
    model, posterior = exact_trace(n_draws, n_elements)
    narrow = exact_trace(n_draws, n_elements, sd=0.7)[1]
    given = {"model": model, "progressbar": False}
    trace = pk.compute_ksd(posterior, **given)
    table = pk.compare({"exact": posterior, "narrow": narrow}, **given)
    spectrum = pk.spectrum(posterior, **given)

    flagged = pk.compute_ksd(narrow, **given)

    def drawn(plot, subject):
        plot(subject, backend="matplotlib").viz["figure"].item().canvas.draw()
        plt.close("all")

    def guarded(tool, *arguments):
        with contextlib.suppress(pk.KSDError):  # a refusal takes as long
            tool(posterior, *arguments, **given)

    def diagnose():
        with contextlib.redirect_stdout(io.StringIO()):
            pk.diagnose(trace, **given)

    calls = {
        "compute_ksd": lambda: pk.compute_ksd(posterior, **given),
        "compute_ksd, flagged draws": lambda: pk.compute_ksd(narrow, **given),
        "compute_scores": lambda: pk.compute_scores(posterior, **given),
        "diagnose, results at hand": diagnose,
        "refine": lambda: pk.refine(narrow, **given),
        "impact": lambda: pk.impact(narrow, **given),
        "impact, after diagnose": lambda: pk.impact(flagged),
        "summary": lambda: pk.summary(trace),
        "compare, two traces": lambda: pk.compare({"a": posterior, "b": narrow}, **given),
        "assert_samples_posterior": lambda: pk.testing.assert_samples_posterior(posterior, model),
        "stein_thin": lambda: guarded(pk.stein_thin, 100),
        "stein_mean": lambda: pk.stein_mean(posterior, **given),
        "witness": lambda: pk.witness(posterior, at=posterior.isel(draw=slice(63)), **given),
        "spectrum": lambda: pk.spectrum(posterior, **given),
        "plot_impact": lambda: drawn(pk.plot_impact, flagged),
        "plot_cause": lambda: drawn(pk.plot_cause, flagged),
        "plot_ksd": lambda: drawn(pk.plot_ksd, trace),
        "plot_witness": lambda: drawn(pk.plot_witness, trace),
        "plot_ksd_evolution": lambda: drawn(pk.plot_ksd_evolution, trace),
        "plot_compare": lambda: drawn(pk.plot_compare, table),
        "plot_spectrum": lambda: drawn(pk.plot_spectrum, spectrum),
    }
    if n_draws <= MAX_GRAM:
        calls["stein_weights"] = lambda: guarded(pk.stein_weights)
    return calls

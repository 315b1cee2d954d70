"""The toolbox, compare and the assertion, on traces."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import edited, group, make_trace

import pymc_ksd as pk
from pymc_ksd._model.density import Density


def widened(trace, factor):
    return edited(trace, posterior=lambda p: p.assign(mu=2 + factor * (p["mu"] - 2)))


@pytest.mark.parametrize("regularize", [False, True])
def test_thinning_keeps_groups_aligned_and_forfeits_the_p_value(regularize, fitted, capsys):
    model, trace = fitted
    with model:
        pm.compute_log_likelihood(trace, progressbar=False)
        thinned = pk.stein_thin(pk.compute_ksd(trace), 120, regularize=regularize)
    assert type(thinned) is type(trace) and "ksd" not in thinned
    kept = group(thinned, "posterior")
    source = {dim: xr.Variable("i", kept[f"source_{dim}"].values) for dim in ("chain", "draw")}
    for name, variable in (("posterior", "beta"), ("sample_stats", "lp"), ("log_likelihood", "y")):
        assert thinned[name][variable].shape[:2] == (1, 120)
        np.testing.assert_array_equal(thinned[name][variable][0], trace[name][variable].sel(source))
    xr.testing.assert_identical(group(thinned, "observed_data"), group(trace, "observed_data"))
    assert pk.diagnose(thinned, model=model) and "were chosen" in capsys.readouterr().out
    assert np.isnan(pk.summary(thinned).loc["joint", "p_value"])


def test_regularised_thinning_takes_an_element_that_never_moved(exact, prior_model):
    trace = edited(exact, posterior=lambda p: p.assign(mu=p["mu"] * 0 + 0.3))
    thinned = pk.stein_thin(trace, 100, model=prior_model, regularize=True)
    assert abs(np.log(thinned["posterior"]["sigma"]).mean()) < 0.1


def test_weights_and_thinning_repair_a_wide_sample(exact, prior_model):
    trace = widened(exact, 1.6)
    mu = group(trace, "posterior")["mu"]
    assert mu.weighted(pk.stein_weights(trace, model=prior_model)).std() == pytest.approx(
        3, rel=0.05
    )
    thinned = pk.stein_thin(trace, 200, model=prior_model)
    assert thinned["posterior"]["mu"].std() == pytest.approx(3, rel=0.1)


def test_means_of_free_variables_and_deterministics(exact, prior_model):
    trace = edited(exact, posterior=lambda p: p.assign(spread=p["sigma"] * p["z"]))
    table = pk.stein_mean(trace, model=prior_model, var_names=["mu", "spread"])
    assert list(table.index[:2]) == ["mu", "spread[Choate, 2019]"]
    truth = [2, *np.exp(0.125) * np.arange(6)]
    assert (np.abs(table["mean"] - truth) < 4 * table["mcse"] + 1e-9).all()
    assert table["mcse"].max() < 0.02


def test_the_witness_and_the_spectrum_are_labelled(exact, prior_model):
    trace = widened(exact, 1.6)
    points = group(trace, "posterior").isel(chain=[0], draw=[0, 1])
    points["mu"] = points["mu"].copy(data=[[-4.0, 8.0]])
    found = pk.witness(trace, model=prior_model, at=points)
    assert found["z"].dims == ("chain", "draw", "school", "year")
    assert list(np.sign(found["mu"].values[0])) == [1, -1]
    shares = pk.spectrum(trace, model=prior_model)["share"].groupby("kind").sum()
    assert shares.idxmax() == "scale" and shares.sum() == pytest.approx(1)


def test_draws_with_discrete_variables_are_not_thinned(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.Bernoulli("k", 0.5))
    trace = make_trace({"k": np.ones((1, 50)), "x": rng.normal(size=(1, 50))}, model)
    with pytest.raises(pk.UnsupportedModelError, match="discrete k"):
        pk.stein_thin(trace, 5, model=model)


@pytest.fixture
def samplers(rng):
    with pm.Model() as model:
        pm.Normal("x", shape=3)
    settings = {
        "few": (0, 1, 150),
        "many": (0, 1, 4000),
        "off": (0.35, 1, 4000),
        "far": (1, 0.5, 300),
    }
    draws = {name: rng.normal(m, sd, (1, n, 3)) for name, (m, sd, n) in settings.items()}
    return model, {name: make_trace({"x": x}, model) for name, x in draws.items()}


def test_compare_ranks_by_bias_and_not_by_the_number_of_draws(samplers, monkeypatch):
    model, traces = samplers
    compiled, compile_density = [], Density.__init__
    monkeypatch.setattr(Density, "__init__", lambda *a: compiled.append(compile_density(*a)))
    traces["many"]["posterior"].attrs["sampling_time"] = 4.0
    table = pk.compare(traces, model=model, seconds={"off": 2.0})
    assert len(compiled) == 1
    assert list(table.index[2:]) == ["off", "far"]
    assert table["tied_with"].to_dict() == {"few": "many", "many": "few", "off": "", "far": ""}
    timed = table.loc[["many", "off"]]
    np.testing.assert_allclose(timed["ess_per_second"], timed["stein_ess"] / [4, 2])
    reordered = pk.compare(dict(reversed(traces.items())), model=model, seconds={"off": 2.0})
    pd.testing.assert_frame_equal(reordered, table, check_exact=True)


def test_compares_standard_error_matches_the_spread_over_reruns(samplers, rng):
    model, _ = samplers
    traces = {i: make_trace({"x": rng.normal(0.4, 1, (1, 300, 3))}, model) for i in range(30)}
    table = pk.compare(traces, model=model)
    assert table["se"].mean() == pytest.approx(table["bias"].std(), rel=0.4)


def test_compare_puts_an_untestable_trace_last_and_names_a_faulty_one(samplers):
    model, traces = samplers
    table = pk.compare(traces | {"a": traces["many"].isel(draw=slice(5))}, model=model)
    assert table.index[-1] == "a" and np.isnan(table.loc["a", "bias"])
    broken = edited(traces["few"], posterior=lambda p: p * np.nan)
    with pytest.raises(pk.KSDError, match="In trace 'broken': x is NaN"):
        pk.compare(traces | {"broken": broken}, model=model)


def test_the_assertion_carries_the_verdict(samplers):
    model, traces = samplers
    pk.testing.assert_samples_posterior(traces["many"], model)
    assert "ksd" not in traces["many"]
    with pytest.raises(AssertionError, match="sd too high"):
        pk.testing.assert_samples_posterior(traces["off"], model)
    with pytest.raises(AssertionError, match="too few effective draws"):
        pk.testing.assert_samples_posterior(traces["many"].isel(draw=slice(5)), model)

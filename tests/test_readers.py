"""The verdict, the assertion, compare and the plots all read one result."""

import matplotlib
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import from_groups, group, make_trace

import pymc_ksd as pk
from benchmarks import targets

matplotlib.use("agg")


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    return model


def test_draws_that_nothing_tested_are_not_cleared(rng, capsys):
    with pm.Model() as model:
        pm.Multinomial("k", 20, [0.9, 0.05, 0.05])
    trace = make_trace({"k": rng.multinomial(20, [0.05, 0.05, 0.9], (4, 250))}, model)
    assert pk.diagnose(trace, model=model)
    assert "Nothing found" not in capsys.readouterr().out
    with pytest.raises(AssertionError):
        pk.testing.assert_samples_posterior(trace, model)


@pytest.mark.parametrize("beside", [True, False])
def test_a_wrong_discrete_variable_shows_in_every_reader(beside, rng):
    with pm.Model() as model:
        pm.Bernoulli("k", 0.1)
        if beside:
            pm.Normal("x")
    x = {"x": rng.normal(size=(2, 500))} if beside else {}
    traces = {p: make_trace({"k": rng.binomial(1, p, (2, 500))} | x, model) for p in (0.9, 0.1)}
    table = pk.compare(traces, model=model)
    assert list(table.index) == [0.1, 0.9] and list(table["tied_with"]) == ["", ""]
    for p, trace in traces.items():
        assert pk.diagnose(trace, model=model) is (p == 0.9)
        if beside:
            title = pk.plot_witness(trace).viz["figure"].item().axes[0].get_title()
            assert (title == "Nothing found") is (p == 0.1)


def test_compare_gives_the_figures_of_the_verdict(normal, rng):
    settings = {"exact": (0, 1), "collapsed": (3, 0.01), "wide": (0, 1.5)}
    traces = {
        n: make_trace({"x": rng.normal(*s, (2, 500, 2))}, normal) for n, s in settings.items()
    }
    table = pk.compare(traces, model=normal)[["p_value", "stein_ess"]]
    for name, trace in traces.items():
        joint = pk.summary(pk.compute_ksd(trace, model=normal)).loc["joint"]
        assert list(table.loc[name]) == list(joint[table.columns])


def test_a_trace_without_a_p_value_is_tied_with_none(normal, rng):
    draws = {"a": rng.normal(size=(2, 500, 2)), "b": rng.normal(size=(2, 500, 2))}
    draws["slow"] = rng.normal(0, 0.01, (2, 500, 2)).cumsum(axis=1)
    table = pk.compare(
        {name: make_trace({"x": x}, normal) for name, x in draws.items()}, model=normal
    )
    assert table["tied_with"].to_dict() == {"a": "b", "b": "a", "slow": ""}


def test_a_sound_but_short_run_ranks_above_a_bad_fit_and_a_far_slow_one_below(normal, rng):
    draws = {"short": targets.ar1(rng, (1, 500, 2), 0.7), "bad": rng.normal(0, 0.3, (1, 500, 2))}
    draws["far"] = 50 + targets.ar1(rng, (1, 500, 2), 0.999)
    traces = {name: make_trace({"x": x}, normal) for name, x in draws.items()}
    table = pk.compare(traces, model=normal)
    assert pk.compute_ksd(traces["short"], model=normal)["ksd"].attrs["doubt"] == "few"
    assert list(table.index) == ["short", "bad", "far"] and not table["tied_with"].any()


def test_an_error_is_sized_at_any_level(normal, rng, capsys):
    z = rng.normal(size=(2, 500, 2))
    for shift in np.arange(0, 0.2, 0.004):  # grow the error until only a lax level finds it
        trace = make_trace({"x": z - z.mean(axis=(0, 1)) + [shift, 0]}, normal)
        if pk.compute_ksd(trace, model=normal)["ksd"]["p_value"] < 0.1:
            break
    assert trace["ksd"]["p_value"] > 0.05 and pk.diagnose(trace, alpha=0.1)
    assert f"mean {shift:.2f} sd too high" in capsys.readouterr().out.splitlines()[2]


@pytest.mark.parametrize("dim", ["sample", "draw"])
@pytest.mark.parametrize("size", [200, 300])
def test_thinning_leaves_data_alone_whatever_their_dims(dim, size, normal, rng):
    posterior = group(make_trace({"x": rng.normal(size=(1, 200, 2))}, normal), "posterior")
    data = xr.Dataset({"y": (dim, rng.normal(size=size))})
    pointwise = xr.Dataset({"y": (("chain", "draw", "sample"), rng.normal(size=(1, 200, size)))})
    trace = from_groups(posterior=posterior, observed_data=data, log_likelihood=pointwise)
    thinned = pk.stein_thin(trace, 10, model=normal)
    xr.testing.assert_identical(group(thinned, "observed_data"), data)
    kept = thinned["posterior"]["source_draw"].values
    np.testing.assert_array_equal(thinned["log_likelihood"]["y"], pointwise["y"][:, kept])

"""Traces as users really keep them, and traces that cannot be scored."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import (
    PYMC_5,
    edited,
    from_groups,
    group,
    group_names,
    make_trace,
    regression,
    sample,
)
from scipy import special

import pymc_ksd as pk


def table(trace, model, **kwargs):
    return pk.summary(pk.compute_ksd(trace, model=model, extend_inferencedata=False, **kwargs))


def shuffled(posterior, dim):
    return posterior.isel({dim: np.random.default_rng(0).permutation(posterior.sizes[dim])})


SAME_DRAWS = {
    "transposed": lambda p: p.transpose("year", "draw", "school", "chain"),
    "reordered coords": lambda p: p.isel(school=[2, 0, 1], year=[1, 0]),
    "shuffled draws": lambda p: shuffled(p, "draw"),
    "stacked": lambda p: p.stack(sample=("chain", "draw")),
    "stacked and shuffled": lambda p: shuffled(p.stack(sample=("draw", "chain")), "sample"),
    "stacked and saved": lambda p: p.stack(sample=("chain", "draw")).reset_index("sample"),
    "no coords": lambda p: p.drop_vars(list(p.coords)),
    "other dim names": lambda p: p.rename(school="z_dim_0", year="z_dim_1").transpose(),
    "years as text": lambda p: p.assign_coords(year=["2019", "2021"]).isel(year=[1, 0]),
    "with log values": lambda p: p.assign(sigma_log__=np.log(p["sigma"])),
    "with outdated log values": lambda p: p.assign(sigma_log__=1 + np.log(p["sigma"])),
    "only log values": lambda p: p.assign(sigma_log__=np.log(p["sigma"])).drop_vars("sigma"),
    "float32": lambda p: p.astype("float32"),
}


@pytest.mark.parametrize("name", SAME_DRAWS)
def test_the_same_draws_give_the_same_result(name, exact, prior_model):
    changed = edited(exact, posterior=SAME_DRAWS[name])
    pd.testing.assert_frame_equal(table(changed, prior_model), table(exact, prior_model), rtol=1e-3)


def test_a_bare_posterior_gives_the_same_result(exact, prior_model):
    expected = table(exact, prior_model)
    for bare in (az.extract(exact), exact["posterior"]):
        pd.testing.assert_frame_equal(table(bare, prior_model), expected)


def test_a_random_subset_keeps_every_draw(exact, prior_model):
    subset = shuffled(az.extract(exact), "sample").isel(sample=slice(333))
    trace = pk.compute_ksd(subset, model=prior_model)
    assert trace["ksd"].attrs["n_draws"] == 333
    assert not pk.diagnose(trace)


@pytest.mark.parametrize(
    "selection",
    [{"chain": 0}, {"chain": [1]}, {"draw": slice(100, None)}, {"draw": slice(None, None, 3)}],
)
def test_a_selection_equals_a_clean_trace_of_those_draws(selection, fitted):
    model, trace = fitted
    posterior = group(trace, "posterior").isel(selection)
    shape = (-1, posterior.sizes["draw"])
    draws = {"beta": posterior["beta"].values.reshape(*shape, 2)}
    clean = make_trace(draws | {"sigma": posterior["sigma"].values.reshape(shape)}, model)
    for selected in (trace.isel(**selection), edited(trace, posterior=lambda p: posterior)):
        pd.testing.assert_frame_equal(table(selected, model), table(clean, model))


def test_a_thinned_trace_passes(fitted):
    import arviz_stats

    model, trace = fitted
    thinned = arviz_stats.thin(group(trace, "posterior"), sample_dims="draw", factor=2)
    assert not pk.diagnose(thinned, model=model)


def test_a_float32_trace_is_no_mismatch(fitted):
    model, trace = fitted
    groups = ("posterior", "observed_data", "constant_data")
    assert not pk.diagnose(
        edited(trace, **dict.fromkeys(groups, lambda g: g.astype("float32"))), model=model
    )


def test_a_thousand_short_chains(prior_model, exact):
    draws = {
        n: a.values.reshape(1000, 1, *a.shape[2:]) for n, a in group(exact, "posterior").items()
    }
    draws = {name: values.repeat(3, axis=1) for name, values in draws.items()}
    assert not pk.diagnose(make_trace(draws, prior_model), model=prior_model)
    draws["mu"] += 0.9
    assert pk.diagnose(make_trace(draws, prior_model), model=prior_model)


def test_files_opened_lazily_in_either_container(fitted, tmp_path):
    model, trace = fitted
    trace.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
    for opened in (az.from_netcdf(tmp_path / "trace.nc"), xr.open_datatree(tmp_path / "trace.nc")):
        assert pk.compute_ksd(opened, model=model) is opened
        pd.testing.assert_frame_equal(pk.summary(opened), table(trace, model))


def test_the_trace_that_arviz_bundles():
    trace = az.load_arviz_data("non_centered_eight")
    with pm.Model(coords={"school": trace["posterior"]["school"].values}):
        effects = pm.Normal("theta_t", dims="school")
        theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * effects
        sd = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
        pm.Normal("obs", theta, sd, observed=[28, 8, -3, 7, -1, 1, 18, 12.0], dims="school")
        assert not pk.diagnose(trace)
    assert "theta_t[Choate]" in pk.summary(trace).index


def assert_refused(trace, model, error, pattern):
    before = group_names(trace)
    with pytest.raises(error, match=pattern) as caught:
        pk.compute_ksd(trace, model=model)
    assert type(caught.value) is error
    assert group_names(trace) == before


def with_value(name, value):
    def edit(posterior):
        posterior = posterior.copy(deep=True)
        posterior[name][2, 5] = value
        return posterior

    return edit


@pytest.mark.parametrize(
    ("edit", "error", "pattern"),
    [
        (with_value("mu", np.nan), pk.KSDError, "mu is NaN .* in 1 of 1,000 .* chain 2, draw 5"),
        (with_value("z", np.inf), pk.KSDError, "z is NaN or infinite"),
        (with_value("sigma", -1), pk.KSDError, "sigma lies outside its support"),
        (with_value("sigma", 0), pk.KSDError, "rounded onto a bound.*include_transformed"),
        (with_value("mu", 1e120), pk.KSDError, "overflows"),
        (lambda p: p.drop_vars("z"), pk.KSDError, "lacks z.*var_names"),
        (lambda p: p.isel(draw=slice(0)), pk.KSDError, "0 draws"),
        (lambda p: p.mean(("chain", "draw")), pk.KSDError, "neither chain nor draw"),
        (lambda p: p.isel(school=[0, 1]), pk.TraceMismatchError, r"z has shape \(2, 2\)"),
        (lambda p: p.assign_coords(year=[2019, 2020]), pk.TraceMismatchError, "other labels"),
        (lambda p: p.rename(mu="a", z="b", sigma="c"), pk.TraceMismatchError, "none of the"),
    ],
)
def test_draws_that_cannot_be_scored(edit, error, pattern, exact, prior_model):
    assert_refused(edited(exact, posterior=edit), prior_model, error, pattern)


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        (lambda: pm.Dirichlet("x", np.ones(3)), "simplex"),
        (lambda: pm.ZeroSumNormal("x", shape=3), "zerosum"),
    ],
)
def test_draws_off_a_constraint(variable, name, rng):
    with pm.Model() as model:
        variable()
    trace = make_trace({"x": rng.uniform(size=(1, 100, 3))}, model)
    assert_refused(trace, model, pk.KSDError, f"x breaks its {name} constraint")


def test_no_density_beside_a_finite_gradient(rng):
    with pm.Model() as model:
        pm.Potential("wall", pm.math.switch(pm.Normal("x") > 0, 0, -np.inf))
    trace = make_trace({"x": rng.normal(size=(1, 100))}, model)
    assert_refused(trace, model, pk.KSDError, "log density of wall is -inf")


def test_an_undefined_score(rng):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("root", (x > 0) * pm.math.sqrt(pm.math.maximum(x, 0)))
    assert_refused(make_trace({"x": rng.normal(size=(1, 100))}, model), model, pk.KSDError, "score")


ROUNDING = {
    "beta": (lambda: pm.Beta("x", 0.05, 0.05), "x_logodds__"),
    "dirichlet": (lambda: pm.Dirichlet("x", np.full(3, 0.01)), "x_simplex__"),
    "gamma": (lambda: pm.Gamma("x", 0.001, 1), "x_log__"),
}


def exact_unconstrained(name, rng):
    shape = {"beta": 0.05, "dirichlet": 0.01, "gamma": 0.001}[name]
    size = (4, 1000, 3)
    logs = np.log(rng.gamma(shape + 1, size=size)) + np.log(rng.uniform(size=size)) / shape
    if name == "gamma":
        return logs[..., 0], np.exp(logs[..., 0])
    shares = special.softmax(logs if name == "dirichlet" else logs[..., :2], axis=-1)
    if name == "beta":
        return logs[..., 0] - logs[..., 1], shares[..., 0]
    return (logs - logs.mean(axis=-1, keepdims=True))[..., :2], shares


@pytest.mark.parametrize("name", ROUNDING)
def test_rounded_draws_are_not_blamed_on_the_sampler(name, rng):
    variable, value_name = ROUNDING[name]
    with pm.Model() as model:
        variable()
    unconstrained, x = exact_unconstrained(name, rng)
    assert_refused(make_trace({"x": x}, model), model, pk.KSDError, "sampler is not at fault")
    trace = make_trace({"x": x, value_name: unconstrained}, model)
    if PYMC_5 and name != "beta":  # its own log density is −inf there
        assert_refused(trace, model, pk.KSDError, "sampler is not at fault")
    else:
        assert not pk.compute_ksd(trace, model=model)["ksd"]["p_value"] < 0.001


@pytest.mark.parametrize("name", ["beta", "dirichlet"])
def test_the_remedy_for_rounding_works(name):
    with pm.Model() as model:
        ROUNDING[name][0]()
    trace = sample(model, 1000, idata_kwargs={"include_transformed": True})
    # No verdict is expected: PyMC's own gradient ends at a logit of 37, and its draws with it.
    value = ROUNDING[name][1]
    stored = next(trace[group][value] for group in group_names(trace) if value in trace[group])
    found = pk.compute_scores(trace, model=model)["unconstrained_draws"][value]
    np.testing.assert_array_equal(found, stored)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (
            lambda p: p.where(p["chain"] != 2, p.isel(draw=0, drop=True)),
            "never moved. Look at chain 2",
        ),
        (lambda p: p.assign(mu=p["mu"] * 0), "An element of mu never moved"),
        (lambda p: p.assign(mu=2 + (p["mu"] - 2).cumsum("draw") / 20), "Look at mu"),
        (lambda p: p.isel(chain=[0], draw=[0]), "there are 1"),
    ],
)
def test_too_few_effective_draws(edit, reason, exact, prior_model, capsys):
    trace = edited(exact, posterior=edit)
    assert pk.diagnose(trace, model=prior_model)
    text = capsys.readouterr().out
    assert "too few effective draws" in text and reason in text
    assert pk.summary(trace)["p_value"].isna().all()


def test_a_model_with_another_prior_is_a_mismatch(fitted):
    _, trace = fitted
    assert_refused(trace, regression(prior_sd=4.0), pk.TraceMismatchError, "check_model=False")
    assert not pk.diagnose(trace, model=regression(prior_sd=4.0), check_model=False)


@pytest.mark.parametrize("keep_stats", [True, False])
@pytest.mark.parametrize(
    ("data", "named"),
    [({"x": np.ones(60)}, "x"), ({"x": np.ones(7)}, "x"), ({"y_data": np.ones(60)}, "y")],
)
def test_new_data_are_a_mismatch(data, named, keep_stats, fitted):
    model, trace = regression(), fitted[1]
    pm.set_data(data, model)
    trace = trace if keep_stats else edited(trace, sample_stats=lambda s: s.drop_vars("lp"))
    assert_refused(trace, model, pk.TraceMismatchError, f"stored in the trace: {named}.*set_data")


def test_data_that_the_density_ignores_are_no_mismatch(fitted):
    model, trace = regression(), edited(fitted[1], sample_stats=lambda s: s.drop_vars("lp"))
    pm.set_data({"x_new": 7.0}, model)
    assert not pk.diagnose(trace, model=model)


def test_stored_data_that_predictions_overwrote_are_no_mismatch(fitted):
    model, trace = fitted
    assert not pk.diagnose(edited(trace, constant_data=lambda data: data * 2), model=model)


def test_a_trace_past_the_limit_is_refused_before_it_is_read(prior_model):
    huge = np.broadcast_to(1.0, (4, 10**7))
    posterior = xr.Dataset({"mu": (("chain", "draw"), huge)})
    assert_refused(from_groups(posterior=posterior), prior_model, pk.KSDError, "past the limit")


@pytest.mark.parametrize("thing", ["trace.nc", {"mu": [1.0]}, None])
def test_other_things_than_traces(thing, prior_model):
    with pytest.raises(pk.KSDError, match="Expected a trace"):
        pk.compute_ksd(thing, model=prior_model)


def test_the_container_is_the_one_that_arviz_uses(exact, prior_model):
    trace = pk.compute_ksd(group(exact, "posterior"), model=prior_model)
    assert type(trace).__name__ == ("InferenceData" if PYMC_5 else "DataTree")

"""What an error does on the user's own scale, and when it does not matter."""

import re
from types import SimpleNamespace

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import edited, make_trace, verdict
from scipy import stats

import pymc_ksd as pk
from benchmarks.study import bystanders, tolerance
from pymc_ksd._chains.mixing import adrift
from pymc_ksd._check.impact import impact_of
from pymc_ksd._moves.walkers import Walkers
from pymc_ksd._trace.impact import stated_rows

RHO = -0.99


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"term": ["const", "slope"]}) as model:
        beta = pm.MvNormal("beta", [0, 0], [[1, RHO], [RHO, 1]], dims="term")
        pm.LogNormal("scale", 0, 0.5)
        pm.Deterministic("prediction", beta.sum())
    return model


@pytest.fixture
def mean_field(model, rng):
    """Its `beta` is 7x too narrow, and yet their sum is 1.4x too wide."""
    beta = rng.normal(0, (1 - RHO**2) ** 0.5, (1, 2000, 2))
    return make_trace({"beta": beta, "scale": rng.lognormal(0.25, 0.5, (1, 2000))}, model)


def test_the_table_matches_closed_forms(mean_field, model):
    table = pk.impact(mean_field, model=model, ci_prob=0.9)
    laws = [stats.norm(), stats.norm(), stats.lognorm(0.5), stats.norm(0, (2 + 2 * RHO) ** 0.5)]
    assert list(table.index) == ["beta[const]", "beta[slope]", "scale", "prediction"]
    for row, law in zip(table.itertuples(), laws, strict=True):
        assert (
            abs(row.mean_shift - (row.mean - law.mean()) / law.std()) < 3 * row.mean_shift_se < 0.2
        )
        assert abs(row.sd_ratio - row.sd / law.std()) < 3 * row.sd_ratio_se < 0.25 * row.sd_ratio
        assert (
            abs(row.coverage - np.diff(law.cdf([row.lower, row.upper])))
            < 3 * row.coverage_se
            < 0.06
        )
        ends = law.cdf([row.posterior_lower, row.posterior_upper])
        assert ends == pytest.approx([0.05, 0.95], abs=0.03)
    scale = mean_field["posterior"]["scale"]
    assert list(table.loc["scale", ["lower", "upper"]]) == pytest.approx(
        np.quantile(scale, [0.05, 0.95])
    )


def test_the_verdict_gives_a_deterministic_its_own_line(mean_field, model):
    text = verdict(mean_field, model)["text"]
    labels = [line.split()[0] for line in text.splitlines()[3:7]]
    assert labels[0].startswith("beta") and labels[3].startswith("beta")
    assert re.search(r"prediction .* 1\.[345]x too wide", text)
    assert "as independent; their correlation is -0.99" in text

    text = verdict(pk.compute_ksd(mean_field, model=model, var_names="prediction"))["text"]
    assert "too wide" in text and "too narrow" not in text


def test_no_question_walks_again(mean_field, model, monkeypatch, tmp_path):
    verdict(mean_field, model)
    monkeypatch.setattr(Walkers, "step", None)
    whole = pk.impact(mean_field, model=model)
    assert (
        whole.loc["beta[const]", "sd_ratio"]
        == pk.summary(mean_field).loc["beta[const]", "sd_ratio"]
    )
    mean_field.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
    saved = pk.impact(
        az.from_netcdf(tmp_path / "trace.nc"), var_names="beta", coords={"term": "slope"}
    )
    pd.testing.assert_frame_equal(saved, whole.loc[["beta[slope]"]])

    for func in (
        lambda p: p["beta"].sum("term").rename("total"),
        lambda p: {"total": p["prediction"]},
    ):
        row = pk.impact(mean_field, model=model, func=func, var_names="total").loc["total"]
        np.testing.assert_allclose(row, whole.loc["prediction"])


def test_a_func_may_reuse_a_variables_name(mean_field, model):
    pk.compute_ksd(mean_field, model=model)
    table = pk.impact(mean_field, func=lambda p: dict.fromkeys(["beta", "odds"], np.exp(p["beta"])))
    np.testing.assert_array_equal(*(table.filter(like=name, axis=0) for name in ("beta", "odds")))


def test_other_draws_are_never_held_against_an_old_walk(mean_field, model):
    pk.impact(mean_field, model=model)
    with pytest.raises(pk.KSDError, match="No model"):
        pk.impact(mean_field.isel(draw=slice(100)))
    with pm.Model(coords=model.coords) as other:
        pm.Normal("beta", 5, dims="term")
        pm.LogNormal("scale")
    assert pk.impact(mean_field, model=other)["posterior_mean"].iloc[0] == pytest.approx(5, abs=0.2)


def test_a_posterior_without_a_variance_has_intervals_alone(rng):
    with pm.Model() as model:
        pm.HalfCauchy("x", 1)
    row = pk.impact(make_trace({"x": rng.lognormal(size=(1, 1000))}, model), model=model).loc["x"]
    assert np.isnan(row[["posterior_sd", "sd_ratio", "mean_shift", "sd_ratio_se"]]).all()
    assert row["coverage"] == pytest.approx(
        np.diff(stats.halfcauchy.cdf(row[["lower", "upper"]])), abs=0.05
    )


def test_a_func_that_reduces_over_draws_is_refused(mean_field, model):
    with pytest.raises(pk.KSDError, match="chain and draw"):
        pk.impact(mean_field, model=model, func=lambda p: p.mean())


def test_a_small_error_is_negligible_unless_no_tolerance_is_given(rng):
    with pm.Model() as model:
        pm.Normal("x")
    trace = make_trace({"x": rng.normal(0.05, 1, (4, 4000))}, model)
    problem, found = pk.diagnose(trace, model=model, return_diagnostics=True)
    assert (problem, found["outcome"], found["causes"]) == (False, "negligible", [])
    assert pk.diagnose(trace, tolerance=0) and pk.diagnose(trace, tolerance=0.01)
    with pytest.raises(AssertionError, match="too high"):
        pk.testing.assert_samples_posterior(trace, model)
    pk.testing.assert_samples_posterior(trace, model, tolerance=0.1)


@pytest.mark.parametrize("fault", tolerance.FAULTS)
def test_twice_the_tolerance_is_not_negligible(fault, rng):
    draws, model = tolerance.edited(fault, 0.2, rng, size=2, length=2000)
    assert verdict(draws, model)["outcome"] == "off"


def test_the_tolerance_holds_for_deterministics_too(rng):
    draws = rng.normal(0.06, 1, (4, 2000, 25))  # their sum is 0.3 sd off
    for summed in (False, True):
        with pm.Model() as model:
            x = pm.Normal("x", shape=25)
            pm.Deterministic("derived", x.sum() if summed else x[0])
        found = verdict(make_trace({"x": draws}, model), model)
        assert found["outcome"] == ("off" if summed else "negligible")


def test_stein_mean_refuses_draws_that_are_off(mean_field, model):
    with pytest.raises(pk.KSDError, match=r"pk\.refine"):
        pk.stein_mean(mean_field, model=model)
    assert "ksd" not in mean_field


def test_stein_means_intervals_cover_a_skewed_variable(rng):
    xs = rng.normal(size=(60, 1000, 1))
    results = [pk.arrays.stein_mean(np.exp(x), x, -x) for x in xs]
    covered = [abs(r.mean - np.exp(0.5)) < 2 * r.mcse for r in results]
    assert np.sum(covered) >= stats.binom.ppf(0.001, 60, 0.93)


@pytest.mark.parametrize(
    "tool", [pk.stein_weights, lambda t, model: pk.stein_thin(t, 100, model=model)]
)
@pytest.mark.parametrize("shape", ["funnel", "mixture"])
def test_weights_and_thinning_refuse_to_make_exact_draws_worse(shape, tool, rng):
    with pm.Model() as model:
        if shape == "funnel":
            pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
            v = rng.normal(0, 3, (1, 2000))
            draws = {"v": v, "x": np.exp(v / 2)[..., None] * rng.normal(size=(1, 2000, 9))}
        else:
            pm.NormalMixture("x", [0.1, 0.9], [-6, 6], 1)
            draws = {"x": rng.normal(np.where(rng.uniform(size=(1, 2000)) < 0.1, -6, 6))}
    with pytest.raises(pk.KSDError, match=r"further from the posterior.*pk\.refine"):
        tool(make_trace(draws, model), model=model)


def test_the_verdict_can_be_kept_quiet(mean_field, model, capsys):
    assert pk.diagnose(edited(mean_field), model=model, show_diagnostics=False) is True
    assert not capsys.readouterr().out


def test_quantiles_give_a_light_tail_no_second_chance_of_a_false_direction(rng):
    """A flagged element's shift and width are each judged at level 0.0125."""
    table = pd.DataFrame(impact_of(*rng.normal(size=(2, 1000, 8000)), 0.89))
    stated = stated_rows(table.assign(variable="x", p_value=0.0), [])["count"]
    assert stated < stats.binom.isf(0.001, 8000, 2 * 0.0125)


@pytest.mark.parametrize("budget", [30_000, 100_000])
def test_chains_that_are_still_on_their_way_measure_nothing(budget, rng, monkeypatch):
    """Their travel would pass for the posterior's width and correlations."""
    monkeypatch.setattr("pymc_ksd._check.case.WALK_BUDGET", budget)
    with pm.Model() as model:
        pm.Normal("x", pm.Poisson("k", 4, shape=5), 1, shape=5)
        pm.Normal("z", shape=5)
    k = rng.poisson(4, (4, 250, 5)) + 100_000
    trace = make_trace({"k": k, "x": rng.normal(k), "z": rng.normal(1, size=k.shape)}, model)
    text = verdict(trace, model)["text"]
    assert not re.search(r"[kx]\[\d\].*too narrow|nothing found|their correlation", text)
    sizes = pk.summary(trace)
    assert sizes.filter(regex="^[kx]", axis=0)["sd_ratio"].isna().all()
    assert pk.impact(trace, var_names=["k", "x"])["posterior_sd"].isna().all()
    shifts = sizes.filter(regex="^z", axis=0)["mean_shift"].dropna()
    np.testing.assert_allclose(shifts, 1, atol=0.3)


def test_only_the_columns_in_which_chains_disagree_or_travel_are_adrift(rng):
    chains = rng.normal(size=(8, 30, 5))
    chains[:4, :, 1] *= 5
    chains[:2, :, 2] += 4
    chains[..., 3] += np.linspace(10, 0, 30)
    chains[..., 4] = 0
    assert list(adrift(chains)) == [False, True, True, True, False]
    assert adrift(chains[:, :1]).all()


def test_right_elements_with_long_tails_are_seldom_given_a_size():
    # A walk that misses a tail finds them too wide, and is sure of it.
    found = bystanders.run("tuned on", SimpleNamespace(seed=0, fraction=0.25))
    assert found["runs"] == 100 and found["sized"] <= 0.05

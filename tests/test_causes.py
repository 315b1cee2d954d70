"""A troubled run gets the cause that was built into it, and a healthy one gets none."""

import re

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import edited, from_groups, group, make_trace, sample, verdict
from scipy.stats import norm

import pymc_ksd as pk
from benchmarks import targets
from benchmarks.study import troubles
from pymc_ksd._check.sizes import ROUGH_ESS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def by_nutpie(model, **settings):
    return sample(model, 1000, chains=4, nuts_sampler="nutpie", **settings)


def built(function, mended=()):
    with pm.Model() as model:
        function(np.random.default_rng(0), mended)
    return model


def two_intercepts(rng, mended):
    level = pm.Normal("a", 0, 30) + (0 if mended else pm.Normal("b", 0, 30))
    pm.Normal("y", level, pm.HalfNormal("sigma"), observed=rng.normal(size=200))


def intercept_and_groups(rng, mended):
    effects = (pm.ZeroSumNormal if mended else pm.Normal)("effects", sigma=10, shape=6)
    pm.Normal("y", pm.Normal("level", 0, 10) + effects, 0.05, observed=rng.normal(size=6))


@pytest.mark.parametrize(
    ("function", "remedy", "variables", "words"),
    [
        (troubles.two_hierarchies, "non_centre", {"weak", "weak_sd"}, "weak is centred on weak_sd"),
        (troubles.precise_groups, "centre", {"theta", "tau"}, "theta is non-centred"),
        (two_intercepts, "identify", {"a", "b"}, "only their sum"),
        (intercept_and_groups, "identify", {"level", "effects"}, "make effects sum to zero"),
    ],
)
def test_the_rewrite_that_is_advised_cures_the_model(function, remedy, variables, words):
    model = built(function)
    found = verdict(by_nutpie(model), model)
    (cause,) = found["causes"]
    assert (cause["remedy"], set(cause["variables"])) == (remedy, variables)
    assert words in found["text"] and len(found["text"].splitlines()) <= 20

    model = built(function, cause["variables"])
    assert not verdict(by_nutpie(model), model, alpha=0.001)["causes"]


def test_a_right_but_wasteful_run_gets_a_call_that_works():
    with built(troubles.twin_predictors) as model:
        slow = by_nutpie(model)
        problem, found = pk.diagnose(slow, alpha=0.001, return_diagnostics=True)
        assert not problem and found["causes"][0]["remedy"] == "dense_mass_matrix"
        call = found["causes"][0]["advice"].partition("), ")[0]
        fast = eval(f"{call}, chains=2, progressbar=False, random_seed=1)")
    assert fast["sample_stats"]["n_steps"].mean() < slow["sample_stats"]["n_steps"].mean() / 10


def test_a_fit_whose_draws_are_in_order_is_not_told_to_draw_more(normal, rng):
    draws = {rv.name: rng.normal(size=(1, 1000, *rv.type.shape)) for rv in normal.free_RVs}
    order = np.argsort(np.abs(draws["x"][0, :, 0]) + rng.normal(0, 0.5, 1000))
    posterior = group(make_trace({k: v[:, order] for k, v in draws.items()}, normal), "posterior")
    found = verdict(from_groups(posterior=posterior, fit=xr.Dataset({"steps": 4})), normal)
    assert (found["outcome"], found["causes"][0]["remedy"]) == ("undecided", "refine")


def test_a_large_model_is_spared_the_tuning_of_a_dense_mass_matrix(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("level"), 0.05, shape=120)
    level = rng.normal(size=(2, 1000))
    draws = {"level": level, "x": rng.normal(level[..., None], 0.05, (2, 1000, 120))}
    posterior = group(make_trace(draws, model), "posterior")
    stats = xr.Dataset({"n_steps": xr.full_like(posterior["level"], 1023)})
    trace = from_groups(posterior=posterior, sample_stats=stats)
    (cause,) = verdict(trace, model, alpha=0.001)["causes"]
    assert cause["remedy"] == "refine" and "strong correlation" in cause["text"]


def test_a_healthy_run_has_no_cause_and_no_picture(fitted):
    model, trace = fitted
    assert verdict(trace, model)["causes"] == [] and "ksd_cause" not in trace
    with pytest.raises(pk.KSDError, match="names no cause"):
        pk.plot_cause(trace)


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    return model


def _drifting(x):
    x[2, :, 1] += 40 * np.exp(-np.arange(500) / 15)
    return x


def _frozen(x):
    x[3] = x[3, 0]
    return x


def _resampled(x):
    x[np.random.default_rng(0).uniform(size=x.shape[:2]) < 0.73] = 0.3
    return x


@pytest.mark.parametrize(
    ("edit", "remedy", "words"),
    [
        (_drifting, "tune_longer", "chain 2 is still on its way in"),
        (_frozen, "refine", "chain 3 never moved"),
        (_resampled, "refine", "collapsed: one draw makes up 7"),
        (lambda x: x[[0] * 4], "reseed", "copies"),
        (lambda x: x[:, :20], "draw_more", "times as many"),
    ],
)
def test_faults_in_how_the_chains_were_run(edit, remedy, words, normal, rng):
    found = verdict(make_trace({"x": edit(targets.ar1(rng, (4, 500, 2), 0.5))}, normal), normal)
    assert found["causes"][0]["remedy"] == remedy and words in found["text"]


def test_modes_and_switched_labels(rng):
    for weights, remedy in (([0.5, 0.5], "identify"), ([0.2, 0.8], "cross_modes")):
        with pm.Model() as model:
            parts = [pm.MvNormal.dist(mean, np.eye(2) / 9) for mean in ([-3, 3], [3, -3])]
            pm.Mixture("x", weights, parts)
        x = rng.normal(np.array([[-3, 3], [3, -3]] * 2)[:, None], 1 / 3, (4, 500, 2))
        assert verdict(make_trace({"x": x}, model), model)["causes"][0]["remedy"] == remedy


def test_an_improper_posterior():
    model = built(troubles.separated)
    assert verdict(by_nutpie(model), model)["causes"][0]["remedy"] == "proper_prior"


def test_an_approximation_is_blamed_and_not_the_hierarchy(rng):
    with pm.Model() as model:
        pm.Normal("theta", 0, pm.LogNormal("tau", 0, 1.5), shape=8)
    draws = {"tau": rng.lognormal(0, 0.3, (1, 2000)), "theta": rng.normal(size=(1, 2000, 8))}
    found = verdict(make_trace(draws, model), model)
    assert {cause["remedy"] for cause in found["causes"]} == {"refine"}
    assert "the fit" in found["causes"][0]["text"]


def test_a_fit_that_stopped_early(normal, rng):
    found = verdict(make_trace({"x": rng.normal([0, -4], 1, (1, 1000, 2))}, normal), normal)
    assert "stopped early: the density still pulls on x[1]." in found["text"]


def test_divergences_are_placed_and_held_against_the_bias(normal, rng):
    posterior = group(make_trace({"x": rng.normal(size=(4, 500, 2))}, normal), "posterior")
    second = posterior["x"].isel(x_dim_0=1, drop=True)
    stats = xr.Dataset({"diverging": second > 2, "n_steps": second * 0 + 3})
    trace = from_groups(posterior=posterior, sample_stats=stats)
    found = verdict(trace, normal)
    assert "divergences, mostly at high x[1]; no bias was found" in found["text"]
    assert found["causes"] == []


def test_the_picture_shows_the_neck_that_the_draws_miss(rng):
    with pm.Model() as model:
        pm.Normal("theta", 0, pm.LogNormal("tau", 0, 1.5), shape=8)
    tau = np.exp(1.5 * np.abs(rng.normal(size=(4, 1000))) - 1)
    trace = make_trace({"tau": tau, "theta": tau[..., None] * rng.normal(size=(4, 1000, 8))}, model)
    missed = int(re.search(r"miss the lowest (\d+)%", verdict(trace, model)["text"])[1]) / 100
    truth = norm.cdf(-1 / 1.5)
    assert missed == pytest.approx(truth, abs=3 * np.sqrt(truth * (1 - truth) / ROUGH_ESS))
    figure = pk.plot_cause(trace, backend="plotly").viz["figure"].item()
    assert figure.layout.xaxis.title.text == "log(tau)"
    assert np.median(figure.data[1].x) < -1 <= min(figure.data[2].x)

    sound = edited(trace, posterior=lambda p: p.isel(chain=[0], draw=[0]))
    with pytest.raises(pk.KSDError, match="have changed"):
        pk.plot_cause(sound)

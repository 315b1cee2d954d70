"""Every model gets valid scores, or an error that blames the model."""

import re

import numpy as np
import pymc as pm
import pytest
import xarray as xr
import zoo
from helpers import COMPILED, UNCOMPILED, group, group_names, labels_tested, make_trace, prior_draws
from pymc.distributions import transforms
from scipy import special, stats

import pymc_ksd as pk

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def build(function, rng):
    with pm.Model() as model:
        draws = function(rng)
    return model, make_trace(draws or prior_draws(model), model)


def on_sampling_scale(name, model):
    """A PyMC log density over the variables that are tested, where it is not the model's own."""
    with pm.Model() as twin:
        if name == "transform_off":
            pm.HalfNormal("x", 1)
        elif name == "interval_off":
            pm.Uniform("x", 0, 2)
        elif name == "ordered_in_place_of_default":
            pm.Uniform("x", 0, 1, shape=3, transform=transforms.ordered)
        elif name == "minibatch":
            pm.Normal("y", pm.Normal("slope") * np.arange(40) / 20, 2, observed=zoo.DATA)
        elif name == "von_mises":
            u = pm.Logistic("x_cut_circle__", shape=3)
            angle = np.array([0, np.pi, 0]) + np.pi * pm.math.tanh(u / 2)
            pm.Potential("circle", np.array([2, 8, 0.01]) * pm.math.cos(angle - [0.5, 3.1, 0]))
    return (twin if twin.free_RVs else model).compile_logp(mode=UNCOMPILED)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", [*zoo.SUPPORTED, *zoo.REFUSED])
def test_model(name, rng):
    if name in zoo.REFUSED:
        function, pattern = zoo.REFUSED[name]
        model, trace = build(function, rng)
        with pytest.raises(pk.UnsupportedModelError, match=pattern):
            pk.compute_ksd(trace, model=model)
        assert group_names(trace) == ["posterior"]
        return

    model, trace = build(zoo.SUPPORTED[name], rng)
    pk.compute_scores(trace, model=model)
    logp = on_sampling_scale(name, model)
    draws, scores = (
        group(trace, g).isel(chain=1, draw=7) for g in ("unconstrained_draws", "scores")
    )
    point = {rv.name: trace["posterior"][rv.name].values[1, 7] for rv in model.discrete_value_vars}
    point |= {variable: array.values for variable, array in draws.items()}
    for variable, score in scores.items():
        step = 1e-5 * rng.normal(size=score.shape) / (1 + np.abs(score.values))
        above, below = (logp(point | {variable: point[variable] + s}) for s in (step, -step))
        assert (above - below) / 2 == pytest.approx(
            (score.values * step).sum(), rel=1e-4, abs=1e-11
        )

    compiled = pk.compute_scores(trace.copy(), model=model, compile_kwargs=COMPILED)
    xr.testing.assert_allclose(group(compiled, "scores"), group(trace, "scores"), atol=1e-6)

    pk.compute_ksd(trace, model=model)
    assert not pk.diagnose(trace, alpha=0.001)


@pytest.mark.parametrize("name", zoo.ROUGH)
def test_a_model_without_valid_scores_is_checked_by_moves(name, rng, capsys):
    function, reason = zoo.ROUGH[name]
    model, trace = build(function, rng)
    assert not pk.diagnose(trace, model=model, alpha=0.001)
    assert re.search(f"Not run: the KSD .*{reason}", capsys.readouterr().out)
    assert pk.summary(trace)["ksd"].isna().all()
    with pytest.raises(pk.UnsupportedModelError, match=reason):
        pk.stein_mean(trace, model=model)


def test_draws_without_a_gradient_are_sized_but_have_no_scores(rng, capsys):
    model, _ = build(zoo.op_without_gradient, rng)
    trace = make_trace({"x": rng.normal(0.3, 1, (4, 500)) / 3**0.5}, model)
    assert pk.diagnose(trace, model=model)
    assert re.search(r"x .*mean 0\.[23]\d? sd too high", capsys.readouterr().out)
    with pytest.raises(pk.UnsupportedModelError, match="black_box has no gradient"):
        pk.compute_scores(trace, model=model)


def test_a_point_mass_in_a_custom_density_is_refused(rng):
    def logp(x):
        return pm.math.switch(x > 0, -(x**2) / 2, pm.math.switch(x < 0, -np.inf, np.log(1.25)))

    with pm.Model() as model:
        pm.CustomDist("x", logp=logp)
    with pytest.raises(pk.UnsupportedModelError, match="x has a point mass"):
        pk.compute_ksd(make_trace({"x": rng.normal(size=(2, 500)).clip(0)}, model), model=model)


def test_the_zoo_holds_forty_working_models():
    assert len(zoo.SUPPORTED) >= 40


def test_scores_match_closed_forms(rng):
    with pm.Model() as model:
        pm.Gamma("g", 3, 2)
        pm.Beta("b", 2, 5)
        pm.Uniform("x", 0, model["g"])
    trace = pk.compute_scores(make_trace(prior_draws(model, 20), model), model=model)
    g, b, x = (trace["posterior"][name].values for name in "gbx")
    np.testing.assert_allclose(trace["scores"]["g_log__"], 3 - 2 * g)
    np.testing.assert_allclose(trace["scores"]["b_logodds__"], 2 - 7 * b)
    np.testing.assert_allclose(trace["scores"]["x_interval__"], 1 - 2 * x / g)
    np.testing.assert_allclose(trace["unconstrained_draws"]["x_interval__"], special.logit(x / g))


def test_a_zero_sum_error_is_named_under_the_last_label(rng, capsys):
    with pm.Model(coords={"side": ["north", "east", "south", "west"]}) as model:
        pm.ZeroSumNormal("x", dims="side")
    x = rng.normal([0, 0, 0, 0.5], 1, (4, 500, 4))
    trace = make_trace({"x": x - x.mean(axis=-1, keepdims=True)}, model)
    assert pk.diagnose(trace, model=model)
    assert capsys.readouterr().out.splitlines()[3].startswith("  x[west]")
    truth = np.array([-1, -1, -1, 3]) / 8 / 0.75**0.5
    np.testing.assert_allclose(pk.summary(trace)["mean_shift"][1:], truth, atol=0.08)


def test_a_simplex_is_reported_as_centred_log_ratios(rng, capsys):
    with pm.Model(coords={"party": ["red", "green", "blue"]}) as model:
        pm.Dirichlet("share", [5.0, 5, 5], dims="party")
    trace = make_trace({"share": rng.dirichlet([5, 5, 8], (4, 500))}, model)
    assert pk.diagnose(trace, model=model)
    assert re.search(r"share\[blue\] .* too high", capsys.readouterr().out)
    rise = special.digamma(8) - special.digamma(5)
    truth = np.array([-1, -1, 2]) * rise / 3 / np.sqrt(special.polygamma(1, 5) * 2 / 3)
    np.testing.assert_allclose(pk.summary(trace)["mean_shift"][1:], truth, atol=0.1)


def test_signs_follow_the_users_variable(rng, capsys):
    lower, upper = np.array([-np.inf, 0, -1]), np.array([1, np.inf, 1])
    with pm.Model() as model:
        pm.TruncatedNormal("x", 0, 1, lower=lower, upper=upper)
    too_high = stats.truncnorm(lower - 0.7, upper - 0.7, loc=0.7)
    trace = make_trace({"x": too_high.rvs((4, 500, 3), random_state=rng)}, model)
    assert pk.diagnose(trace, model=model)
    assert (pk.summary(trace)["mean_shift"][1:] > 0.2).all()
    assert capsys.readouterr().out.count("too high") == 3
    assert labels_tested(trace) == ["-log(upper - x[0])", "log(x[1])", "logit(x[2])"]


@pytest.mark.parametrize(("ascending", "label"), [(True, "x[2]"), (False, "x[0]")])
def test_an_ordered_variable_names_the_gap(ascending, label, rng, capsys):
    with pm.Model() as model:
        pm.Normal("x", shape=3, transform=transforms.Ordered(ascending=ascending))
    x = np.sort(rng.normal(size=(4, 500, 3)))
    x[..., 2] += x[..., 2] - x[..., 1]
    trace = make_trace({"x": x if ascending else x[..., ::-1]}, model)
    assert pk.diagnose(trace, model=model)
    worst = capsys.readouterr().out.splitlines()[3]
    assert worst.startswith(f"  {label}") and "too high" in worst
    assert f"log_gap({label})" in labels_tested(trace)


def test_a_circular_error_is_found_across_the_wrap(rng):
    with pm.Model() as model:
        pm.VonMises("x", 3.0, 6)
    trace = pk.compute_ksd(make_trace({"x": rng.vonmises(3.2, 6, (4, 500))}, model), model=model)
    assert pk.summary(trace).loc["x", "mean_shift"] == pytest.approx(0.2 * 6**0.5, abs=0.1)

"""refine gives right draws in an ordinary trace, or says how far it got."""

import arviz as az
import bambi
import numpy as np
import pymc as pm
import pytest
import xarray as xr
import zoo
from helpers import edited, group, group_names, make_trace, prior_draws, verdict
from scipy import stats

import pymc_ksd as pk
from benchmarks.sweep import formulas
from pymc_ksd._model.evaluators import Evaluator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def assert_follows(chains, law):
    """Hold the mass below three quantiles to the law's, within ArviZ's error for it."""
    for level in (0.1, 0.5, 0.9):
        below = xr.DataArray(
            1.0 * (np.asarray(chains) <= law.ppf(level)), dims=("chain", "draw"), name="p"
        )
        wanted = law.cdf(law.ppf(level))
        ess = az.ess(below.to_dataset(), method="mean")["p"].item()
        assert abs(below.mean() - wanted) < 4 * np.sqrt(wanted * (1 - wanted) / ess)


def test_the_trace_is_an_ordinary_one_and_the_input_is_untouched(fitted, monkeypatch):
    model, nuts = fitted
    narrow = edited(nuts, posterior=lambda p: p.mean() + (p - p.mean()) / 1.5)
    before, counts, evaluate = group(narrow, "posterior").copy(deep=True), [], Evaluator.__call__
    monkeypatch.setattr(
        Evaluator,
        "__call__",
        lambda self, batch: counts.append(len(batch[0])) or evaluate(self, batch),
    )
    with model:
        trace = pk.refine(narrow, check_model=False)
        assert trace["posterior"].attrs["n_gradients"] == sum(counts) < 4000
        assert type(trace) is type(nuts) and "ksd" not in narrow
        xr.testing.assert_identical(group(narrow, "posterior"), before)
        assert {"constant_data", "observed_data", "posterior"} <= set(group_names(trace))
        assert trace["posterior"]["beta"].dims == ("chain", "draw", "term")
        np.testing.assert_array_equal(
            trace["posterior"]["forecast"], trace["posterior"]["beta"][..., 1]
        )

        table, wanted = (az.summary(each, round_to="none") for each in (trace, nuts))
        assert table["ess_bulk"].min() >= 400
        np.testing.assert_allclose(table["sd"], wanted["sd"][table.index], rtol=0.2)
        predicted = pm.sample_posterior_predictive(trace, progressbar=False)["posterior_predictive"]
        assert abs(predicted["y"].mean() - trace["observed_data"]["y"].mean()) < 0.1
        pm.compute_log_likelihood(trace, progressbar=False)
        assert trace["log_likelihood"]["y"].shape[-1] == 60
        assert verdict(trace, alpha=0.001)["outcome"] == "clear"


def test_bambi_gets_the_intercept_that_it_stores():
    model = bambi.Model("y ~ x + sex + (1|g)", data := formulas.table())
    draws = model.fit(inference_method="vi", n=3000, progressbar=False, random_seed=1).sample(
        500, random_seed=1
    )
    trace = pk.refine(draws, model=model)
    assert verdict(trace, model, alpha=0.001)["outcome"] == "clear"
    model.predict(trace)
    assert float(trace["posterior"]["mu"].mean()) == pytest.approx(data["y"].mean(), abs=0.03)
    table = pk.impact(trace, model=model, var_names="Intercept")
    assert abs(table.loc["Intercept", "mean_shift"]) < 0.3


def test_neals_funnel_from_draws_that_miss_its_neck(rng):
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    trace = make_trace({"v": rng.normal(size=(1, 500)), "x": rng.normal(size=(1, 500, 9))}, model)
    assert_follows(pk.refine(trace, model=model)["posterior"]["v"], stats.norm(0, 3))


@pytest.mark.parametrize("share", [0.5, 0.0])
def test_modes_get_their_weights_whether_the_draws_reach_them_or_not(share, rng):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.15, 0.85], [-8, 8], [0.4, 1.2])
        pm.Exponential("other", 1, shape=5)
    x = np.where(
        rng.uniform(size=(2, 500)) < share,
        rng.normal(8, 1.2, (2, 500)),
        rng.normal(-8, 0.4, (2, 500)),
    )
    trace = make_trace({"x": x, "other": rng.exponential(size=(2, 500, 5))}, model)
    assert (pk.refine(trace, model=model)["posterior"]["x"] > 0).mean() == pytest.approx(
        0.85, abs=0.06
    )


def test_discrete_variables(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.Poisson("k", 4), 1)
    k = rng.poisson(9, (2, 300))
    posterior = pk.refine(make_trace({"k": k, "x": rng.normal(k)}, model), model=model)["posterior"]
    assert posterior["k"].dtype.kind == "i"
    assert_follows(posterior["k"], stats.poisson(4))


@pytest.mark.parametrize(
    ("build", "law"),
    [
        (zoo.custom_without_transform, stats.expon()),
        (zoo.op_without_gradient, stats.norm(0, 3**-0.5)),
    ],
)
def test_models_without_valid_scores(build, law, rng):
    with pm.Model() as model:
        build(rng)
    trace = make_trace({"x": rng.normal(1, 1, (1, 400))}, model)  # some lie beyond the wall
    assert_follows(pk.refine(trace, model=model)["posterior"]["x"], law)


@pytest.mark.parametrize("drop", [np.inf, 2.0])
def test_a_wall_or_a_jump_that_lies_far_from_the_draws(drop, rng):
    with pm.Model() as model:
        pm.Potential("step", pm.math.switch(pm.Normal("x") > 0, 0, -drop))
    trace = make_trace({"x": rng.normal(4, 0.2, (1, 400))}, model)
    x = pk.refine(trace, model=model, max_gradients=60_000)["posterior"]["x"]
    assert (x > 0).mean() == pytest.approx(1 / (1 + np.exp(-drop)), abs=0.05)
    assert np.abs(x).mean() == pytest.approx(stats.halfnorm.mean(), abs=0.1)


def test_an_angle_whose_mass_lies_opposite_the_draws(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.math.sin(pm.VonMises("angle", 3.05, 30)), 0.1)
    draws = {"angle": rng.normal(-0.5, 0.3, (1, 400)), "x": rng.normal(size=(1, 400))}
    angle = pk.refine(make_trace(draws, model), model=model)["posterior"]["angle"]
    assert_follows(angle % (2 * np.pi), stats.vonmises(30, 3.05))


@pytest.mark.parametrize("spread", [0.0, 100.0])
def test_draws_far_out_in_a_heavy_tail(spread, rng):
    with pm.Model() as model:
        pm.StudentT("x", 4, shape=3)
    trace = make_trace({"x": rng.normal(500, spread, (1, 300, 3))}, model)
    assert_follows(pk.refine(trace, model=model)["posterior"]["x"][..., 1], stats.t(4))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", ["dependent_bounds", "dirichlet_rows", "named_dims", "von_mises"])
def test_constraints_and_labels_survive(name, rng):
    with pm.Model() as model:
        zoo.SUPPORTED[name](rng)
    given = make_trace(prior_draws(model, 200), model)
    trace = pk.refine(given, model=model, ess=200)
    for variable, array in group(given, "posterior").items():
        xr.testing.assert_equal(trace["posterior"][variable][0, 0] * 0, array[0, 0] * 0)
    assert verdict(trace, model, alpha=0.001)["outcome"] != "off"


@pytest.mark.parametrize(("budget", "words"), [(60, "still warming up"), (4000, "least ESS is")])
def test_a_budget_that_is_too_small_is_an_error_that_says_how_far_it_got(
    budget, words, exact, prior_model
):
    with pytest.raises(pk.KSDError, match=f"After [0-9,]+ gradients .*{words}") as caught:
        pk.refine(exact, model=prior_model, ess=50_000, max_gradients=budget)
    assert int(str(caught.value).split()[1].replace(",", "")) <= budget


def test_an_improper_posterior_is_never_returned(rng):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=1.0)
    trace = make_trace(dict(zip("ab", rng.normal(size=(2, 1, 300)), strict=True)), model)
    with pytest.raises(pk.KSDError, match="After"):
        pk.refine(trace, model=model, max_gradients=30_000)


def test_one_seed_gives_one_result(exact, prior_model):
    first, second, other = (pk.refine(exact, model=prior_model, random_seed=s) for s in (1, 1, 2))
    xr.testing.assert_equal(group(first, "posterior"), group(second, "posterior"))
    assert not group(first, "posterior").equals(group(other, "posterior"))

"""Traces from each sampler are judged by their draws alone."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pymc_extras
import pytest
from helpers import edited, group, regression, sample

import pymc_ksd as pk

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def variational(method, steps=20_000, **kwargs):
    approximation = pm.fit(steps, method, progressbar=False, random_seed=1, **kwargs)
    return approximation.sample(1000, random_seed=1)


EXACT = {
    "nuts": lambda m: sample(m, discard_tuned_samples=False),
    "metropolis": lambda m: sample(m, 4000, step=pm.Metropolis()),
    "slice": lambda m: sample(m, 1000, step=pm.Slice()),
    "de_metropolis_z": lambda m: sample(m, 6000, tune=3000, step=pm.DEMetropolisZ()),
    "compound": lambda m: sample(m, step=[pm.NUTS([m["beta"]]), pm.Slice([m["sigma"]])]),
    "smc": lambda m: pm.sample_smc(500, chains=2, cores=1, progressbar=False, random_seed=1),
    "nutpie": lambda m: sample(m, nuts_sampler="nutpie"),
    "numpyro": lambda m: sample(m, nuts_sampler="numpyro"),
    "blackjax": lambda m: sample(m, 1000, chains=1, nuts_sampler="blackjax"),
}
APPROXIMATE = {
    "advi": lambda: variational("advi"),
    "full_rank": lambda: variational("fullrank_advi"),
    "svgd": lambda: variational("svgd", 300, inf_kwargs={"n_particles": 200}),
    "pathfinder": lambda: pymc_extras.fit_pathfinder(num_paths=1, progressbar=False, random_seed=1),
    "laplace": lambda: pymc_extras.fit_laplace(progressbar=False, random_seed=1),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_samplers_pass(name):
    with regression() as model:
        assert not pk.diagnose(EXACT[name](model), alpha=0.001)


@pytest.fixture(scope="module")
def long_run():
    model = regression()
    return model, group(sample(model, 3000), "posterior")


@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximations_get_their_true_sizes(name, long_run, request):
    model, reference = long_run
    if name in ("pathfinder", "laplace"):  # these take few steps
        request.getfixturevalue("interpreted")
    with model:
        trace = pk.compute_ksd(APPROXIMATE[name]())
    draws, reference = (
        np.dstack([p["beta"], np.log(p["sigma"])]).reshape(-1, 3)
        for p in (group(trace, "posterior"), reference)
    )
    shift = (draws.mean(0) - reference.mean(0)) / reference.std(0)
    ratio = draws.std(0) / reference.std(0)
    table = pk.summary(trace)
    assert np.isfinite(table.loc["joint", "p_value"])
    np.testing.assert_allclose(table["mean_shift"][1:], shift, atol=0.12, rtol=0.1)
    np.testing.assert_allclose(table["sd_ratio"][1:], ratio, rtol=0.12)
    if np.abs(shift).max() > 0.3 or np.abs(np.log(ratio)).max() > 0.2:
        assert pk.diagnose(trace)


def test_a_custom_step_after_nuts_is_no_mismatch():
    class Gibbs(pm.step_methods.arraystep.BlockedStep):
        def __init__(self, variables):
            self.vars, self.rng = variables, np.random.default_rng(0)

        def step(self, point):
            return point | {"b": np.array(self.rng.normal(point["a"], 1))}, []

    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"), 1)
        steps = [pm.NUTS([model["a"]]), Gibbs([model.rvs_to_values[model["b"]]])]
        assert not pk.diagnose(sample(model, 1000, step=steps), alpha=0.001)


def test_a_compound_step_with_a_discrete_variable_passes(capsys):
    with pm.Model() as model:
        pm.Normal("x", pm.Bernoulli("on", 0.4), 1)
        assert not pk.diagnose(sample(model), alpha=0.001)
    assert "2 elements of 2 variables" in capsys.readouterr().out


@pytest.mark.parametrize(
    "variable",
    [lambda: pm.VonMises("x", 3, 4), lambda: pm.Gamma("x", 2, 1, default_transform=None)],
)
def test_stored_log_densities_match_where_the_transform_is_replaced(variable):
    with pm.Model() as model:
        variable()
        # NUTS can be too slow on a circle to be cleared, but must not be blamed.
        assert not pk.compute_ksd(sample(model))["ksd"]["p_value"] < 0.001


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(3, 1, 150)})
    data["g"], data["c"] = rng.choice(list("abcdef"), 150), rng.choice(list("uvw"), 150)
    return data.assign(y=data["x"] + rng.normal(size=150))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (bambi.Formula("y ~ x + c + (1 + c|g)", "sigma ~ x"), "gaussian"),
        (bambi.Formula("c ~ x + g + (1|g)"), "categorical"),
    ],
)
def test_bambi_traces_give_the_values_that_were_sampled(formula, family, table):
    model = bambi.Model(formula, table, family=family)
    if family == "gaussian":
        model.set_alias({"mu": {"x": "slope"}} | {"sigma": {"Intercept": "noise"}})
    trace = model.fit(300, tune=300, chains=2, cores=1, progressbar=False, random_seed=1)
    # This holds the recovered values against the log densities that NUTS stored.
    assert not pk.compute_ksd(trace, model=model)["ksd"]["p_value"] < 0.001
    shifted = edited(trace, posterior=lambda p: p.assign({"1|g": p["1|g"] * 1.5}))
    with pytest.raises(pk.KSDError, match="have changed"):
        pk.summary(shifted)
    with pytest.raises(pk.TraceMismatchError):
        pk.compute_ksd(shifted, model=model)
    with pytest.raises(pk.KSDError, match="Pass the Bambi model"):
        pk.compute_ksd(trace, model=model.backend.model)


def test_bambi_variational_draws_are_left_as_they_are(table):
    model = bambi.Model("y ~ x", table)
    draws = model.fit(inference_method="vi", n=100, progressbar=False).sample(50)
    trace = pk.compute_scores(draws, model=model)
    np.testing.assert_array_equal(
        trace["unconstrained_draws"]["Intercept"], trace["posterior"]["Intercept"]
    )

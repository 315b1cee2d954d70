"""Missed modes, funnels and discrete variables, as users meet them."""

import json

import numpy as np
import pymc as pm
import pytest
from helpers import make_trace, sample
from scipy import stats

import pymc_ksd as pk
from benchmarks import generator
from pymc_ksd._model.evaluations import Evaluations
from pymc_ksd._modes.clusters import _split


@pytest.fixture(scope="module")
def two_modes():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.7, 0.3], [-5, 6], [0.5, 0.3])
    return model


def test_a_missed_mode_is_found_and_weighed(two_modes, rng, capsys):
    trace = make_trace({"x": rng.normal(-5, 0.5, (2, 500))}, two_modes)
    assert pk.diagnose(trace, model=two_modes)
    text = capsys.readouterr().out
    assert "miss a mode" in text and "x = 6 " in text
    assert "0% of the draws, about 30% of the posterior" in text
    assert not pk.diagnose(pk.compute_ksd(trace, model=two_modes, search_budget=0))
    assert "regions that the draws reached" in capsys.readouterr().out


@pytest.mark.parametrize("strays", [5, 35])
def test_a_few_draws_in_the_main_mode_do_not_hide_that_it_is_missed(strays, rng):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.9, 0.1], [-6, 6], 1)
    x = rng.normal(6 - 12 * (rng.permutation(2000) < strays)).reshape(4, 500)
    trace = make_trace({"x": x}, model)
    assert pk.diagnose(trace, model=model)
    modes = json.loads(trace["ksd"].attrs["modes"])
    assert [mode["share_of_mass"] for mode in modes] == pytest.approx([0.1, 0.9], abs=0.03)
    assert sum(mode["share_of_draws"] for mode in modes) == pytest.approx(1)
    # The table and the plots tell of the same error. The posterior's variance is 1 + 0.09 × 12².
    row = pk.summary(trace).loc["x"]
    assert row["p_value"] < 0.001
    assert row["mean_shift"] == pytest.approx((x.mean() + 4.8) / 13.96**0.5, rel=0.15)
    quantiles = trace["ksd_marginals"]["x"].sel(ksd_source="posterior")
    assert quantiles.median() == pytest.approx(-5.86, abs=0.7)


def test_a_count_that_never_visits_its_inflated_zero_is_found(rng):
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("k", psi=0.6, mu=40)
    k = rng.poisson(40, (4, 500))
    assert pk.diagnose(make_trace({"k": k}, model), model=model)
    assert not pk.diagnose(make_trace({"k": k * rng.binomial(1, 0.6, k.shape)}, model), model=model)


def test_a_reversed_effect_is_named_and_not_called_small(rng, capsys):
    with pm.Model() as model:
        pm.Normal("x", pm.Bernoulli("z", 0.5))
    z = rng.integers(2, size=(4, 500))
    assert pk.diagnose(make_trace({"z": z, "x": rng.normal(1 - z)}, model), model=model)
    text = capsys.readouterr().out
    assert "x and z  wrong dependence" in text and "usable" not in text


def test_draws_far_from_a_wall_are_sized_with_it(rng):
    with pm.Model() as model:
        pm.Potential("wall", pm.math.switch(pm.Normal("x") > 0, 0, -np.inf))
    trace = make_trace({"x": np.abs(rng.normal(size=(4, 500))) + 3}, model)
    row = pk.summary(pk.compute_ksd(trace, model=model)).loc["x"]
    expected = [3 / stats.halfnorm.std(), 1]
    assert [row["mean_shift"], row["sd_ratio"]] == pytest.approx(expected, rel=0.2)


def test_the_search_keeps_to_its_budget(two_modes, rng, monkeypatch):
    trace = make_trace({"x": rng.normal(-5, 0.5, (2, 250))}, two_modes)
    monkeypatch.setattr("pymc_ksd._check.pipeline.SUSPICIOUS", -1)  # no walk, and no long probe
    counts, evaluate = [], Evaluations.__call__

    def counted(self, points, discrete):
        counts[-1] += len(points)
        return evaluate(self, points, discrete)

    monkeypatch.setattr(Evaluations, "__call__", counted)
    for budget in (0, None):
        counts.append(0)
        pk.compute_ksd(trace, model=two_modes, search_budget=budget)
    assert 0 < counts[1] - counts[0] <= 500


def test_wrong_shares_are_given_beside_the_true_ones(two_modes, rng, capsys):
    second = rng.uniform(size=(2, 1000)) < 0.6
    x = rng.normal(np.where(second, 6, -5), np.where(second, 0.3, 0.5))
    trace = make_trace({"x": x}, two_modes)
    assert pk.diagnose(trace, model=two_modes)
    assert "wrong shares" in capsys.readouterr().out
    modes = json.loads(trace["ksd"].attrs["modes"])
    assert [mode["share_of_mass"] for mode in modes] == pytest.approx([0.3, 0.7], abs=0.03)


def test_misplaced_draws_have_not_missed_a_mode(rng, capsys):
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    assert pk.diagnose(make_trace({"x": rng.normal(9, 1, (1, 1000, 2))}, model), model=model)
    text = capsys.readouterr().out
    assert "sd too high" in text and "a mode" not in text


def test_a_relabelled_mode_is_only_a_note(rng, capsys):
    with pm.Model() as model:
        y = rng.normal(np.repeat([-3, 2], 30))
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("means", 0, 4, shape=2), 1, observed=y)
        assert not pk.diagnose(sample(model, 1000, chains=1))
    assert "Only a relabelling: 1 other mode" in capsys.readouterr().out


@pytest.mark.parametrize("lowest", [-np.inf, -1.3])
def test_a_funnels_neck(lowest, rng, capsys):
    with pm.Model() as model:
        pm.Normal("theta", 0, pm.LogNormal("tau", 0, 1.5), shape=8)
    tau = np.exp(1.5 * stats.truncnorm(lowest, np.inf).rvs((4, 1000), random_state=rng))
    trace = make_trace({"tau": tau, "theta": tau[..., None] * rng.normal(size=(4, 1000, 8))}, model)
    assert pk.diagnose(trace, model=model) is (lowest > -np.inf)
    assert ("theta is centred on tau" in capsys.readouterr().out) is (lowest > -np.inf)


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize(
    ("variable", "right"),
    [
        (lambda **dims: pm.Bernoulli("k", 0.3, **dims), [0.7, 0.3]),
        (lambda **dims: pm.Categorical("k", [0.2, 0.5, 0.3], **dims), [0.2, 0.5, 0.3]),
        (lambda **dims: pm.Poisson("k", 2, **dims), stats.poisson(2).pmf(range(30))),
        (lambda **dims: pm.DiscreteUniform("k", 0, 49, **dims), np.full(50, 0.02)),
    ],
)
def test_a_discrete_probability_that_is_off_is_named(variable, right, beside, rng):
    with pm.Model(coords={"site": ["a", "b"]}) as model:
        k = variable(dims="site")
        if beside:
            pm.Normal("x", k / 2, 1, dims="site")
    for wrong in (False, True):
        k = rng.choice(len(right), (4, 500, 2), p=right)
        k[..., 1][rng.uniform(size=(4, 500)) < 0.3 * wrong] = 1
        trace = make_trace({"k": k} | ({"x": rng.normal(k / 2)} if beside else {}), model)
        assert pk.diagnose(trace, model=model) is wrong
        table = pk.summary(trace)
        assert list(table.index[table["p_value"] < 0.001]) == ["joint", "k[b]"] * wrong


def test_wrong_discrete_values_do_not_lend_their_error_to_sizes(rng, capsys):
    with pm.Model() as model:
        pm.Normal("x", pm.DiscreteUniform("k", 0, 9), 1)
    k = rng.integers(10, size=(2, 1000))
    assert pk.diagnose(make_trace({"k": (k + 1) % 10, "x": rng.normal(k)}, model), model=model)
    text = capsys.readouterr().out
    assert text.splitlines()[2].startswith("  k ") and "sd too" not in text


def test_a_slow_discrete_chain_has_a_low_stein_ess(rng):
    with pm.Model() as model:
        pm.Normal("x", 8 * pm.Bernoulli("k", 0.5))
    k = np.cumsum(rng.uniform(size=(4, 1000)) < 0.05, axis=1) % 2  # an ESS of 4,000 / 19
    trace = pk.compute_ksd(make_trace({"k": k, "x": rng.normal(8 * k)}, model), model=model)
    assert pk.summary(trace).loc[["joint", "k"], "stein_ess"].between(100, 400).all()


def test_a_scale_that_reaches_deep_enough_is_not_said_to_stop_short(rng, capsys):
    with pm.Model() as model:
        pm.Normal("theta", 0, pm.LogNormal("tau", 0, 0.7), shape=5)
    tau = rng.lognormal(-0.3, 0.7, (2, 1000))
    trace = make_trace(
        {"tau": tau, "theta": rng.normal(0, 0.8 * tau[..., None], (2, 1000, 5))}, model
    )
    assert pk.diagnose(trace, model=model)
    assert "neck" not in capsys.readouterr().out


def test_a_move_too_rare_to_have_happened_is_no_alarm():
    with pm.Model() as model:
        pm.Bernoulli("k", 1e-5, shape=3)
    assert not pk.diagnose(make_trace({"k": np.zeros((2, 500, 3), dtype=int)}, model), model=model)


def test_a_multinomial_gets_a_joint_move(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.Multinomial("k", 50, np.full(5, 0.2))[0], 1)
    exact = rng.multinomial(50, np.full(5, 0.2), (2, 500))
    for k in exact, np.full_like(exact, 10):
        trace = make_trace({"k": k, "x": rng.normal(k[..., 0])}, model)
        assert pk.diagnose(trace, model=model) is (k is not exact)
        assert (trace["ksd"]["p_value"] < 0.001) == (k is not exact)


def test_a_variable_that_no_move_can_change_is_never_cleared(rng, capsys):
    with pm.Model() as model:
        pm.Normal("x", 0, 1 + 99 * pm.Bernoulli("k", 0.5), shape=10)
    k = rng.integers(2, size=(2, 500))
    x = rng.normal(0, 1 + 99 * k[..., None], (2, 500, 10))
    assert pk.diagnose(make_trace({"k": k, "x": x}, model), model=model)
    assert "Not checked: k." in capsys.readouterr().out


def test_a_discrete_variable_is_moved_with_what_it_pins(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.Poisson("k", 4), 0.05)
    k = rng.poisson(6, (2, 500))
    trace = make_trace({"k": k, "x": rng.normal(k, 0.05)}, model)
    row = pk.summary(pk.compute_ksd(trace, model=model)).loc["k"]
    assert row["p_value"] < 0.001 and row["mean_shift"] == pytest.approx(1, abs=0.25)
    assert 0.5 < row["stein_ess"] < 2


def test_a_mode_with_the_same_values_at_another_height_is_no_relabelling(rng, capsys):
    with pm.Model() as model:
        centres = pm.MvNormal.dist([-3, 3], np.eye(2) / 9), pm.MvNormal.dist([3, -3], np.eye(2) / 9)
        pm.Potential("fit", pm.logp(pm.Mixture.dist([0.25, 0.75], centres), pm.Flat("x", shape=2)))
    for sd, shares in (1 / 3, True), (0.03, False):
        assert pk.diagnose(
            make_trace({"x": rng.normal([-3, 3], sd, (2, 500, 2))}, model), model=model
        )
        text = capsys.readouterr().out
        assert "miss a mode" in text and "relabelling" not in text
        # Draws that are wrong within their mode get their sizes in place of shares.
        assert ("about 75% of the posterior" in text) is shares is ("too narrow" not in text)


@pytest.mark.parametrize("beside", ["a flag", "200 skewed elements"])
def test_mode_weights_are_checked_where_no_gaussian_fits(beside, rng):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.9, 0.1], [-5, 5], 1)
        pm.Bernoulli("y", 0.5) if beside == "a flag" else pm.Exponential("y", 1, shape=200)
    y = (
        rng.integers(2, size=(2, 1000))
        if beside == "a flag"
        else rng.exponential(size=(2, 1000, 200))
    )
    for share in 0.1, 0.4:
        x = rng.normal(np.where(rng.uniform(size=(2, 1000)) < share, 5, -5))
        trace = make_trace({"x": x, "y": y}, model)
        assert pk.diagnose(trace, model=model) is (share == 0.4)
        modes = json.loads(trace["ksd"].attrs["modes"])
        assert [mode["share_of_mass"] for mode in modes] == pytest.approx([0.9, 0.1], abs=0.03)


def test_the_search_runs_for_many_elements_and_few_draws(rng, capsys):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.9, 0.1], [-5, 5], 1)
        pm.Normal("y", shape=150)
    trace = make_trace({"x": rng.normal(5, 1, (4, 99)), "y": rng.normal(size=(4, 99, 150))}, model)
    assert pk.diagnose(trace, model=model) and "miss a mode" in capsys.readouterr().out
    pk.diagnose(pk.compute_ksd(trace, model=model, search_budget=0))
    assert "Not run: the search for other modes" in capsys.readouterr().out


def test_a_discrete_model_has_no_scores():
    with pm.Model() as model:
        pm.Poisson("count", 3)
    with pytest.raises(pk.UnsupportedModelError, match="no continuous free variable"):
        pk.compute_scores(make_trace({"count": np.ones((1, 9))}, model), model=model)


def test_a_view_that_varies_by_rounding_alone_hides_no_valley_in_another(rng):
    side = rng.uniform(size=1000) < 0.5
    stuck, apart = 3 + np.spacing(3.0) * rng.integers(3, size=1000), rng.normal(-20 * side)
    np.testing.assert_equal(_split(np.array([stuck, apart])), side)


def test_a_chain_that_is_stuck_in_one_element_is_no_second_mode():
    target = generator.Gaussian(6)
    for seed in range(4):
        x = target.draws(np.random.default_rng(seed).normal(size=(4, 1000, 6)))
        x[1, :, -1] = -4.5
        report = generator.report(target, x, seed)
        np.testing.assert_allclose(report.elements["mean_shift"], x.mean(axis=(0, 1)), atol=0.1)
        np.testing.assert_allclose(report.elements["sd_ratio"], x.std(axis=(0, 1)), rtol=0.1)


@pytest.mark.parametrize(
    ("name", "n_modes"), [("Gaussian", 0), ("heavy-tailed", 0), ("mixed", 0), ("multimodal", 2)]
)
def test_misplaced_draws_add_no_mode_to_those_of_the_density(name, n_modes):
    target = generator.TARGETS[name](6)
    for seed, (place, width) in enumerate([(2, 0.02), (4, 0.02), (-3, 0.3)]):
        rng = np.random.default_rng(seed)
        x = target.draws(rng.normal(size=(4, 1000, 6)))
        x[1, :, 1] = rng.normal(x[..., 1].mean() + place * x[..., 1].std(), width, 1000)
        report = generator.report(target, x, seed)
        assert report.conclusion.outcome(0.01) == "off"
        assert len(report.modes) == n_modes


def test_the_cause_of_a_stuck_chain_is_that_chain(rng):
    with pm.Model() as model:
        pm.Normal("x", shape=6)
        pm.Gamma("right", 5, 5)
    x = rng.normal(size=(4, 1000, 6))
    x[2, :, 3] = 2 + x[2, :, 3] / 50
    trace = make_trace({"x": x, "right": rng.gamma(5, 0.2, (4, 1000))}, model)
    (cause,) = pk.diagnose(trace, model=model, return_diagnostics=True)[1]["causes"]
    assert "chain 2" in cause["text"] and list(cause["variables"]) == ["x"]

"""Many draws, many elements and much data; and the compiled model that calls share."""

import gc
import tracemalloc
import weakref

import numpy as np
import pymc as pm
import pytest
from helpers import make_trace, prior_draws

import pymc_ksd as pk
from pymc_ksd._check.families import joint
from pymc_ksd._model import density
from pymc_ksd.arrays import ksd_squared, ksd_test, stein_thin


@pytest.mark.parametrize("shift", [0, 0.1])
def test_the_linear_estimator_for_many_draws_is_near_the_exact_value(shift, rng, monkeypatch):
    monkeypatch.setattr(joint, "MAX_EXACT", 2000)
    x = rng.normal(shift, size=(4, 2000, 6))
    result = ksd_test(x, -x)
    assert result.ksd**2 == pytest.approx(ksd_squared(x, -x), rel=0.03)
    assert (result.p_value < 0.001) is bool(shift)


@pytest.mark.parametrize("n_draws", [3000, 6000])
def test_a_wrong_correlation_that_the_landmarks_miss_is_still_found(n_draws, rng, monkeypatch):
    monkeypatch.setattr(joint, "MAX_EXACT", 2000)
    monkeypatch.setattr(joint, "N_LANDMARKS", 8)
    x = rng.normal(size=(4, n_draws // 4, 20))
    assert ksd_test(x, -x).p_value > 0.01
    x[..., 1] = 0.6 * x[..., 0] + 0.8 * x[..., 1]
    assert ksd_test(x, -x).p_value < 0.001


@pytest.mark.parametrize("shape", [(4, 500, 3000), (4, 30_000, 40)])
def test_a_test_takes_under_twice_the_memory_of_its_input(shape, rng, monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 32)
    x = rng.normal(size=shape)
    x[:, 1::50] = x[:, ::50]  # repeats must not cost a copy
    s, logp = -x, -(x**2).sum(axis=-1) / 2
    ksd_test(x[:, :50, :2], s[:, :50, :2])  # compiles
    tracemalloc.start()
    result = ksd_test(x, s, logp=logp)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.p_value > 0.001 and peak < 2 * (x.nbytes + s.nbytes)


def test_results_do_not_depend_on_the_number_of_cores(rng, monkeypatch):
    x, found = rng.normal(0, 1.02, size=(4, 8000, 12)), []
    for cores in (1, 5):
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", cores)
        result = ksd_test(x[:, :2000], -x[:, :2000])
        found.append([result.p_value, result.ksd, *result.sd_ratio, *stein_thin(x, -x, 20)])
    assert found[0] == found[1]


def test_scores_with_much_data_match_the_closed_form(rng):
    table = rng.normal(size=(140_000, 3))
    design, y = table[:, :2], table[:, 2]
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("beta", shape=2), 1, observed=y)
    beta = rng.normal(size=(2, 5, 2))
    scores = pk.compute_scores(make_trace({"beta": beta}, model), model=model)["scores"]["beta"]
    np.testing.assert_allclose(scores, (y - beta @ design.T) @ design)


def test_a_model_is_built_once_until_it_changes(monkeypatch):
    compiled, compile_ = [], density.Density.__init__
    monkeypatch.setattr(
        density.Density, "__init__", lambda *given: compiled.append(1) or compile_(*given)
    )
    settings = {"precision": 1.5}

    def logp(value, mean):
        return -settings["precision"] * (value - mean) ** 2 / 2

    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("centre", 0.0))
        pm.CustomDist("y", x, logp=logp, observed=[1.0, 2.0])
    trace = make_trace(prior_draws(model, 10), model)

    def assert_score(precision, pull):
        expected = pull - precision * trace["posterior"]["x"]
        np.testing.assert_allclose(pk.compute_scores(trace, model=model)["scores"]["x"], expected)

    assert_score(4, 4.5)
    assert_score(4, 4.5)
    assert len(compiled) == 1
    with model:
        pm.set_data({"centre": 4.0})
        assert_score(4, 8.5)
        pm.Potential("tilt", 2 * x)
        assert_score(4, 10.5)
        settings["precision"] = 2.5
        assert_score(6, 13.5)


def test_a_check_does_not_keep_its_model_alive():
    with pm.Model() as model:
        pm.Normal("x")
    pk.compute_ksd(make_trace(prior_draws(model), model), model=model)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None

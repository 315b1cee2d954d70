"""A density is evaluated on NumPy until compiling pays, and either way gives the same values."""

import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from helpers import COMPILED, UNCOMPILED, group, make_trace, regression
from scipy import special, stats

import pymc_ksd as pk
from pymc_ksd._model import evaluators
from pymc_ksd._model.interpreter import Interpreter

X, FLAG, SMALL = pt.dvector(), pt.vector(dtype=bool), pt.bvector()
VALUES = {
    X: np.array([-np.inf, -800, -30, -0.7, -0.6, -1e-12, 0.3, 40, 800, np.nan]),
    FLAG: np.arange(10) % 2 == 0,
    SMALL: np.arange(118, 128, dtype="int8"),
}
GRAPHS = {
    "softplus": pt.softplus(X),
    "log1mexp": pt.log1mexp(X),
    "clip": pt.clip(X, -1, 0.5),
    "second": pt.second(X, 2.0),
    "cast": pt.cast(SMALL, "float64"),
    "log of a small integer": pt.log(SMALL),
    "switch": pt.switch(FLAG, SMALL, X),
    "comparison": (X > SMALL - 120) & FLAG,
    "shuffled axes": (X[:, None] * SMALL).dimshuffle(1, "x", 0),
    "reductions": [(X[1:9, None] * SMALL).max(axis=1), (X[1:9, None] * SMALL).sum(axis=0)],
    "an output that is used again": [pt.exp(X), pt.exp(X).sum(), X],
}


@pytest.mark.parametrize("name", GRAPHS)
@np.errstate(all="ignore")
def test_the_interpreter_agrees_with_pytensor(name):
    outputs = GRAPHS[name] if isinstance(GRAPHS[name], list) else [GRAPHS[name]]
    theirs = pytensor.function(list(VALUES), outputs, mode=UNCOMPILED, on_unused_input="ignore")
    ours = pickle.loads(pickle.dumps(Interpreter(list(VALUES), outputs)))
    for found, wanted in zip(ours(*VALUES.values()), theirs(*VALUES.values()), strict=True):
        rtol = 1e-6 if wanted.dtype == "float32" else 1e-13
        np.testing.assert_allclose(found, wanted, rtol, strict=True)


def test_flags_and_small_integers_are_combined_in_the_type_of_the_result():
    """As compiled code does. PyTensor's Python linker lets them overflow."""
    x, flag, small = (each.astype(float) for each in VALUES.values())
    run = Interpreter(list(VALUES), [pt.add(FLAG, FLAG, X), pt.mul(SMALL, SMALL, X)])
    np.testing.assert_equal(run(*VALUES.values()), [2 * flag + x, small**2 * x])


@pytest.fixture
def compilations(monkeypatch):
    count, build = [], evaluators.Compiled.__init__
    monkeypatch.setattr(
        evaluators.Compiled, "__init__", lambda *given: count.append(1) or build(*given)
    )
    return count


def narrow_fit(rng):
    draws = {
        "beta": rng.normal([1, 2], 0.05, (1, 500, 2)),
        "sigma": rng.lognormal(0, 0.05, (1, 500)),
    }
    return (model := regression()), make_trace(draws, model)


def test_a_small_model_is_checked_and_refined_with_nothing_compiled(rng, compilations):
    model, trace = narrow_fit(rng)
    assert pk.diagnose(trace, model=model)
    assert not pk.diagnose(pk.refine(trace, model=model), model=model)
    assert not compilations


def test_a_mixture_is_scored_with_nothing_compiled(compilations):
    """Its gradient is a softmax, which PyTensor 3 folds into one Op again once it is inlined."""
    weights, means, sds = np.array([[0.7, 0.3], [-5, 6], [0.5, 0.3]])
    with pm.Model() as model:
        pm.NormalMixture("x", weights, means, sds)
    x = np.linspace(-300, 300, 200)[None, :, None]
    shares = special.softmax(np.log(weights) + stats.norm.logpdf(x, means, sds), axis=-1)
    scores = pk.compute_scores(make_trace({"x": x[..., 0]}, model), model=model)["scores"]["x"]
    np.testing.assert_allclose(scores, (shares * (means - x) / sds**2).sum(-1))
    assert not compilations


@pytest.mark.usefixtures("interpreted")
def test_long_work_is_compiled_midway_and_a_second_call_repeats_it(rng, compilations, monkeypatch):
    monkeypatch.setattr(evaluators, "COMPILING", 3e-4)
    batches, on_numpy = [], evaluators.Batched._at_rows
    monkeypatch.setattr(
        evaluators.Batched, "_at_rows", lambda *given: batches.append(1) or on_numpy(*given)
    )
    model, trace = narrow_fit(rng)
    first, n_batches = pk.refine(trace, model=model), len(batches)
    second = pk.refine(trace, model=model)
    assert compilations == [1] and len(batches) == 2 * n_batches > 0
    xr.testing.assert_equal(group(first, "posterior"), group(second, "posterior"))


@pytest.mark.usefixtures("interpreted")
def test_a_shape_that_differs_from_draw_to_draw(rng):
    with pm.Model() as model:
        x, k = pm.Normal("x", shape=3), pm.DiscreteUniform("k", 1, 3)
        pm.Potential("pull", x[:k].sum())
    k = np.full((2, 500), 3)
    k[0, 7] = 1  # unlike any draw on which batching is tried
    draws = {"x": rng.normal(size=(2, 500, 3)), "k": k}
    scores = pk.compute_scores(make_trace(draws, model), model=model)["scores"]["x"]
    np.testing.assert_allclose(scores, (np.arange(3) < k[..., None]) - draws["x"])


def test_one_row_that_raises_spoils_no_other():
    x, k = pt.tensor(shape=(2,)), pt.tensor(dtype="int64", shape=(1,))
    logp = pytensor.raise_op.Assert()(x.sum(), x[0] < 5)
    points, discrete = np.arange(8.0).reshape(4, 2), np.zeros((4, 1), int)
    graph = evaluators.Graph([x, k], [logp, 2 * x], check_bounds=True)
    logp, scores = evaluators.Batched(graph, (points[:3], discrete[:3]))((points, discrete))
    np.testing.assert_equal(logp, [1, 5, 9, np.nan])
    np.testing.assert_equal(scores[:3], 2 * points[:3])


def test_a_wrong_rule_for_batching_is_noticed(rng, monkeypatch, interpreted):
    vectorize = evaluators.vectorize_graph
    monkeypatch.setattr(
        evaluators, "vectorize_graph", lambda *given: [v[::-1] for v in vectorize(*given)]
    )
    with pm.Model() as model:
        pm.Normal("x")
    x = rng.normal(size=(2, 50))
    scores = pk.compute_scores(make_trace({"x": x}, model), model=model)["scores"]["x"]
    np.testing.assert_allclose(scores, -x)


@pytest.mark.parametrize("compile_kwargs", [None, COMPILED])
def test_logits_far_out_keep_their_scores(compile_kwargs):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("x"), observed=[0, 1, 1])
    x = np.linspace(-700, 700, 100)[None]
    trace = pk.compute_scores(
        make_trace({"x": x}, model), model=model, compile_kwargs=compile_kwargs
    )
    np.testing.assert_allclose(trace["scores"]["x"], 2 - 3 * stats.logistic.cdf(x))

"""Models and traces that a reading by names would get wrong."""

import os
import subprocess
import sys
import types

import bambi
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
import zoo
from helpers import (
    edited,
    from_groups,
    group,
    labels_tested,
    make_trace,
    regression,
    verdict,
)
from pymc.distributions import transforms

import pymc_ksd as pk
from benchmarks.sweep import distributions, formulas
from benchmarks.sweep import transforms as swept_transforms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

SWEEP = distributions.CASES | swept_transforms.CASES
ONCE_MISREAD = [
    "VonMises, transform=CircularTransform",
    "upper bound, transform=Ordered",
    "ZeroSumNormal, transform=Ordered",
    "DiscreteMarkovChain",
    *(name for name in SWEEP if name.startswith(("dims.Categorical", "dims.LKJCorr, batch last"))),
    "dims.HalfNormal, no transform",
]


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    "name",
    dict.fromkeys([*ONCE_MISREAD, *np.random.default_rng(0).choice(sorted(SWEEP), 6).tolist()]),
)
def test_a_sample_of_the_sweep(name):
    outcome = SWEEP[name]()  # it asserts that exact draws are not blamed
    assert outcome == "cleared, and named" or name not in ONCE_MISREAD


def test_bambi_with_a_factor_of_two_levels_and_a_late_alias():
    model = bambi.Model("y ~ x + sex", formulas.table())
    trace = model.fit(**formulas.SAMPLING | {"draws": 600})
    model.set_alias({"x": "slope"})
    assert verdict(trace, model, alpha=0.001)["outcome"] == "clear"
    assert "centred(Intercept)" in labels_tested(trace)

    # Draws that lost their attributes are told apart by their density.
    bare = group(trace, "posterior").drop_attrs()
    scored = [pk.compute_scores(each, model=model)["scores"] for each in (trace, bare)]
    np.testing.assert_allclose(scored[0]["Intercept"], scored[1]["Intercept"])


def test_a_placeholder_density_is_refused(rng):
    with pm.Model() as model:
        pm.CustomDist(
            "f", logp=lambda x: pt.zeros_like(x), random=lambda rng, size: rng.normal(size=size)
        )
        pm.Normal("y", model["f"], observed=1.0)
    with pytest.raises(pk.UnsupportedModelError, match="f is a placeholder"):
        pk.compute_ksd(make_trace({"f": rng.normal(size=(2, 200))}, model), model=model)


def test_any_object_that_holds_a_model_serves(exact, prior_model):
    holder = types.SimpleNamespace(config=types.SimpleNamespace(built=prior_model))
    assert verdict(exact, holder)["outcome"] == "clear"
    with pytest.raises(pk.KSDError, match="several PyMC models"):
        pk.compute_ksd(exact, model=types.SimpleNamespace(a=prior_model, b=regression()))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("form", ["potential", "shape"])
def test_minibatches_stand_for_all_the_data(form, rng):
    with pm.Model() as model:
        mu, batch = pm.Normal("mu"), pm.Minibatch(zoo.DATA, batch_size=7)
        if form == "shape":
            pm.Normal("y", mu, 2, observed=batch, shape=7, total_size=40)
        else:
            pm.Potential("y", pm.logp(pm.Normal.dist(mu, 2), batch).sum() * 40 / 7)
    trace = pk.compute_scores(
        make_trace({"mu": (x := rng.normal(size=(1, 9)))}, model), model=model
    )
    np.testing.assert_allclose(trace["scores"]["mu"], zoo.DATA.sum() / 4 - 11 * x)


def test_a_minibatch_that_is_no_sum_over_rows_is_refused(rng):
    with pm.Model() as model:
        pm.Potential("y", -((pm.Normal("mu") - pm.Minibatch(zoo.DATA, batch_size=5).max()) ** 2))
    with pytest.raises(pk.UnsupportedModelError, match="not a sum over the rows"):
        pk.compute_ksd(make_trace({"mu": rng.normal(size=(1, 9))}, model), model=model)


@pytest.mark.parametrize("labelled", [False, True])
def test_labels_that_may_only_count_are_read_by_their_density(labelled, rng):
    with pm.Model(coords={"site": [2, 0, 1]}) as model:
        pm.Normal("x", [6, 0, 3], dims="site")
    x = rng.normal([0, 3, 6] if labelled else [6, 0, 3], size=(2, 300, 3))
    posterior = xr.Dataset({"x": (("chain", "draw", "site"), x)}, {"site": range(3)})
    assert verdict(posterior, model, alpha=0.001)["outcome"] == "clear"


def test_tiny_draws_under_log_expm1_are_not_taken_to_be_rounded(rng):
    with pm.Model() as model:
        pm.Exponential("x", 1e18, default_transform=transforms.log_exp_m1)
    trace = pk.compute_scores(
        make_trace({"x": (x := rng.exponential(1e-18, (1, 9)))}, model), model=model
    )
    np.testing.assert_allclose(trace["unconstrained_draws"]["x_log_exp_m1__"], np.log(x))


@pytest.mark.usefixtures("interpreted")
def test_curvature_in_single_precision(rng):
    from pymc_ksd._model.scoring import score_traces
    from pymc_ksd._tools.thinning import curvature

    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            pm.Normal("x", 100, 0.02)
        trace = make_trace({"x": rng.normal(100, 0.02, (1, 50)).astype("float32")}, model)
        (scored,) = score_traces([trace], model, False)
        np.testing.assert_allclose(curvature(scored.sample[:], scored.target), -2500, rtol=0.01)


def test_a_large_mask_under_jax(rng):
    y = rng.normal(size=1_100_000)
    with pm.Model() as model:
        pm.Potential("y", -((pm.Normal("mu") - pt.as_tensor(y))[y > 3] ** 2).sum() / 2)
    trace = make_trace({"mu": (x := rng.normal(size=(1, 3)))}, model)
    pk.compute_scores(trace, model=model, compile_kwargs={"mode": "JAX"})
    np.testing.assert_allclose(trace["scores"]["mu"], y[y > 3].sum() - (1 + (y > 3).sum()) * x)


def test_a_zarr_traces_statistics_show_a_changed_prior(fitted):
    def prefixed(stats):
        return stats.rename({name: f"sampler_0__{name}" for name in stats})

    with pytest.raises(pk.TraceMismatchError):
        pk.compute_ksd(edited(fitted[1], sample_stats=prefixed), model=regression(prior_sd=2.0))


def test_smcs_and_pathfinders_times_are_found(exact, prior_model):
    posterior = group(exact, "posterior")
    traces = {
        "smc": from_groups(
            posterior=posterior, sample_stats=xr.Dataset({"beta": 1}, attrs={"_t_sampling": 2.0})
        ),
        "pathfinder": from_groups(
            posterior=posterior, pathfinder=xr.Dataset({"compute_time": 3.0})
        ),
    }
    assert pk.compare(traces, model=prior_model)["seconds"].to_dict() == {"smc": 2, "pathfinder": 3}


@pytest.mark.usefixtures("interpreted")
def test_the_users_names_come_before_ours(rng):
    dims = {"ksd_stat": ["a", "b"], "ksd_quantile": [0.1], "ksd_chain": [5], "source_draw": [1]}
    names = ["joint", "ksd_source", "ksd_measured", "kept", "ksd_draw", "variable"]
    with pm.Model(coords=dims) as model:
        pm.Normal("x", dims=tuple(dims))
        for name in names:
            pm.Normal(name)
    draws = {name: rng.normal(size=(2, 300)) for name in names}
    trace = make_trace(draws | {"x": rng.normal(1, size=(2, 300, 2, 1, 1, 1))}, model)
    assert "x[a, 0.1, 5, 1]" in verdict(trace, model)["text"]
    assert pk.summary(trace).index.is_unique and len(pk.impact(trace)) == 8
    assert pk.plot_witness(trace, backend="plotly").viz["figure"].item().data
    assert pk.stein_thin(trace, 50, model=model)["posterior"]["kept"].shape == (1, 50)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda trace: pk.diagnose(trace, alpha="0.05"), "alpha is '0.05'"),
        (lambda trace: pk.diagnose(trace, tolerance=-1), "tolerance is -1"),
        (lambda trace: pk.compare({"a": trace}, seconds=[3]), "seconds is .* Give a dict"),
        (lambda trace: pk.compute_ksd(trace, compile_kwargs="NUMBA"), "compile_kwargs is 'NUMBA'"),
        (lambda trace: pk.refine(trace, ess="many"), "ess is 'many'"),
        (lambda trace: pk.impact(trace, ci_prob=95), "ci_prob is 95"),
        (lambda trace: pk.impact(trace, func="mean"), "func is 'mean'"),
        (
            lambda trace: pk.stein_mean(
                edited(trace, posterior=lambda p: p.assign(d=p["mu"] * np.nan))
            ),
            "d is NaN",
        ),
    ],
)
def test_wrong_arguments_get_cause_and_remedy(call, pattern, exact, prior_model):
    with prior_model, pytest.raises(pk.KSDError, match=pattern):
        call(exact)


def test_means_of_many_elements_are_taken_in_pieces(exact, prior_model, monkeypatch):
    whole = pk.stein_mean(exact, model=prior_model, method="quadratic")
    monkeypatch.setattr("pymc_ksd._tools.means.VALUES_AT_ONCE", 2500)
    np.testing.assert_allclose(
        pk.stein_mean(exact, model=prior_model, method="quadratic")["mean"],
        whole["mean"],
        atol=1e-9,
    )


def test_it_works_with_nowhere_to_write():
    code = "import numpy as np, pymc_ksd.arrays as a; print(a.ksd_squared(np.eye(2), -np.eye(2)))"
    # This locator alone finds no place for a file that is not in a zip archive.
    nowhere = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    assert float(subprocess.check_output([sys.executable, "-c", code], env=nowhere)) > 0


def test_a_count_that_is_an_index_is_never_moved_out_of_range(rng):
    means = np.arange(5.0)
    with pm.Model() as model:
        pm.Normal("x", pt.as_tensor(means)[pm.Poisson("k", 0.01, shape=3)])
    k = rng.integers(5, size=(2, 300, 3))
    trace = pk.compute_ksd(make_trace({"k": k, "x": rng.normal(k)}, model), model=model)
    assert pk.summary(trace)["mean_shift"].min() > 1


@pytest.mark.filterwarnings("ignore:Data in y contains missing values")
@pytest.mark.usefixtures("interpreted")
def test_predicting_first_changes_nothing(rng):
    with pm.Model() as model:
        posterior = group(make_trace(zoo.imputed(rng), model), "posterior")
        data = xr.Dataset({"y_observed": ("row", [2.0]), "y": ("all", [2, np.nan, np.nan])})
        trace = from_groups(posterior=posterior, observed_data=data)
        pm.sample_posterior_predictive(trace.isel(draw=[0]), progressbar=False)
        assert verdict(trace, alpha=0.001)["outcome"] == "clear"
    assert model.observed_RVs == [model["y_observed"]]

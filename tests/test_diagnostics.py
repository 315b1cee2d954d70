"""What compute_ksd, summary and diagnose report."""

import re
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import PYMC_5, SCHOOLS, edited, group, group_names, make_trace

import pymc_ksd as pk
from pymc_ksd._runtime import progress

GROUPS = ["ksd", "ksd_elements", "ksd_marginals", "ksd_variables"]
ONE = {"school": "Choate", "year": 2021}


def changed(trace, shift=0.0, scale=1.0):
    def edit(posterior):
        z = posterior["z"].copy()
        z.loc[ONE] = 1 + shift + scale * (z.loc[ONE] - 1)
        return posterior.assign(z=z)

    return edited(trace, posterior=edit)


def test_exact_draws_pass(exact, prior_model, capsys):
    with prior_model:
        assert pk.compute_ksd(exact) is exact
    assert pk.diagnose(exact) is False
    text = capsys.readouterr().out
    assert "Nothing found" in text and "8 elements of 3 variables" in text
    assert "converge" not in text
    table = pk.summary(exact)
    assert list(table.columns) == ["ksd", "stein_ess", "mean_shift", "sd_ratio", "p_value"]
    assert list(table.index[:5]) == ["joint", "mu", "sigma", "z[Choate, 2019]", "z[Choate, 2021]"]
    assert 400 < table.loc["joint", "stein_ess"] < 2500
    assert list(pk.summary(exact, kind="variables").index) == ["joint", "mu", "sigma", "z"]
    assert list(exact["ksd_elements"]["school"].values) == SCHOOLS
    assert exact["ksd_elements"]["z"].dims == ("ksd_stat", "school", "year")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shift": 0.5}, r"mean 0\.[45] sd too high"),
        ({"shift": -0.5}, r"mean 0\.[56] sd too low"),
        ({"scale": 0.5}, r"(1\.9|2\.[01])x too narrow"),
        ({"scale": 2.0}, r"(1\.9|2\.[01])x too wide"),
    ],
)
def test_an_error_is_named_with_its_direction(change, words, exact, prior_model, capsys):
    trace = changed(exact, **change)
    assert pk.diagnose(trace, model=prior_model) is True
    text = capsys.readouterr().out
    assert "do not follow" in text and re.search(r"sigma +nothing found", text)
    assert re.search(rf"z\[Choate, 2021\] .* {words}; it holds", text)
    table = pk.summary(trace)
    assert list(table.index[table["p_value"] < 0.01]) == ["joint", "z[Choate, 2021]"]
    assert table["stein_ess"][1:].idxmin() == "z[Choate, 2021]"


def test_a_bad_chain_is_named(exact, prior_model, capsys):
    trace = edited(exact, posterior=lambda p: p.assign(mu=p["mu"] + 2 * (p["chain"] == 2)))
    assert pk.diagnose(trace, model=prior_model)
    assert "Chain 2 is off" in capsys.readouterr().out


def test_var_names_choose_the_report_and_not_the_verdict(exact, prior_model, capsys):
    trace = changed(exact, shift=0.5)
    whole = pk.summary(pk.compute_ksd(trace, model=prior_model))
    part = pk.summary(pk.compute_ksd(trace, model=prior_model, var_names="mu"))
    pd.testing.assert_frame_equal(part, whole.loc[["joint", "mu"]])
    assert pk.diagnose(trace)
    assert "outside var_names is off" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("var_names", "filter_vars", "expected"),
    [
        (["z", "mu"], None, ["z", "mu"]),
        ("~mu", None, ["sigma", "z"]),
        ("m", "like", ["mu", "sigma"]),
        ("^[mz]", "regex", ["mu", "z"]),
        ("spread", None, ["sigma", "z"]),
        (["spread", "~z"], None, ["sigma"]),
    ],
)
def test_var_names_follow_arviz(var_names, filter_vars, expected, exact, prior_model):
    names = {"var_names": var_names, "filter_vars": filter_vars}
    pk.compute_ksd(exact, model=prior_model)
    assert list(pk.summary(exact, kind="variables", **names).index[1:]) == expected
    pk.compute_ksd(exact, model=prior_model, **names)
    assert list(pk.summary(exact, kind="variables").index[1:]) == expected


def test_a_deterministic_says_what_stands_for_it(exact, prior_model, caplog):
    pk.summary(pk.compute_ksd(exact, model=prior_model), var_names=["spread"])
    assert "spread is a Deterministic, so its free variables are reported: sigma, z." in caplog.text


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"var_names": "nu"}, "No variable matches 'nu'"),
        ({"var_names": []}, "leaves nothing"),
        ({"filter_vars": "glob"}, "filter_vars"),
        ({"kernel": "imq"}, "such as IMQ"),
        ({"random_seed": -1}, "random_seed"),
        ({"model": None}, "No model"),
        ({"model": "model"}, "holds no built PyMC model"),
    ],
)
def test_bad_arguments(arguments, pattern, exact, prior_model):
    with pytest.raises(pk.KSDError, match=pattern):
        pk.compute_ksd(exact, **{"model": prior_model} | arguments)


def test_an_alpha_that_no_p_value_could_reach_is_refused(exact, prior_model):
    with pytest.raises(pk.KSDError, match="alpha"):
        pk.diagnose(exact, model=prior_model, alpha=1e-5)


def test_a_copy_leaves_the_trace_alone(exact, prior_model):
    copy = pk.compute_ksd(exact, model=prior_model, extend_inferencedata=False)
    assert type(copy) is type(exact)
    assert group_names(exact) == ["posterior"] and group_names(copy) == [*GROUPS, "posterior"]


def test_a_generator_is_recorded_as_a_seed_that_repeats_the_result(exact, prior_model, rng):
    first = pk.summary(pk.compute_ksd(exact, model=prior_model, random_seed=rng))
    seed = exact["ksd"].attrs["random_seed"]
    again = pk.summary(pk.compute_ksd(exact, model=prior_model, random_seed=seed))
    pd.testing.assert_frame_equal(first, again, check_exact=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["netcdf", "zarr"])
def test_results_survive_a_file(kind, rng, tmp_path, capsys):
    coords = {
        "day": pd.date_range("2020-01-01", periods=2),
        "school": SCHOOLS,
        "pair": [("a", 1), ("b", 2)],
    }
    with pm.Model(coords=coords) as model:
        pm.Normal("x", dims=("day", "school"))
        pm.Normal("y", dims="pair")
    trace = make_trace({"x": rng.normal(0.5, size=(2, 200, 2, 3))}, model)
    trace = edited(
        trace,
        posterior=lambda p: p.assign(
            y=p["x"][..., 0].T.rename(day="k").drop_vars(["k", "school"]) ** 3
        ),
    )
    pk.compute_scores(pk.compute_ksd(trace, model=model, random_seed=2**100), model=model)
    path = str(tmp_path / "trace")
    if kind == "netcdf":
        trace.to_netcdf(path, engine="h5netcdf")
        opened = az.from_netcdf(path)
    else:
        # ArviZ 0.23 writes only zarr 2, so its traces go through xarray.
        (trace.to_datatree() if PYMC_5 else trace).to_zarr(path)
        opened = xr.open_datatree(path, engine="zarr")
    for name in [*GROUPS, "scores", "unconstrained_draws"]:
        xr.testing.assert_identical(group(opened, name), group(trace, name))
    assert int(opened["ksd"].attrs["random_seed"]) == 2**100
    pd.testing.assert_frame_equal(pk.summary(opened), pk.summary(trace))
    capsys.readouterr()
    verdicts = [(pk.diagnose(each), capsys.readouterr().out) for each in (trace, opened)]
    assert verdicts[0] == verdicts[1]


def edit_in_place(trace):
    trace["posterior"]["mu"].values[3, 17] += 1
    return trace


@pytest.mark.parametrize(
    "change",
    [
        lambda trace: trace.isel(draw=slice(100)),
        lambda trace: trace.isel(chain=[0, 1]),
        lambda trace: edited(trace, posterior=lambda p: p.assign_coords(school=list("abc"))),
        edit_in_place,
    ],
)
def test_old_results_never_show(change, exact, prior_model):
    trace = change(pk.compute_ksd(exact, model=prior_model))
    for show in (pk.summary, pk.diagnose):
        with pytest.raises(pk.KSDError, match="have changed"):
            show(trace)
    pk.diagnose(trace, model=prior_model)
    assert trace["ksd"].attrs["n_draws"] == trace["posterior"]["mu"].size
    assert len(pk.summary(trace)) == 9


@pytest.mark.parametrize(
    "prior",
    [
        lambda mean: pm.Normal("x", mean),
        lambda mean: pm.CustomDist("x", logp=lambda x: -((x - mean) ** 2) / 2),
        lambda mean: pm.CustomDist("x", dist=lambda size: pm.Normal.dist(mean, size=size)),
    ],
)
def test_results_for_another_model_are_computed_again(prior, rng):
    models = [pm.Model(), pm.Model()]
    for mean, model in enumerate(models):
        with model:
            prior(mean)
    trace = make_trace({"x": rng.normal(size=(1, 500))}, model)
    pk.compute_ksd(trace, model=models[0], random_seed=7)
    assert not pk.diagnose(trace, model=models[0])
    assert trace["ksd"].attrs["random_seed"] == 7
    assert pk.diagnose(trace, model=models[1])


def test_absent_and_future_results_are_errors(exact, prior_model):
    with pytest.raises(pk.KSDError, match="no KSD results"):
        pk.summary(exact)
    pk.compute_ksd(exact, model=prior_model)["ksd"].attrs["format_version"] = 99
    with pytest.raises(pk.KSDError, match="Upgrade"):
        pk.summary(exact)


@pytest.mark.parametrize("progressbar", [True, False])
def test_long_work_shows_a_bar(progressbar, exact, prior_model, monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", -1)
    pk.compute_ksd(exact, model=prior_model, progressbar=progressbar)
    assert ("Scoring draws" in capsys.readouterr().out) is progressbar


def test_mean_field_advi_gets_the_closed_form_sd_ratio():
    with pm.Model() as model:
        pm.MvNormal("x", [0, 0], [[1, 0.98], [0.98, 1]])
        trace = pm.fit(20_000, progressbar=False, random_seed=1).sample(1000, random_seed=1)
    assert pk.diagnose(trace, model=model)
    truth = trace["posterior"]["x"].std(("chain", "draw"))
    assert np.all(truth < 0.3)
    np.testing.assert_allclose(pk.summary(trace)["sd_ratio"][1:], truth, rtol=0.02)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_results_saved_in_each_format_still_open(version, capsys):
    trace = az.from_netcdf(Path(__file__).parent / "data" / f"format_{version}.nc")
    assert trace["ksd"].attrs["format_version"] == version
    assert pk.diagnose(trace) and "too narrow" in capsys.readouterr().out
    draws = trace["posterior"]["theta"].values[..., 1]  # the posterior is a standard normal
    row = pk.summary(trace).loc[f"theta[{SCHOOLS[1]}]"]
    assert [row["mean_shift"], row["sd_ratio"]] == pytest.approx(
        [draws.mean(), draws.std()], abs=0.02
    )
    for plot in (pk.plot_ksd, pk.plot_witness, pk.plot_ksd_evolution):
        assert plot(trace, backend="plotly").viz["figure"].item().data


def test_an_all_clear_of_format_1_with_an_untested_variable_is_undecided(capsys):
    trace = az.from_netcdf(Path(__file__).parent / "data" / "format_1.nc")
    trace = edited(trace, ksd=lambda ksd: ksd.assign(p_value=1.0).assign_attrs(unchecked='["k"]'))
    assert pk.diagnose(trace) and "Not checked: k." in capsys.readouterr().out
    assert "doubt" not in trace["ksd"].attrs


def test_two_bad_chains_are_named(exact, prior_model, capsys):
    trace = edited(exact, posterior=lambda p: p.assign(mu=p["mu"] + 2 * (p["chain"] < 2)))
    assert pk.diagnose(trace, model=prior_model)
    assert "Chains 0 and 1 are off" in capsys.readouterr().out

"""Follow the first remedy for each troubled fit, and count the causes given to healthy ones."""

import functools
import re

import numpy as np
import pymc as pm
import pymc_extras
from pymc_extras.inference.pathfinder.lbfgs import LBFGSConfig

import pymc_ksd as pk
from benchmarks.study import baseline, fits, troubles
from benchmarks.study.common import generators

TROUBLED = troubles.TUNED_ON | troubles.SET_ASIDE
HEALTHY = ["eight_schools", "gp", "radon", "wells", "hospitals", "horseshoe"]
HEALTHY += ["slopes", "kidiq", "overdispersed", "autoregression", "few_trials"]
HEALTHY_SET_ASIDE = ["robust", "growth", "ratings", "item_response", "smooth_trend", "mixture"]
CASES = [f"troubled: {name}" for name in TROUBLED]
CASES += [f"healthy: {name}" for name in HEALTHY + HEALTHY_SET_ASIDE]
REWRITES = "non_centre", "centre", "identify", "proper_prior"


@functools.cache
def built(function, mended):
    with pm.Model() as model:
        function(np.random.default_rng(0), mended)
    return model


def fit(model, seed, method="nuts", **settings):
    with model:
        match method:
            case "advi":
                optimiser = pm.adagrad_window(learning_rate=0.1)
                found = pm.fit(
                    settings.get("n", 20_000),
                    obj_optimizer=optimiser,
                    random_seed=seed,
                    **fits.QUIET,
                )
                return found.sample(2000, random_seed=seed)
            case "laplace":
                return pymc_extras.fit_laplace(draws=2000, random_seed=seed, **fits.QUIET)
            case "pathfinder":
                count = settings.pop("draws", 1000)
                return pymc_extras.fit_pathfinder(
                    num_paths=1,
                    num_draws=count,
                    num_draws_per_path=count,
                    random_seed=seed,
                    lbfgs_config=LBFGSConfig(**settings),
                    **fits.QUIET,
                )
            case "metropolis":
                settings["step"] = pm.Metropolis()
            case _:
                settings.setdefault("nuts_sampler", "nutpie")
        trace = pm.sample(random_seed=seed, **settings, **fits.SAMPLING)
    return trace.isel(chain=[0] * 4) if method == "copies" else trace


def judged(trace, model):
    """Return whether there is a problem, the causes, and the effective draws for each gradient."""
    problem, found = pk.diagnose(
        trace, model=model, show_diagnostics=False, return_diagnostics=True
    )
    stats = trace.get("sample_stats", {})
    gradients = (
        stats["n_steps"].sum()
        if "n_steps" in stats
        else trace["posterior"].attrs.get("n_gradients", np.nan)
    )
    ess = baseline.least_ess(
        baseline.columns(trace["posterior"], [rv.name for rv in model.free_RVs])
    )
    return problem, found, ess / float(gradients)


def follow(name, trace, cause, seed):
    """Return the new trace and its model, or None if the remedy does not fit this model."""
    function, rewrites, settings = TROUBLED[name]
    model, remedy, settings = built(function, ()), cause["remedy"], dict(settings)
    number = re.search(r"\d[\d,]*", cause["advice"])
    if remedy in ("refine", "cross_modes"):
        return pk.refine(trace, model=model, random_seed=seed, progressbar=False), model
    if remedy in REWRITES:
        if remedy not in rewrites:
            return None
        model = built(function, tuple(cause["variables"]))
        settings.pop("initvals", None)
    elif remedy == "dense_mass_matrix":
        settings = {"nuts": {"adaptation": "low_rank"}}
    elif remedy == "tune_longer":
        settings["tune"] = int(number[0])
    elif remedy == "draw_more":
        settings["draws"] = settings.get("draws", 1000) * int(number[0].replace(",", ""))
    elif remedy == "reseed":
        settings.pop("method")
    return fit(model, seed + 1, **settings), model


def run(case, settings):
    kind, name = case.split(": ")
    row = dict.fromkeys(["runs", "cause", "problem", "helped", "worse"], 0) | {"remedies": []}
    for rng in generators(case, settings, 3 if kind == "troubled" else 5):
        seed = int(rng.integers(2**30))
        model = built(TROUBLED[name][0], ()) if kind == "troubled" else fits.model_named(name)
        trace = fit(model, seed, **(TROUBLED[name][2] if kind == "troubled" else {}))
        problem, found, before = judged(trace, model)
        row["runs"], row["problem"] = row["runs"] + 1, row["problem"] + problem
        row["remedies"].append(found["causes"][0]["remedy"] if found["causes"] else "none")
        row["cause"], row["_text"] = row["cause"] + bool(found["causes"]), found["text"]
        if kind == "healthy" or not found["causes"]:
            continue
        try:
            followed = follow(name, trace, found["causes"][0], seed)
        except pk.KSDError:  # refine gave up
            continue
        if followed:
            still, _, after = judged(*followed)
            helped = (problem and not still) or after > 2 * before
            row["helped"] += int(helped)
            row["worse"] += int(not helped and (after < before / 1.5 or still > problem))
    return row | {
        "set_aside": name in (troubles.SET_ASIDE if kind == "troubled" else HEALTHY_SET_ASIDE)
    }

"""Hold the verdict on exact draws, and on draws with one element too high, to the truth."""

import contextlib
import io
import re

import numpy as np
import pymc as pm
import xarray as xr
from scipy import special, stats

import pymc_ksd as pk

N_DRAWS = 1000
ALPHA = 0.001


def verdict(trace, model):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        pk.diagnose(trace, model=model, alpha=ALPHA, tolerance=0, progressbar=False)
    return printed.getvalue()


def is_blamed(text):
    return text.startswith("These draws do not follow")


def prior_draws(rv, count, seed=1):
    return pm.draw(getattr(rv, "values", rv), count, random_seed=seed, mode="FAST_COMPILE")


def judge(build, exact=prior_draws):
    """`build` adds a variable x to the active model. Return the outcome, or fail an assertion."""
    try:
        with pm.Model() as model:
            build()
        model.logp()
        draws = exact(model["x"], 3 * N_DRAWS)
    except Exception as error:
        return f"not in PyMC: {type(error).__name__}"
    try:
        text = verdict(_posterior(draws[:N_DRAWS], model), model)
    except pk.KSDError as error:
        return f"refused: {error}"
    assert not is_blamed(text), text
    if not text.startswith("Nothing found"):
        return f"undecided: {text.splitlines()[1]}"

    # Keeping high draws of one element more often leaves the others within the support.
    columns = draws.reshape(len(draws), -1)
    varying = np.flatnonzero(np.ptp(columns, axis=0))
    if not len(varying):
        return "cleared: it is constant"
    z = special.ndtri(stats.rankdata(columns[:, varying[-1]]) / (len(draws) + 1))
    kept = draws[np.random.default_rng(0).uniform(size=len(z)) < special.expit(3 * z)]
    text = verdict(_posterior(kept[:N_DRAWS], model), model)
    place = ", ".join(map(str, np.unravel_index(varying[-1], draws.shape[1:] or 1)))
    label = re.escape(f"x[{place}]") if draws.ndim > 1 else r"\bx\b"
    lines = " ".join(line for line in text.splitlines() if re.match(f"  .*{label}", line))
    assert "too low" not in lines and re.search("too high|wrong probabilities", lines), text
    return "cleared, and named"


def _posterior(draws, model):
    dims = model.named_vars_to_dims.get("x") or [f"x_dim_{i}" for i in range(draws.ndim - 1)]
    return xr.Dataset({"x": (["chain", "draw", *dims], draws.reshape(2, -1, *draws.shape[1:]))})

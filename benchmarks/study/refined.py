"""`refine` and `impact` on ADVI fits, against nutpie's cost and its long runs."""

import time

import numpy as np
from arviz_stats.base import array_stats

import pymc_ksd as pk
from benchmarks.study import baseline, fits
from benchmarks.study.common import generators
from pymc_ksd._trace.containers import as_trace

CASES = baseline.TUNED_ON + baseline.SET_ASIDE
MOST_COLUMNS = 150


def run(name, settings):
    model, advi = fits.model_named(name), fits.draws(name, "advi", 1)
    nutpie, long = baseline.of(name)
    best = min(nutpie["diag"], nutpie["low_rank"])
    names, rows = list(long), []
    truth = baseline.columns(long, names)
    varying = np.flatnonzero(np.ptp(truth, axis=(0, 1)) > 1e-9)
    chosen = varying[np.linspace(0, len(varying) - 1, min(len(varying), MOST_COLUMNS), dtype=int)]
    true_moments, truth = _moments(truth[..., chosen]), truth[..., chosen].reshape(-1, len(chosen))
    for rng in generators(name, settings, 10):
        start = time.perf_counter()
        trace = pk.refine(advi, model=model, random_seed=rng, progressbar=False)
        seconds, posterior = time.perf_counter() - start, trace["posterior"]
        chains = baseline.columns(posterior, names)
        values, errors = _moments(chains[..., chosen])
        z = (values - true_moments[0]) / np.hypot(errors, true_moments[1])
        _, found = pk.diagnose(trace, model=model, show_diagnostics=False, return_diagnostics=True)
        rows.append(
            {
                "gradients": posterior.attrs["n_gradients"],
                "seconds": seconds,
                "ess": baseline.least_ess(chains),
                "within_2": np.mean(np.abs(z) < 2),
                "at_05": found["p_value"] <= 0.05,
                "at_01": found["p_value"] <= 0.01,
                "undecided": found["outcome"] == "undecided",
            }
        )
    column = {key: np.array([row[key] for row in rows], dtype=float) for key in rows[0]}
    return {
        "set_aside": name in baseline.SET_ASIDE,
        "elements": sum(long[rv.name][0, 0].size for rv in model.free_RVs),
        "runs": len(rows),
        "gradients": float(np.median(column["gradients"])),
        "ratio": float(np.median(column["gradients"]) / best[0]),
        "worst_ratio": float(column["gradients"].max() / best[0]),
        "least_ess": float(column["ess"].min()),
        "seconds": float(np.median(column["seconds"])),
        "nutpie_seconds": min(nutpie[kind][1] for kind in baseline.N_DRAWS),
        **{key: float(column[key].mean()) for key in ("within_2", "at_05", "at_01", "undecided")},
    } | _impact(advi, model, names, chosen, truth)


def _moments(chains):
    """Return each column's mean and sd, then their errors as ArviZ gives them."""
    chains = np.moveaxis(chains, -1, 0)
    errors = [array_stats.mcse(chains, method=method) for method in ("mean", "sd")]
    return np.array([chains.mean(axis=(1, 2)), chains.std(axis=(1, 2))]), np.array(errors)


def _impact(advi, model, names, chosen, truth):
    table = pk.impact(as_trace(advi), model=model, var_names=names, progressbar=False).iloc[chosen]
    lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
    wanted = {
        "mean_shift": (table["mean"] - truth.mean(axis=0)) / truth.std(axis=0),
        "sd_ratio": table["sd"] / truth.std(axis=0),
        "coverage": ((truth >= lower) & (truth <= upper)).mean(axis=0),
    }
    errors = {key: (table[key] - value).abs().dropna() for key, value in wanted.items()}
    covered = [
        error.le(2 * table[f"{key}_se"][error.index]).mean() for key, error in errors.items()
    ]
    return {
        "ratio_error": float((errors["sd_ratio"] / wanted["sd_ratio"]).median()),
        "coverage_within": float((errors["coverage"] < 0.05).mean()),
        "errors_cover": float(np.mean(covered)),
        "unknown": float(table["sd_ratio"].isna().mean()),
    }

"""What nutpie spends to reach a least bulk ESS of 400, and long runs to hold others against."""

import json
import time

import numpy as np
import nutpie
from arviz_stats.base import array_stats

from benchmarks.study import fits

TUNED_ON = ["kidiq", "eight_schools", "gp", "radon", "wells", "hospitals", "horseshoe"]
TUNED_ON += ["volatility", "slopes"]
SET_ASIDE = ["earnings", "robust", "growth", "ratings", "item_response", "crossed"]
SET_ASIDE += ["smooth_trend", "mixture", "marketing"]
N_SEEDS, N_DRAWS = 3, {"diag": 1500, "low_rank": 800}


def columns(posterior, names):
    return np.dstack([v.reshape(*v.shape[:2], -1) for v in (posterior[n].values for n in names)])


def least_ess(chains):
    varying = chains[..., np.ptp(chains, axis=(0, 1)) > 1e-12]
    return float(array_stats.ess(np.moveaxis(varying, -1, 0)).min())


def of(name):
    """Return the median gradients and seconds of each adaptation, and the long run's posterior."""
    path, model = fits.CACHE / f"{name}-baseline.json", fits.model_named(name)
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    if not path.exists():
        start = time.perf_counter()
        compiled = nutpie.compile_pymc_model(model)
        found = {"compile": time.perf_counter() - start}
        for kind in N_DRAWS:
            slow = kind == "low_rank" and compiled.n_dim > 100  # its tuning then takes minutes
            runs = [cost(compiled, names, kind, seed) for seed in range(1 if slow else N_SEEDS)]
            found[kind] = np.median(runs, axis=0).tolist()
        long = _sample(compiled, draws=5000, seed=9, target_accept=0.95)["posterior"]
        fits.CACHE.mkdir(exist_ok=True)
        np.savez(path.with_suffix(".npz"), **{name: long[name].values for name in names})
        path.write_text(json.dumps(found))
    return json.loads(path.read_text()), fits.posterior_of(dict(np.load(path.with_suffix(".npz"))))


def _sample(compiled, cores=1, **settings):
    return nutpie.sample(compiled, chains=4, cores=cores, progress_bar=False, **settings)


def cost(compiled, names, kind, seed, cores=1):
    """Count the warm-up and the shortest run that suffices, or extrapolate from the whole run."""
    start = time.perf_counter()
    trace = _sample(compiled, cores, draws=N_DRAWS[kind], seed=seed, adaptation=kind)
    seconds = time.perf_counter() - start
    warm_up = int(trace["warmup_sample_stats"]["n_steps"].sum())
    steps, chains = trace["sample_stats"]["n_steps"].values, columns(trace["posterior"], names)
    length = 40
    while (ess := least_ess(chains[:, :length])) < 400 and length < steps.shape[1]:
        length = int(length * np.clip(np.sqrt(400 / ess), 1.05, 2))
    gradients = warm_up + steps[:, :length].sum() * max(400 / ess, 1)
    return gradients, seconds * gradients / (warm_up + steps.sum())

"""NUTS on centred models, where it is biased, beside exact draws of the same posteriors."""

import numpy as np
import pymc as pm

import pymc_ksd as pk
from benchmarks.study import fits, models
from benchmarks.study.common import generators, rates


def effects(mean, scale, size, centred):
    if centred:
        return pm.Normal("theta", mean, scale, shape=size)
    return pm.Deterministic("theta", mean + scale * pm.Normal("z", shape=size))


def schools(centred):
    d, tau = models.data("eight_schools"), pm.HalfCauchy("tau", 5)
    pm.Normal("y", effects(pm.Normal("mu", 0, 5), tau, 8, centred), d["sigma"], observed=d["y"])


def neal(centred):
    effects(0, pm.math.exp(pm.Normal("v", 0, 3) / 2), 9, centred)


def radon(centred):
    d, tau = models.data("radon_mn"), pm.HalfNormal("tau", 1)
    counties, homes = np.unique(d["county_idx"], return_counts=True)
    counties = counties[homes <= 5][:8]
    rows = np.isin(d["county_idx"], counties)
    level = effects(pm.Normal("mu", 0, 5), tau, 8, centred)[
        np.searchsorted(counties, d["county_idx"][rows])
    ]
    mean = level + pm.Normal("floor", 0, 5) * d["floor_measure"][rows]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=d["log_radon"][rows])


def lkj_radon(centred):
    """Each county has an intercept and a slope, which are correlated."""
    d, mu = models.data("radon_mn"), pm.Normal("mu", 0, 5, shape=2)
    root, _, _ = pm.LKJCholeskyCov("tau", n=2, eta=2, sd_dist=pm.Exponential.dist(0.5, shape=2))
    if centred:
        theta = pm.MvNormal("theta", mu, chol=root, shape=(85, 2))
    else:
        theta = pm.Deterministic("theta", mu + pm.Normal("z", shape=(85, 2)) @ root.T)
    own = theta[d["county_idx"] - 1]
    mean = own[:, 0] + own[:, 1] * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=d["log_radon"])


# The model, and the element that is its funnel's scale.
MODELS = {
    "eight schools": (schools, "tau"),
    "Neal's funnel": (neal, "v"),
    "radon in eight small counties": (radon, "tau"),
    "LKJ radon": (lkj_radon, "tau[2]"),
}
CASES = {
    f"{label}, {sampler}": (*model, sampler)
    for sampler in ("nutpie", "pymc", "exact")
    for label, model in MODELS.items()
    if (label, sampler) != ("LKJ radon", "pymc")
}


def traces(name, settings):
    """Return the centred model, and posteriors of four chains each."""
    function, _, sampler = CASES[name]
    runs = round(settings.fraction * (20 if sampler == "pymc" or function is lkj_radon else 100))
    path = fits.CACHE / f"funnel-{name}-{settings.seed}-{runs}.npz"
    with pm.Model() as centred:
        function(centred=True)
    if not path.exists():
        (rng,) = generators(name, settings, 1)
        options = {"nuts_sampler": "pymc" if sampler == "pymc" else "nutpie", "random_seed": rng}
        options |= {"target_accept": 0.95} if sampler == "exact" else {}
        with pm.Model():
            function(centred=sampler != "exact")
            posterior = pm.sample(**fits.SAMPLING | {"chains": 4 * runs}, **options)["posterior"]
        fits.CACHE.mkdir(exist_ok=True)
        np.savez(path, **{rv.name: posterior[rv.name].values for rv in centred.free_RVs})
    whole = fits.posterior_of(dict(np.load(path)))
    return centred, [whole.isel(chain=slice(4 * run, 4 * run + 4)) for run in range(runs)]


def run(name, settings):
    model, posteriors = traces(name, settings)
    p_values, named = [], []
    for seed, posterior in enumerate(posteriors):
        trace = pk.compute_ksd(posterior, model=model, random_seed=seed, progressbar=False)
        table = pk.summary(trace)["p_value"]
        p_values.append(table["joint"])
        named.append(table[CASES[name][1]] <= 0.01)
    return rates(p_values) | {"named_01": float(np.mean(named))}

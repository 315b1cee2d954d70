"""NUTS on centred models, where it is biased, beside exact draws of the same posteriors."""

import numpy as np
import pymc as pm

from benchmarks.study import fits, models
from benchmarks.study.common import generators, rates
from pymc_ksd.arrays import ksd_test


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


CASES = {
    f"{label}, {sampler}": (function, sampler)
    for sampler in ("pymc", "nutpie", "exact")
    for label, function in (
        ("eight schools", schools),
        ("Neal's funnel", neal),
        ("radon in eight small counties", radon),
    )
}


def run(name, settings):
    function, sampler = CASES[name]
    runs = round(settings.fraction * (30 if sampler == "pymc" else 100))
    (rng,) = generators(name, settings, 1)
    with pm.Model() as centred:
        function(centred=True)
    with pm.Model():
        function(centred=sampler != "exact")
        options = (
            {"nuts_sampler": "nutpie", "target_accept": 0.95}
            if sampler == "exact"
            else {"nuts_sampler": sampler}
        )
        trace = pm.sample(**fits.SAMPLING | {"chains": 4 * runs}, **options, random_seed=rng)
    scored = fits.score(trace["posterior"], centred)
    x, s = (v.reshape(runs, 4, 1000, -1) for v in scored.chains)
    results = [ksd_test(*pair, random_seed=rng) for pair in zip(x, s, strict=True)]
    named = np.array([result.element_p_values[0] for result in results])
    return rates([result.p_value for result in results]) | {
        "named_05": float(np.mean(named <= 0.05)),
        "named_01": float(np.mean(named <= 0.01)),
        "mean_log_scale": float(x[..., 0].mean()),
    }

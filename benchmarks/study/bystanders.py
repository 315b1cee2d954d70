"""Exact draws with long tails, beside one wrong element. The verdict should give them no size."""

import numpy as np
import pymc as pm
from scipy import stats

import pymc_ksd as pk
from benchmarks.study import fits
from benchmarks.study.common import generators

CASES = {
    "tuned on": [
        (pm.Gamma, dict(alpha=5, beta=5), stats.gamma(5, scale=0.2)),
        (pm.Beta, dict(alpha=3, beta=6), stats.beta(3, 6)),
        (pm.Exponential, dict(lam=1), stats.expon()),
    ],
    "set aside": [
        (pm.HalfNormal, dict(sigma=2), stats.halfnorm(scale=2)),
        (pm.InverseGamma, dict(alpha=8, beta=3), stats.invgamma(8, scale=3)),
        (pm.Gumbel, dict(mu=0, beta=1), stats.gumbel_r()),
        (pm.StudentT, dict(nu=7), stats.t(7)),
        (pm.Weibull, dict(alpha=2, beta=1), stats.weibull_min(2)),
    ],
}


def run(name, settings):
    with pm.Model() as model:
        pm.Normal("shifted")
        laws = {kind(kind.__name__, **given).name: law for kind, given, law in CASES[name]}
    laws["shifted"], sized = stats.norm(loc=1), []
    for rng in generators(name, settings, 400):
        draws = {key: law.rvs((4, 1000), random_state=rng) for key, law in laws.items()}
        quiet = dict(progressbar=False, show_diagnostics=False, return_diagnostics=True)
        _, found = pk.diagnose(fits.posterior_of(draws), model=model, **quiet)
        lines = [line for line in found["text"].splitlines() if " too " in line]
        sized.append(any(key in line for line in lines for key in laws.keys() - {"shifted"}))
    return {"runs": len(sized), "sized": float(np.mean(sized))}

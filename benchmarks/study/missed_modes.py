"""Draws that sit in one mode, where the prior covers another."""

import numpy as np
import pymc as pm

import pymc_ksd as pk
from benchmarks.study import fits
from benchmarks.study.common import generators, rates

# Elements, the missed mode's mass and width, and the draws.
CASES = {
    "1 element, 20%": (1, 0.2, 0.3, 1000),
    "3 elements, 50%": (3, 0.5, 0.3, 1000),
    "10 elements, 20%": (10, 0.2, 0.3, 1000),
    "10 elements, 20%, wider": (10, 0.2, 0.45, 4000),
    "10 elements, 20%, narrower": (10, 0.2, 0.2, 4000),
    "2 elements, 20%, narrower": (2, 0.2, 0.1, 4000),
    "10 elements, 0.1%": (10, 0.001, 0.3, 1000),
}


def run(name, settings):
    n_elements, mass, width, n_draws = CASES[name]
    widths, p_values, errors = np.array([0.3, width]), [], []
    with pm.Model() as model:
        centres = pm.Data("centres", np.zeros((2, n_elements)))
        x = pm.Normal("x", 0, 3, shape=n_elements)
        parts = pm.logp(pm.Normal.dist(centres, widths[:, None]), x).sum(axis=1)
        # The likelihood cancels the prior, so that the posterior is exactly the mixture.
        pm.Potential("fit", pm.math.logsumexp(parts + np.log([1 - mass, mass])) + (x**2).sum() / 18)
    for rng in generators(name, settings, 40):
        while np.linalg.norm(np.diff(places := rng.normal(0, 3, (2, n_elements)), axis=0)) < 3:
            continue
        pm.set_data({"centres": places}, model)
        posterior = fits.posterior_of({"x": rng.normal(places[0], 0.3, (1, n_draws, n_elements))})
        trace = pk.compute_ksd(posterior, model=model, random_seed=rng, progressbar=False)
        p_values.append(trace["ksd"]["modes_p_value"].fillna(1).item())
        errors += [abs(m["share_of_mass"] - mass) for m in fits.modes(trace) if m["missed"]]
    return rates(p_values) | {"share_error": float(np.median(errors)) if errors else None}

"""False alarms on sound NUTS runs, checked as traces: with every move, and the search for modes."""

import pymc_ksd as pk
from benchmarks.study import fits
from benchmarks.study.common import rates
from benchmarks.study.real_samplers import SOUND

CASES = SOUND


def run(name, settings):
    posterior, model, p_values = fits.draws(name, "nuts", 1), fits.model_named(name), []
    for index in range(round(15 * settings.fraction)):
        piece = posterior.isel(draw=slice(1000 * index, 1000 * (index + 1)))
        trace = pk.compute_ksd(piece, model=model, random_seed=index, progressbar=False)
        p_values.append(trace["ksd"]["p_value"].item())
    return rates(p_values)

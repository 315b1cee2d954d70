"""Seeds and rates."""

import numpy as np
from arviz_stats.base import array_stats


def generators(case, settings, runs):
    """Yield one generator for each run, from the study's seed and the case's name."""
    for run in range(max(round(runs * settings.fraction), 1)):
        yield np.random.default_rng([settings.seed, run, *case.encode()])


def rates(p_values):
    """Shares of all runs, so that a run that declined counts as no alarm."""
    p = np.array(p_values, dtype=float)
    return {
        "runs": len(p),
        "answered": float(np.mean(~np.isnan(p))),
        "at_05": float(np.mean(p <= 0.05)),
        "at_01": float(np.mean(p <= 0.01)),
    }


def ample(draws, scores):
    """Whether every element, its squared deviation and its score have an ESS of 400."""
    series = np.dstack([draws, (draws - draws.mean(axis=(0, 1))) ** 2, scores])
    ess = array_stats.ess(np.moveaxis(series, -1, 0), method="mean").min()
    return bool(min(ess, len(np.unique(np.vstack(list(draws)), axis=0))) >= 400)


def rhat_or_ess_warns(draws):
    chains = np.moveaxis(draws, -1, 0)
    return bool(array_stats.rhat(chains).max() > 1.01 or array_stats.ess(chains).min() < 400)

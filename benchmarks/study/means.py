"""Posterior means from 1,000 NUTS draws against quadrature, and the repair of a wide sample."""

import itertools

import numpy as np
from scipy import special

from benchmarks.study import fits
from benchmarks.study.common import generators
from pymc_ksd.arrays import stein_mean, stein_thin, stein_weights

# The variables on the grid, and its reach and step in sd. Given those, the rest are Gaussian.
CASES = {
    "radon": (["tau", "sigma"], 12, 0.5),
    "eight_schools": (["tau"], 18, 0.1),
    "kidiq": (["sigma"], 9, 0.25),
    "earnings": (["sigma"], 9, 0.25),
    "gp": (["rho", "alpha", "sigma"], 9, 0.4),
    "wells": (["beta"], 7, 0.9),
}


def quadrature(scored, names, reach, step, constrain):
    runs = dict(zip(scored.namings, scored.target.continuous.columns, strict=True))
    columns = np.concatenate([np.r_[runs[name]] for name in names])
    rest = np.setdiff1d(np.arange(scored.sample.draws.shape[1]), columns)
    centre = scored.sample.draws.mean(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(scored.sample.draws[:, columns].T)))
    probes = np.vstack([np.zeros(len(centre)), np.eye(len(centre))[rest]])
    log_masses, means = [], []
    for node in itertools.product(np.arange(-reach, reach, step), repeat=len(columns)):
        point = centre.copy()
        point[columns] += root @ node
        logp, scores = fits.log_density_of(scored)(point + probes)
        slope, precision = scores[0, rest], scores[0, rest] - scores[1:, rest]
        point[rest] += (move := np.linalg.solve(precision, slope))
        log_masses.append(logp[0] + slope @ move / 2 - np.linalg.slogdet(precision)[1] / 2)
        means.append(constrain(point))
    return special.softmax(np.nan_to_num(log_masses, nan=-np.inf)) @ np.nan_to_num(means)


def run(name, settings):
    scored = fits.score(fits.draws(name, "nuts", 1), fits.model_named(name))
    sizes = [run.stop - run.start for run in scored.target.continuous.columns]
    logged = np.repeat(
        [naming.value_name != name for name, naming in scored.namings.items()], sizes
    )

    def constrain(x):
        return np.where(logged, np.exp(x * logged), x)

    truth = quadrature(scored, *CASES[name], constrain)
    x, s = scored.chains
    plain, errors, mcse = [], [], []
    for start in range(0, round(60 * settings.fraction) * 250, 250):
        draws, scores = x[:, start : start + 250], s[:, start : start + 250]
        result = stein_mean(constrain(draws), draws, scores)
        plain.append(constrain(draws).mean(axis=(0, 1)) - truth)
        errors.append(result.mean - truth)
        mcse.append(result.mcse)
    ratios = np.mean(np.square(errors), axis=0) / np.mean(np.square(plain), axis=0)
    return {
        "runs": len(errors),
        "median_ratio": float(np.median(ratios)),
        "worst_ratio": float(ratios.max()),
        "coverage": float(np.mean(np.abs(errors) < 1.96 * np.array(mcse))),
    } | _repairs(scored, name, settings)


def _repairs(scored, name, settings):
    """Root mean squared error of the means and log sds, for 1,000 draws 1.5 times too wide."""
    mean, sd = scored.sample.draws.mean(axis=0), scored.sample.draws.std(axis=0)
    found = {"wide": [], "weighted": [], "thinned": []}
    for rng in generators(name, settings, 5):
        x = mean + 1.5 * (rng.choice(scored.sample.draws, 1000, replace=False) - mean)
        s = fits.log_density_of(scored)(x)[1]
        counts = np.bincount(stein_thin(x, s, 100), minlength=1000)
        for key, weights in zip(found, (None, stein_weights(x, s), counts), strict=True):
            centre = np.average(x, 0, weights)
            spread = np.sqrt(np.average((x - centre) ** 2, 0, weights))
            found[key].append(np.mean(np.square([(centre - mean) / sd, np.log(spread / sd)])))
    return {key: float(np.sqrt(np.mean(values))) for key, values in found.items()}

"""Draws whose density is too low to be exact, by a bound that holds at any ESS.

Redraw some columns of a draw x from any proposal q, to get y. For a fixed density L, the ratio
r = p(y) L(x − y) / (p(x) q(y)) has mean at most 1 if x is exact, even if q was fitted to the draws.
So by Markov's inequality the mean of r passes 1/α with chance at most α, however the draws depend
on each other (an e-value; Vovk and Wang 2021). No r is negative, so leaving draws out is safe too.
"""

import numpy as np
from scipy import special

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Statistic
from pymc_ksd._runtime.rows import each_row
from pymc_ksd._types import Array

SHARE = 0.015  # for each of two statistics; little, since r grows exponentially with the error
N_SUSPECTS = 16  # draws of least density, and as many that are furthest out in some column
FAR = 4.0  # in sd; redrawing a nearer column costs more in L than it gains in p
LOG_RANGE = np.log(1e24)  # L is flat in log |x − y| from 1e-12 to 1e12, so units do not matter


@np.errstate(all="ignore")
def examine(case: Case) -> Evidence:
    if not case.target.log_density:
        return Evidence()
    sample, (centre, spread) = case.sample, case.centre_and_spread
    n_continuous, n_columns = sample.draws.shape[1], len(centre)
    furthest = each_row(lambda rows: np.abs((rows - centre) / spread).max(axis=1), sample.values)
    # A repeated draw stands for all its copies, so it is the stronger evidence.
    badness = [np.log(sample.weights) + v for v in (furthest**2 / 2, -sample.logp)]
    rows = np.unique(np.argsort(badness)[:, -N_SUSPECTS:])
    distance = np.abs((sample.values[rows] - centre) / spread)
    worst = distance.argmax(axis=1)
    one, far = worst[:, None] == np.arange(n_columns), distance > FAR
    every = np.tile(np.arange(n_columns) < (n_continuous or n_columns), (len(rows), 1))

    # Choosing columns by the draws is paid for, as if every set of that size had been tried.
    count = far.sum(axis=1)
    choices = -special.betaln(count + 1, n_columns - count + 1) + np.log(2)
    proposals = _proposals(case)
    alone, some, whole = (
        np.logaddexp.reduce([_log_ratios(case, rows, chosen, *q) for q in proposals])
        + np.log(sample.weights[rows] / len(proposals))
        for chosen in (one, far, every)
    )
    joint = np.logaddexp.reduce(np.append(some - choices, whole - np.log(2)))
    by_column = np.bincount(worst, np.exp(alone), n_columns)
    covers = case.target.layout.element_of
    return Evidence(
        (
            Statistic("joint", SHARE, np.exp([-joint]).clip(max=1)),
            Statistic("element", SHARE, 1 / by_column.clip(1), covers),
        )
    )


def _proposals(case: Case) -> list[tuple[Array, Array]]:
    """Centres and scales: those of the draws, and those that the scores point to."""
    centre, spread = case.centre_and_spread
    if not case.target.has_scores:
        return [(centre, spread), (case.sample.values[[case.sample.logp.argmax()]][0], spread / 10)]
    sample, covariance, count = case.sample, case.covariance, case.sample.draws.shape[1]
    aim = sample.mean(sample.draws) + covariance.times(sample.mean(sample.scores)[None])[0]
    return [(centre, spread), (np.r_[aim, centre[count:]], np.r_[covariance.sd, spread[count:]])]


def _log_ratios(case: Case, rows: Array, chosen: Array, centre: Array, scale: Array) -> Array:
    """Redraw the `chosen` columns of these rows from Gaussians, and return each log r."""
    sample, rng, ratios = case.sample, case.rng, np.full(len(rows), -np.inf)
    used = chosen.any(axis=1)
    if not used.any():
        return ratios
    x, chosen = sample.values[rows[used]].astype(float), chosen[used]
    # A whole number stands for any point within half a step of it.
    x[:, sample.draws.shape[1] :] += rng.uniform(-0.5, 0.5, (len(x), sample.discrete.shape[1]))
    z = rng.standard_normal(x.shape)
    y = np.where(chosen, centre + scale * z, x)
    log_gap = np.log(np.abs(x - y))
    back = np.where(np.abs(log_gap) < LOG_RANGE / 2, -log_gap - np.log(2 * LOG_RANGE), -np.inf)
    forth = -(z**2) / 2 - np.log(scale * np.sqrt(2 * np.pi))
    gain = case.target.at_values(y).logp - sample.logp[rows[used]]
    gain += np.where(chosen, back - forth, 0).sum(axis=1)
    ratios[used] = np.where(np.isfinite(gain), gain, -np.inf)
    return ratios

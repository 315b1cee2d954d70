"""The least tolerance within which the draws' error can be shown to be.

A tolerance t allows a mean off by t sd, an sd by a share t, an end of the 90% interval by 2t sd,
and a correlation or a probability by t; each beyond the draws' own Monte Carlo error.
"""

import numpy as np
from scipy import special

from pymc_ksd._check.impact import Marginals
from pymc_ksd._runtime.rows import unit_columns
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._types import Array

CHANCE = 0.02  # that some figure of exact draws lies beyond their Monte Carlo error
SURE = 2.6  # standard errors by which an error must fall short of twice the tolerance
LEVELS = 0.1, 0.3, 0.5, 0.7, 0.9  # the quantiles at which probabilities are compared
N_FIGURES = 4 + len(LEVELS)
MAX_CORRELATED = 3000  # columns; as for the test of single pairs


def of_marginals(
    draws: Array, reference: Array, count: int, flagged: Array | bool = False
) -> float:
    """These columns are among `count`. The test has shown that `flagged` ones err beyond chance."""
    chance = np.where(flagged, SURE, _by_chance(N_FIGURES * count)) * np.ones(draws.shape[1])

    @np.errstate(all="ignore")
    def of(run: slice) -> float:
        own, true = (Marginals(rows[:, run], 0.9) for rows in (draws, reference))
        unit = true.unit
        moments = np.where(true.heavy, np.nan, 1)
        ends = [
            part[::2] / (2 * unit) for m in (own, true) for part in (m.quantiles, m.quantiles_se)
        ]
        # If the draws missed a long tail, they understate their own error in the sd.
        rate = own.mean_se / own.sd * true.sd / true.mean_se
        figures = [
            ((own.mean - true.mean) / unit * moments, own.mean_se / unit, true.mean_se / unit),
            (
                (own.sd / unit - 1) * moments,
                np.fmax(own.log_sd_se, true.log_sd_se * rate),
                true.log_sd_se,
            ),
            (ends[0] - ends[2], ends[1], ends[3]),
            _probabilities(own, true),
        ]
        return max(_needed(*figure, chance[run]) for figure in figures)

    return max(in_pieces(of, draws.shape[1], len(draws) // 4))


@np.errstate(all="ignore")
def of_correlations(draws: Array, reference: Array) -> float:
    if draws.shape[1] > MAX_CORRELATED:
        return np.inf
    correlations, errors = [], []
    for rows in (draws, reference):
        unit, se = unit_columns(rows.astype(float)), Marginals(rows, 0.9).log_sd_se
        correlations.append(unit.T @ unit)
        errors.append((1 - correlations[-1] ** 2).clip(0) * np.sqrt(2 * np.outer(se, se)))
    own, true = correlations
    return _needed(own - true, errors[0], errors[1], _by_chance(len(own) ** 2 / 2))


def _probabilities(own: Marginals, true: Marginals) -> tuple[Array, Array, Array]:
    """Compare the mass up to each level, and that on it, which only a discrete value has."""
    marks = np.quantile(true.rows, LEVELS, axis=0, method="lower")
    shares = [
        np.array(
            [
                test(m.rows, mark).mean(axis=0)
                for mark in marks
                for test in (np.less_equal, np.equal)
            ]
        )
        for m in (own, true)
    ]
    spread = np.sqrt(shares[1] * (1 - shares[1]))
    own_se, true_se = (spread * np.nan_to_num(m.mean_se / m.sd) for m in (own, true))
    return shares[0] - shares[1], own_se, true_se


def _by_chance(count: float) -> float:
    return -special.ndtri(CHANCE / (2 * max(count, 1)))


def _needed(error: Array, own_se: Array, true_se: Array, chance: Array | float) -> float:
    """A figure within the draws' own noise needs none. Any other must be shown to be small."""
    error = np.abs(error)
    beyond_noise = error - chance * own_se + true_se
    short_of_double = (error + SURE * np.hypot(own_se, true_se)) / 2
    noise = error <= chance * np.hypot(own_se, np.minimum(true_se, own_se / 2))
    return float(np.nanmax(np.where(noise, 0, np.fmax(beyond_noise, short_of_double)), initial=0))

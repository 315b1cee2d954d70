"""The usual ESS and R-hat (Vehtari and others 2021), so that we are never blinder than they are."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
from scipy import special

from pymc_ksd._chains.blocks import block_totals
from pymc_ksd._chains.sample import Sample, centre_and_spread
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._types import Array

LEAST_HALF = 4  # draws in half a chain; with fewer, a chain counts as one draw
N_BATCHES = 16  # in each half; their means resolve any ESS that is low enough to matter
N_SUSPECTS = 8  # columns that are then ranked draw by draw, which is too slow for all
SUSPECT_ESS = 40  # for each half chain. An R-hat of 1.05 goes with about 5
SETTLED_RHAT = 1.03  # eight sound chains with an ESS of 400 have about 1.02
ADRIFT_RHAT = 1.2  # it goes with an ESS of about 35
SHAKY_SD, HEAVY_SHAPE = 0.12, 0.68  # a Cauchy's Pareto shape is 1; a lognormal seems to have 0.55
LONG_ENOUGH = 100  # draws in a chain; the R-hat of shorter, exact ones often passes 1.05


@dataclass(frozen=True)
class Mixing:
    """Figures for each column, the discrete ones last. A column that is constant has NaN."""

    error: Array  # 1 / ESS, averaged over location and spread
    ess: Array  # for the slowest columns only: the lesser of the bulk ESS and that of the mean
    rhat: Array  # for the same columns

    @classmethod
    def of(cls, sample: Sample) -> Mixing:
        """Take a sample whose repeats have not been merged."""
        n_chains, values = len(sample.chain_labels), sample.values
        half, unknown = sample.n_draws // n_chains // 2, np.full(values.shape[1], np.nan)
        if half < LEAST_HALF:
            return cls(unknown, np.full(values.shape[1], float(n_chains)), unknown)
        mean, bulk, spread = _ess_of_batches(sample, min(N_BATCHES, half))
        ess, rhat, worst = unknown.copy(), unknown.copy(), np.fmin.reduce([mean, bulk, spread])
        bar = max(SUSPECT_ESS * 2 * n_chains, 300)
        for column in np.argsort(worst)[: min(N_SUSPECTS, (worst < bar).sum())]:
            chains = sample.column(column).reshape(n_chains, -1)
            x = np.vstack([chains[:, :half], chains[:, -half:]])
            ranked, folded = normal_scores(x), normal_scores(np.abs(x - np.median(x)))
            exact, ratios = _ess_and_rhat(np.dstack([x - x[0, 0], ranked, folded]))
            ess[column] = np.fmin(*exact[:2])
            if n_chains > 1 and 2 * half >= LONG_ENOUGH:
                rhat[column] = np.fmax(*ratios[1:])
        return cls((1 / bulk + 1 / np.where(spread > 0, spread, bulk)) / 2, ess, rhat)


@dataclass(frozen=True)
class Convergence:
    """Each column's figures, by ranks; NaN for one that is constant."""

    bulk_ess: Array
    spread_ess: Array  # of the distance from the median
    rhat: Array

    @classmethod
    def of(cls, chains: Array, most_ranked: float = np.inf) -> Convergence:
        """Take an array of shape (chain, draw, column). Ranking is slow, so it can be kept to the
        columns that look worst without it.
        """
        half, count = chains.shape[1] // 2, chains.shape[2]

        def figures(columns: Array, ranked: bool) -> Array:
            def of(run: slice) -> Array:
                x = np.vstack([chains[:, :half, columns[run]], chains[:, -half:, columns[run]]])
                x -= np.median(x if ranked else x[:, ::8], axis=(0, 1))
                both = np.dstack([x, np.abs(x)])
                if ranked:
                    both = np.dstack([normal_scores(column) for column in both.transpose(2, 0, 1)])
                ess, rhat = _ess_and_rhat(both)
                return np.array([*ess.reshape(2, -1), np.fmax(*rhat.reshape(2, -1))])

            return np.hstack(list(in_pieces(of, len(columns), chains[..., 0].size)))

        if count <= most_ranked:
            return cls(*figures(np.arange(count), ranked=True))
        table = figures(np.arange(count), ranked=False)
        worst = np.unique(np.argsort(table * [[1], [1], [-1]])[:, : int(most_ranked) // 3])
        table[:, worst] = figures(worst, ranked=True)
        return cls(*table)

    def progress(self, ess: float) -> float:
        """Return the share of the draws that are in hand, of those that this bulk ESS takes."""
        excess = np.fmax(self.rhat - 1, 1e-9) / (SETTLED_RHAT - 1)
        shares = self.bulk_ess / ess, 2 * self.spread_ess / ess, 1 / excess
        return float(np.nan_to_num(np.fmin.reduce(shares, axis=None)))  # 0 if nothing has moved


def adrift(chains: Array) -> Array:
    """Mark the columns in which chains of shape (chain, draw, column) still disagree or travel.

    Chains that began together share a bias there, which no standard error shows.
    """
    if chains.shape[1] < 2 * LEAST_HALF:
        return np.ones(chains.shape[2], dtype=bool)
    return Convergence.of(chains.astype(float)).rhat > ADRIFT_RHAT


def standard_errors(rows: Array) -> Array:
    """Return that of each column's mean, for draws that stand chain after chain."""
    side = min(N_BATCHES, math.isqrt(len(rows)))
    if side < LEAST_HALF:
        return rows.std(axis=0) / np.sqrt(len(rows))
    starts = np.arange(side**2) * len(rows) // side**2
    means = np.add.reduceat(rows, starts, dtype=float) / np.diff([*starts, len(rows)])[:, None]
    ess = np.fmin(_ess_and_rhat(means.reshape(side, side, -1))[0], side**2)
    return means.std(axis=0, ddof=1) / np.sqrt(ess)


def lacks_variance(rows: Array, log_sd_se: Array) -> Array:
    """Mark the columns whose sd hangs on a few draws, in a tail that falls as a low power."""
    lacking = log_sd_se > SHAKY_SD
    if lacking.any():
        some = rows[:, lacking]
        tail = np.sort(np.abs(some - np.median(some, axis=0)), axis=0)[-2 * math.isqrt(len(rows)) :]
        with np.errstate(all="ignore"):
            shape = np.log(tail / tail[0]).mean(axis=0)  # Hill's (1975) estimator
        lacking[lacking] = np.isfinite(shape) & (shape > HEAVY_SHAPE)
    return lacking


def normal_scores(values: Array) -> Array:
    """Replace each value by the normal quantile of its rank. Equal values share their mean rank."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = counts.cumsum() - (counts - 1) / 2
    return special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[which].reshape(values.shape)


def _ess_of_batches(sample: Sample, n_batches: int) -> Array:
    """Return the ESS of each column's value, of a bounded version, and of that one's size."""
    values, n_halves = sample.values, 2 * len(sample.chain_labels)
    centre, spread = centre_and_spread(values)

    def terms(run: slice) -> Array:
        y = (values[run] - centre) / spread
        bounded = (y / 3).clip(-1, 1)
        return np.stack([y, bounded, np.abs(bounded), y * y, bounded * bounded], axis=1)

    batch = np.arange(len(values)) * (n_halves * n_batches) // len(values)
    means = block_totals(terms, values, batch) / np.bincount(batch)[:, None, None]
    overall, series = means.mean(axis=0), means[:, :3].reshape(n_halves, n_batches, -1)
    variance = (overall[[3, 4, 4]] - overall[:3] ** 2).ravel()
    variance[variance < 1e-12] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        # Each batch counts for as many draws as its mean varies less than one draw does.
        return (_ess_and_rhat(series)[0] * variance / series.var(axis=(0, 1))).reshape(3, -1)


@np.errstate(divide="ignore", invalid="ignore")
def _ess_and_rhat(series: Array) -> tuple[Array, Array]:
    """Take half chains of shape (half, draw, column). Their disagreement counts as slowness."""
    n_halves, length, _ = series.shape
    means = series.mean(axis=1, keepdims=True)
    power = np.abs(scipy.fft.rfft(series - means, 2 * length, axis=1)) ** 2
    covariance = scipy.fft.irfft(power.mean(axis=0), axis=0)[: length // 2 * 2] / length
    within = covariance[0] * length / (length - 1)
    total = covariance[0] + means.var(axis=0, ddof=1)[0]
    correlation = 1 - (within - covariance) / total
    correlation[0] = 1
    pairs = np.minimum.accumulate(correlation[0::2] + correlation[1::2]).clip(0)
    # As in Stan, the even lag of the first pair that is left out still counts.
    first = np.minimum((pairs > 0).sum(axis=0, keepdims=True), len(pairs) - 1)
    rest = np.take_along_axis(correlation[0::2], first, axis=0)[0].clip(0)
    time = np.maximum(2 * pairs.sum(axis=0) - 1 + rest, 1 / np.log10(n_halves * length))
    return n_halves * length / time, np.sqrt(total / within)

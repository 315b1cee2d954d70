"""Each mode's share of the draws, which no statistic of the scores can see, and missed modes.

For any density q, the mean of q(x) / p̃(x) over exact draws is 1 / Z (Gelfand and Dey 1994). One q
is fitted to each cluster of draws, so these means must agree with each other.
"""

import numpy as np
from scipy import special

from pymc_ksd._check.case import Case, Evidence, Statistic
from pymc_ksd._check.signs import TINY, Resampled
from pymc_ksd._modes.clusters import MIN_DRAWS, Cluster, Ellipsoid, find_clusters
from pymc_ksd._modes.mode import Mode, list_modes
from pymc_ksd._modes.search import MIN_BUDGET, Search
from pymc_ksd._runtime.rows import each_row
from pymc_ksd._types import Array

SHARE, MISSED_SHARE = 0.1, 0.05  # a wrong mode is rarely a near thing, so these need little
MAX_WEIGHED, MAX_SEARCHED = 100, 30  # elements; with more, a Gaussian seldom fits a mode
MAX_MISFIT = 1.0  # sd of log(q / p̃); beyond it, q may hold mass where no draw would go
MIN_ERROR = 0.2  # in log odds; less could come from such misfit


def examine(case: Case) -> Evidence:
    sample, target, n_columns = case.sample, case.target, case.sample.draws.shape[1]
    # Given discrete values, the density has other modes than the draws' own.
    known = not np.isnan(sample.logp[0]) and not target.discrete.variables
    if not known or case.blocks.shortfall or n_columns > MAX_WEIGHED:
        return Evidence()
    members = find_clusters(sample)
    shares, statistics = _weigh(case, members)
    budget = sample.n_draws if case.search_budget is None else case.search_budget
    budget *= bool(target.log_density) and n_columns <= MAX_SEARCHED and budget >= MIN_BUDGET
    if not (statistics or budget):
        return Evidence()
    clusters = [Cluster.fit(sample, rows) for rows in members]
    peaks = Search(sample, target, clusters, case.search_budget).peaks(case.rng) if budget else []
    modes = list_modes(sample, target.continuous, clusters, shares, peaks)
    if budget:
        chance = min((_chance_of_missing(mode, len(case.blocks)) for mode in modes), default=1.0)
        statistics += (Statistic("modes", MISSED_SHARE, np.array([chance])),)
    return Evidence(statistics, modes=modes, search_budget=budget)


def _weigh(case: Case, clusters: list[Array]) -> tuple[Array | None, tuple[Statistic, ...]]:
    """Return each cluster's true share and the test, unless they cannot be trusted."""
    sample, blocks = case.sample, case.blocks
    if len(clusters) < 2:
        return None, ()
    log_ratios = np.full((len(sample.draws), len(clusters)), -np.inf)
    boundary = special.chdtri(sample.draws.shape[1], 0.5)  # q is the inner half of a Gaussian
    odd = blocks.of_draw % 2 == 1
    for index, rows in enumerate(clusters):
        for tested in (odd, ~odd):
            fitted = rows[~tested[rows]]
            if len(fitted) < MIN_DRAWS / 4:
                return None, ()
            ellipsoid = Ellipsoid.fit(sample, fitted)
            radius = each_row(ellipsoid.squared_radius, sample.draws)
            inside = tested & (radius < boundary)
            log_ratios[inside, index] = (-radius / 2 - ellipsoid.log_volume - sample.logp)[inside]
            own = log_ratios[rows[inside[rows]], index]
            if len(own) < 5 or own.std() > MAX_MISFIT:
                return None, ()

    ratios = np.exp(log_ratios - log_ratios.max()) * sample.weights[:, None]
    sums = np.add.reduceat(ratios, blocks.starts)
    others = (sums.sum(axis=1, keepdims=True) - sums) / (len(clusters) - 1)
    totals, test = sums.sum(axis=0).clip(TINY), case.signs.test_means(sums - others)
    large = np.abs(np.log(totals / others.sum(axis=0).clip(TINY))) > MIN_ERROR
    masses = np.array([sample.weights[rows].sum() for rows in clusters]) / totals
    test = Resampled((test.observed * large).max(keepdims=True), test.largest)
    return masses / masses.sum(), (Statistic("modes", SHARE, test),)


def _chance_of_missing(mode: Mode, n_blocks: int) -> float:
    """Bound the chance that so few blocks of exact draws would visit a mode that was missed."""
    if not mode.missed or mode.relabelling or mode.share_of_draws >= mode.share_of_mass / 10:
        return 1.0
    # Halving the mass allows for error in its estimate.
    return special.bdtr(int(mode.share_of_draws * n_blocks), n_blocks, mode.share_of_mass / 2)

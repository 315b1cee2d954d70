"""Each mode's share of the draws, which no statistic of the scores can see, and missed modes."""

import numpy as np
from scipy import special

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Statistic
from pymc_ksd._check.signs import Resampled
from pymc_ksd._modes.clusters import Cluster, find_clusters
from pymc_ksd._modes.mode import Mode, jump_among, list_modes
from pymc_ksd._modes.search import Search, least_budget
from pymc_ksd._modes.valleys import one_for_each_hill
from pymc_ksd._modes.weights import by_gaussians, by_jumps
from pymc_ksd._types import Array

SHARE, MISSED_SHARE = 0.1, 0.03  # a wrong mode is rarely a near thing, so these need little
MAX_COLUMNS = 1500  # past it, a mode's curvature is too costly to find and to factor
MIN_ERROR = 0.2  # in log odds; less could come from the misfit of a Gaussian


def examine(case: Case) -> Evidence:
    sample, target, n_columns = case.sample, case.target, case.sample.draws.shape[1]
    if not case.signs_hold:
        return Evidence()
    if not n_columns:
        return Evidence(skipped=(f"the search for other modes, since {_obstacle(case, 0)}",))
    if np.isnan(sample.logp[0]):
        return Evidence(skipped=("modes, since no log density was given",))
    if n_columns > MAX_COLUMNS:
        return Evidence(skipped=(f"modes, since there are over {MAX_COLUMNS:,} elements",))
    members = find_clusters(sample, case.covariance)
    clusters = [
        Cluster(sample, rows, case.covariance if len(members) == 1 else None) for rows in members
    ]
    if target.log_density:
        clusters = one_for_each_hill(clusters, target)
    shares, statistics, skipped = _weigh(case, [cluster.rows for cluster in clusters])

    budget = case.search_budget
    budget = max(sample.n_draws, least_budget(n_columns)) if budget is None else budget
    search, peaks = None, []
    if obstacle := _obstacle(case, budget):
        skipped, budget = (*skipped, f"the search for other modes, since {obstacle}"), 0
    else:
        search = Search(sample, target, clusters, budget, thorough=case.search_budget is not None)
        peaks, clusters = search.peaks(case.rng), search.clusters
    modes = list_modes(sample, target.continuous, clusters, shares, peaks, search)
    if search:
        chance = min((_chance_of_missing(mode, len(case.blocks)) for mode in modes), default=1.0)
        statistics += (
            Statistic("modes", MISSED_SHARE, np.array([1.0 if case.coupling else chance])),
        )
    jump = jump_among(clusters, peaks, modes) if len(clusters) + len(peaks) > 1 else None
    return Evidence(statistics, skipped=skipped, modes=modes, jump=jump, search_budget=budget)


def _obstacle(case: Case, budget: int) -> str:
    least = least_budget(case.sample.draws.shape[1])
    if case.target.discrete.variables:
        return "the model has discrete variables"
    if not case.target.log_density or case.target.rough:
        return "it climbs by the gradient"
    return f"search_budget is under {least:,}" if budget < least else ""


def _weigh(
    case: Case, clusters: list[Array]
) -> tuple[Array | None, tuple[Statistic, ...], tuple[str, ...]]:
    """Return each cluster's true share, the test of the draws' shares, and what was skipped."""
    sample, target, found = case.sample, case.target, None
    if len(clusters) < 2:
        return None, (), ()
    if target.has_scores and not target.discrete.variables:
        found = by_gaussians(clusters, sample, case.blocks)
    if not found and target.log_density:
        found = by_jumps(clusters, sample, case.blocks, target, case.rng)
    if not found:
        return None, (), (f"the shares of {len(clusters)} modes, which are too unlike in shape",)
    shares, test = found[0], case.signs.test_means(found[1])
    log_odds = np.log([sample.weights[rows].sum() for rows in clusters] / shares.clip(1e-300))
    observed = test.observed.max(keepdims=True) * (np.ptp(log_odds) > MIN_ERROR)
    return shares, (Statistic("modes", SHARE, Resampled(observed, test.largest)),), ()


def _chance_of_missing(mode: Mode, n_blocks: int) -> float:
    """Bound the chance that so few blocks of exact draws would visit a mode that was missed."""
    if not mode.missed or mode.relabelling or mode.share_of_draws >= mode.share_of_mass / 4:
        return 1.0
    # Halving the mass allows for error in its estimate.
    return special.bdtr(int(mode.share_of_draws * n_blocks), n_blocks, mode.share_of_mass / 2)

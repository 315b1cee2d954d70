"""Each continuous element's location, scale and shape; and the same by variable and by chain."""

import functools

import numpy as np

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Features, Statistic
from pymc_ksd._check.features import N_FEATURES, Frame, feature_sums
from pymc_ksd._check.signs import TINY, Resampled
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

# A shift gets most, since it is the error that takes most draws to find.
SHIFT_SHARE, SCALE_SHARE, SHAPE_SHARE, VARIABLE_SHARE, CHAIN_SHARE = 0.38, 0.12, 0.06, 0.06, 0.04
MIN_BLOCKS_IN_JUDGED_CHAIN = 8  # fewer signs cannot give a p-value under 0.01


def examine(case: Case) -> Evidence:
    layout, test = case.target.continuous, case.signs.test_means
    if not case.target.has_scores:
        return Evidence()
    sums, own = feature_sums(case.sample, case.blocks, layout), slice(layout.n_elements)
    totals = _by_variable(sums, layout)
    statistics = [
        Statistic("element", SHIFT_SHARE, test(sums[:, 0]), own),
        Statistic("element", SCALE_SHARE, test(sums[:, 1]), own),
        Statistic("element", SHAPE_SHARE, test(sums[:, 2:]), own),
        Statistic("variable", VARIABLE_SHARE, test(totals), slice(len(layout.variables))),
    ]
    judged = np.bincount(case.blocks.chain) >= MIN_BLOCKS_IN_JUDGED_CHAIN
    if judged.sum() > 1:
        by_chain = _test_chains(case, sums, judged)
        statistics.append(Statistic("chain", CHAIN_SHARE, by_chain, slice(len(judged))))
    features = Features(sums, N_FEATURES * case.moments.target_var_t, own)
    return Evidence(tuple(statistics), {"elements": features.discrepancy}, features=features)


def _by_variable(sums: Array, layout: Layout) -> Array:
    """A small error that all of a variable's elements share shows in their total."""
    return np.dstack([sums[:, :2, run].sum(axis=2) for run in layout.elements])


def _test_chains(case: Case, sums: Array, judged: Array) -> Resampled:
    """Take the weaker of two pieces of evidence: a chain is off, and the others are less so."""
    sample, blocks, layout = case.sample, case.blocks, case.target.continuous

    def watched(sums: Array) -> Array:
        return np.dstack([sums[:, :2], _by_variable(sums, layout)]).reshape(len(sums), -1)

    @functools.cache
    def in_one_frame() -> Array:
        """In each half's own frame, chains with the very same error would seem to differ."""
        frame = Frame.around(case.covariance, sample.draws, layout)
        return watched(frame.sums(sample, slice(None), blocks, layout))

    observed, largest, sums = np.zeros(len(judged)), [], watched(sums)
    for chain in np.flatnonzero(judged):
        own = blocks.chain == chain
        alone = case.signs.test_means(sums, among=own)
        largest.append(alone.largest)
        if alone.observed.max() < np.quantile(alone.largest, 0.98):  # far from any verdict
            continue
        mean, spread = _mean_and_spread(in_one_frame()[own], blocks.weights[own])
        others, others_spread = _mean_and_spread(in_one_frame()[~own], blocks.weights[~own])
        # The larger spread, since a good chain may lack rare values that the others hold.
        share = blocks.weights[own].sum()
        variance = np.maximum(spread, others_spread) / (share * (1 - share)) * blocks.inflation
        differs = (np.sign(mean) * (mean - others)).clip(0) ** 2 / variance.clip(TINY)
        observed[chain] = np.minimum(alone.observed, differs).max()
    return Resampled(observed, np.max(largest, axis=0))


def _mean_and_spread(sums: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean, and the variance that it would have if the weights summed to 1."""
    mean = sums.sum(axis=0) / weights.sum()
    return mean, ((sums - np.outer(weights, mean)) ** 2).sum(axis=0) / weights.sum()

"""What only the plots need: marginal quantiles, and the KSD as draws accumulate."""

from collections.abc import Sequence

import numpy as np

from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Features
from pymc_ksd._check.report import Curves
from pymc_ksd._check.sizes import Sizes
from pymc_ksd._runtime.rows import each_row, taken
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

N_QUANTILES = 32  # enough for a smooth curve in plot_witness


def curves_of(case: Case, features: Sequence[Features], discrepancy: Array, sizes: Sizes) -> Curves:
    weights, means = case.blocks.running_means
    return Curves(
        _marginal_quantiles(case.sample, case.target.continuous, sizes),
        case.blocks.chain,
        np.round(weights * case.sample.n_draws),
        np.sqrt(((means @ discrepancy) * means).sum(axis=1).clip(0)),
        _running_ksd(features, means, case.target.layout),
    )


def _marginal_quantiles(sample: Sample, layout: Layout, sizes: Sizes) -> Array:
    """Return evenly spaced quantiles of the draws and of the target: (2, quantile, element)."""
    if not layout.variables:
        return np.empty((2, N_QUANTILES, 0))
    levels = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
    rows = np.searchsorted(sample.weights.cumsum(), (np.arange(2000) + 0.5) / 2000)
    draws = each_row(layout.report, taken(sample.draws, rows))

    def quantiles(run: slice) -> Array:
        y = draws[:, run]
        shape = y if sizes.reached is None else sizes.reached[:, run]
        own, target = (np.sort(v, axis=0)[(levels * len(v)).astype(int)] for v in (y, shape))
        sd = y.std(axis=0) / sizes.sd_ratio[run].clip(1e-300)
        standard = (target - shape.mean(axis=0)) / shape.std(axis=0).clip(1e-300)
        return np.stack([own, y.mean(axis=0) + (standard - sizes.mean_shift[run]) * sd])

    return np.dstack(list(in_pieces(quantiles, draws.shape[1], len(draws))))


def _running_ksd(features: Sequence[Features], means: Array, layout: Layout) -> Array:
    """Return each variable's KSD for each row of `means`, relative to that of one exact draw."""
    squared = np.full((len(means) + 1, layout.n_elements), np.nan)
    for part in features:
        squared[:-1, part.covers] = (np.tensordot(means, part.sums, 1) ** 2).sum(axis=1)
        squared[-1, part.covers] = part.one_draw
    totals = layout.totals(squared)
    return np.sqrt(totals[:-1] / np.where(totals[-1], totals[-1], np.nan))

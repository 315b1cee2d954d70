"""Find and test the pairs of columns that depend on each other most wrongly.

A column's residual is its score, or its change under a move that leaves the others alone. For exact
draws it has mean zero given the others, so it is uncorrelated with any function of one of them.
"""

from collections.abc import Sequence

import numpy as np

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Statistic
from pymc_ksd._runtime.rows import LEAST_ROWS, Rows, each_row, spaced, taken, unit_columns
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._types import Array

SHARE = 0.04  # little, since few pairs are tested, and the kernels find diffuse errors
N_PAIRS = 24  # chosen on each half of the draws, and tested on the other
N_CHOOSING = 1000  # draws; they show a correlation of 0.2 among millions of pairs


def pair_statistics(
    case: Case, rows: Array, residuals: Rows, changed: Sequence[Array]
) -> tuple[Statistic, ...]:
    """Hold residuals, at some rows of the sample, against the columns that they leave alone.

    For each residual, `changed` lists its own column first, then any that its move takes along.
    """
    (centre, spread), stripe = case.centre_and_spread, case.blocks.stripes[rows]
    if len(centre) < 2 or stripe.all() or not stripe.any():
        return ()
    sums, pairs = [], []
    for choosing, tested in ((stripe, ~stripe), (~stripe, stripe)):
        some = np.flatnonzero(choosing)[spaced(choosing.sum(), N_CHOOSING)]
        values = each_row(
            lambda part: _bounded((part - centre) / spread).astype(np.float32),
            taken(case.sample.values, rows[some]),
        )
        mean = values.mean(axis=0, dtype=float)
        other, own = _strongest(unit_columns(values), taken(residuals, some), changed)
        held = rows[tested]
        values = np.column_stack([case.sample.column(index)[held] for index in other])
        features = _bounded((values - centre[other]) / spread[other]) - mean[other]
        products = features * residuals[:, own][tested]
        sums.append(case.blocks.totals(products * case.sample.weights[held, None], held))
        pairs.append(np.column_stack([other, [changed[index][0] for index in own]]))
    covers = case.target.layout.element_of[np.vstack(pairs)]
    return (Statistic("pair", SHARE, case.signs.test_means(np.hstack(sums)), covers),)


def _strongest(features: Array, residuals: Rows, changed: Sequence[Array]) -> tuple[Array, Array]:
    """Return the features and the residuals that correlate most, among those that may be paired."""

    def among(run: slice) -> Array:
        strength = np.abs(features.T @ unit_columns(residuals[:, run]).astype(np.float32))
        for index, columns in enumerate(changed[run]):
            strength[columns, index] = -1
        best = np.argpartition(-strength.ravel(), min(N_PAIRS, strength.size - 1))[:N_PAIRS]
        other, own = np.unravel_index(best, strength.shape)
        return np.array([strength[other, own], other, run.start + own])

    found = np.hstack(list(in_pieces(among, len(changed), len(features), LEAST_ROWS)))
    best = np.argsort(-found[0])[: min(N_PAIRS, (found[0] >= 0).sum())]
    return found[1, best].astype(int), found[2, best].astype(int)


def _bounded(y: Array) -> Array:
    return y.clip(-2, 2)

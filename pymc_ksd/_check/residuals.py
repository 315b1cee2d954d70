"""Find and test the pairs of columns that depend on each other most wrongly.

A column's residual is its score, or its change under a move that leaves the others alone. For exact
draws it has mean zero given the others, so it is uncorrelated with any function of one of them.
"""

import numpy as np

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Statistic
from pymc_ksd._runtime.rows import spaced, unit_columns
from pymc_ksd._types import Array

SHARE = 0.04  # little, since few pairs are tested, and the kernels find diffuse errors
N_PAIRS = 24  # chosen on each half of the draws, and tested on the other
N_CHOOSING = 1000  # draws; they show a correlation of 0.2 among millions of pairs


def pair_statistics(
    case: Case, rows: Array, residuals: Array, columns: Array
) -> tuple[Statistic, ...]:
    """Hold these columns' residuals, at some rows of the sample, against every other column."""
    (centre, spread), stripe = case.centre_and_spread, case.blocks.stripes[rows]
    if len(centre) < 2 or stripe.all() or not stripe.any():
        return ()
    sums, pairs = [], []
    for choosing, tested in ((stripe, ~stripe), (~stripe, stripe)):
        some = np.flatnonzero(choosing)[spaced(choosing.sum(), N_CHOOSING)]
        values = _bounded((case.sample.values[rows[some]] - centre) / spread)
        mean, (features, pulls) = (
            values.mean(axis=0),
            (unit_columns(v).astype(np.float32) for v in (values, residuals[some])),
        )
        strength = np.abs(features.T @ pulls)
        strength[columns, np.arange(len(columns))] = -1
        count = min(N_PAIRS, strength.size - len(columns))
        best = np.argpartition(strength.ravel(), -count)[-count:]
        other, own = np.unravel_index(best, strength.shape)
        held = rows[tested]
        values = np.column_stack([case.sample.column(index)[held] for index in other])
        products = (_bounded((values - centre[other]) / spread[other]) - mean[other]) * residuals[
            :, own
        ][tested]
        sums.append(case.blocks.totals(products * case.sample.weights[held, None], held))
        pairs.append(np.column_stack([other, columns[own]]))
    covers = case.target.layout.element_of[np.vstack(pairs)]
    return (Statistic("pair", SHARE, case.signs.test_means(np.hstack(sums)), covers),)


def _bounded(y: Array) -> Array:
    return y.clip(-2, 2)

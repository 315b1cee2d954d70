"""Elements without a score, by Stein's method of exchangeable pairs (Stein 1986).

One reversible move of an exact draw gives a pair that is as likely in either order. So for any f,
even one chosen from the pooled pairs, f(after) − f(before) is symmetric about zero. This takes no
gradient and no smoothness. It serves discrete elements, and all elements of a rough target.
"""

from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.mixing import normal_scores
from pymc_ksd._chains.sample import State
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Features, Statistic
from pymc_ksd._check.residuals import pair_statistics
from pymc_ksd._moves.columns import Guide, proposal_kind
from pymc_ksd._moves.metropolis import move
from pymc_ksd._runtime.progress import track
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._types import Array

TREND_SHARE, BIN_SHARE = 0.25, 0.15  # together, as much as the continuous elements' shifts
STATE_SHARE = 0.02  # states that are never visited are a gross error
N_BINS = 32  # each still holds about a hundred of 4,000 draws
BUDGET = 400_000  # evaluations; past it, only some of the draws are moved
LEAST_MOVES = 1000  # for each element, whatever the budget: they find a shift of 0.3 sd
MOST_STEPS = 4  # for an ordered element, whose proposals often fail; a flag would flip back
MAX_ELEMENTS = 2000  # past it, those moves would take minutes
N_TRIALS = 64  # draws on which a kind of move is tried first
LIVELY = 0.1  # an element whose draws are this often off their median must be seen to move


@dataclass(frozen=True)
class _Flow:
    """What one column's moves did. Arrays have an entry for each draw that was moved."""

    before: Array
    after: Array
    alone: Array  # whether every other column stayed
    pinned: Array  # the columns that it can hardly move without
    with_pinned: Array  # whether every column but those stayed


def examine(case: Case) -> Evidence:
    sample, layout, columns = case.sample, case.target.layout, case.target.unscored_columns
    if not 0 < len(columns) <= MAX_ELEMENTS or len(case.blocks) < 2:
        return Evidence()
    rows = spaced(len(sample.draws), max(BUDGET // len(columns), LEAST_MOVES))
    flows = _flows(case, rows, columns)
    idle = [
        column
        for column in columns
        if np.mean(sample.column(column)[rows] != case.centre_and_spread[0][column]) > LIVELY
        and (column not in flows or np.array_equal(flows[column].before, flows[column].after))
    ]
    unchecked = tuple(layout.owner(column).name for column in idle)
    if not flows:
        return Evidence(unchecked=unchecked)

    columns, weights = np.array([*flows]), sample.weights[rows] / sample.weights[rows].sum()
    sums, one_draw = np.empty((len(case.blocks), 2 + N_BINS, len(flows))), np.empty(len(flows))
    residuals, changed = [], []
    for index, (column, flow) in enumerate(flows.items()):
        changes = _changes(flow)
        sums[..., index] = case.blocks.totals(changes * weights[:, None], rows)
        one_draw[index] = weights @ (changes**2).sum(axis=1)
        residuals.append(changes[:, 0] * flow.alone)
        changed.append(np.array([column]))
        if len(flow.pinned):  # moves with them go further, but say nothing about them
            residuals.append(changes[:, 0] * flow.with_pinned)
            changed.append(np.append(column, flow.pinned))
    features, test = Features(sums, one_draw, layout.element_of[columns]), case.signs.test_means
    statistics = (
        Statistic("element", TREND_SHARE, test(sums[:, :2]), features.covers),
        Statistic("element", BIN_SHARE, test(sums[:, 2:]), features.covers),
        *pair_statistics(case, rows, np.transpose(residuals), changed),
        *_state_statistics(case, rows, flows),
    )
    return Evidence(statistics, {"flows": features.discrepancy}, None, features, (), unchecked)


def _flows(case: Case, rows: Array, columns: Array) -> dict[int, _Flow]:
    """Move each column in turn, in each half of the rows as the other half suggests."""
    target, rng, state = case.target, case.rng, case.sample[rows]
    values, trial, flows = state.values, state[spaced(len(rows), N_TRIALS)], {}
    halves = np.array_split(np.arange(len(rows)), 2)
    starts = [state[half] for half in halves]
    guides = [Guide.of(values[half[spaced(len(half), LEAST_MOVES)]]) for half in halves[::-1]]
    n_steps = np.clip(BUDGET // (len(rows) * len(columns)), 1, MOST_STEPS)
    for column in track(columns.tolist(), "Moving draws"):
        if kind := proposal_kind(column, trial, guides[0], target, rng):
            proposals, ends = [kind.fit(column, guide, target) for guide in guides], starts
            for _ in range(1 if target.layout.owner(column).n_categories else n_steps):
                ends = [move(*pair, target, rng) for pair in zip(proposals, ends, strict=True)]
            moved = State.stacked(ends).values
            others = moved != values
            others[:, column] = False
            pinned = proposals[0].pinned | proposals[1].pinned
            stayed = ~others.any(axis=1), np.flatnonzero(pinned), ~(others & ~pinned).any(axis=1)
            flows[column] = _Flow(values[:, column], moved[:, column].copy(), *stayed)
    return flows


def _changes(flow: _Flow) -> Array:
    """Return each draw's change in location, in spread, and in the bin that it is in."""
    pooled = np.array([flow.before, flow.after])
    z, bins = normal_scores(pooled), _bins(pooled)
    into = (bins[1, :, None] == np.arange(N_BINS)) * 1.0 - (bins[0, :, None] == np.arange(N_BINS))
    return np.column_stack([z[1] - z[0], (z[1] ** 2 - z[0] ** 2) / 2**0.5, into])


def _bins(values: Array) -> Array:
    """Give each value its own bin, or else cut at quantiles that crowd towards both ends."""
    edges = np.unique(values)[1:]
    if len(edges) >= N_BINS:
        levels = (1 - np.cos(np.pi * np.arange(2, N_BINS, 2) / N_BINS)) / 2
        marks = np.quantile(values, levels, method="lower")
        edges = np.unique([marks, np.nextafter(marks, np.inf)])  # a frequent value stays alone
    return np.searchsorted(edges, values, side="right")


def _state_statistics(case: Case, rows: Array, flows: dict[int, _Flow]) -> tuple[Statistic, ...]:
    """Test for a net flow out of the joint discrete states that the other half of the draws holds.

    This sees a dependence that no pair shows, such as a parity that never changes.
    """
    discrete, first = case.sample.discrete[rows], case.sample.draws.shape[1]
    codes: Array = np.random.default_rng(0).integers(2**63, size=discrete.shape[1:])
    states, stripe = discrete @ codes, case.blocks.stripes[rows]  # sums that overflow still hash
    if discrete.shape[1] < 2 or not np.isin(states[stripe], states[~stripe]).any():
        return ()

    def familiar(states_: Array) -> Array:
        seen = np.isin(states_, states[~stripe]), np.isin(states_, states[stripe])
        return np.where(stripe, *seen) * 1.0

    change, before = np.zeros(len(rows)), familiar(states)
    for column, flow in flows.items():
        if column >= first:
            steps = ((flow.after - flow.before) * flow.alone).astype(np.int64)
            change += familiar(states + steps * codes[column - first]) - before
    sums = case.blocks.totals(change * case.sample.weights[rows], rows)
    # Each half is held against the other, so their sums are alike: the variance may double.
    return (Statistic("joint", STATE_SHARE, case.signs.test_deficit(sums[:, None, None], 2.0)),)

"""Causes in the shape of the posterior, as the model is written."""

import math
from collections.abc import Iterator

import numpy as np

from pymc_ksd._chains.mixing import lacks_variance
from pymc_ksd._check.causes.run import REFINE, WASTEFUL, Cause, Remedy, Run, listed, rounded
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._stein.precondition import Preconditioner, widest
from pymc_ksd._types import Array

FAR = 1000  # times as far out as the furthest draw; a Cauchy falls there by 14 in log density
LEAST_GAIN = 5  # a dense mass matrix costs more to learn, so a smaller gain is not sure
MOST_DENSE = 100  # columns; past this, nutpie's low-rank tuning takes 10 to 150 times as long
UNINFORMED = 0.05  # the data's share of the curvature along a ridge
LEAST_LOAD = 0.03  # a variable's share of a direction, for it to be named


def improper(run: Run) -> Iterator[Cause]:
    """Look far beyond the draws of the slowest column, alone and with the others."""
    state, column, target = run.some, run.slowest, run.case.target
    if column >= state.points.shape[1] or not run.faulty:
        return
    x = state.points
    ends = state[np.array([x[:, column].argmin(), x[:, column].argmax()]).repeat(2)]
    outward = ends.points - np.median(x, axis=0)
    outward[::2] *= np.arange(x.shape[1]) == column
    far = target.at(ends.points + FAR * outward, ends.discrete).logp
    if np.any((far > ends.logp - 1) & (outward[:, column] != 0)):
        name = run.name(column)
        yield run.cause(
            f"the posterior seems improper: its density does not fall as {name} runs off.",
            "proper_prior",
            f"give {name} a proper prior, of a width that you believe.",
            [column],
        )


def heavy_tails(run: Run) -> Iterator[Cause]:
    x = run.some.points
    heavy = np.flatnonzero(lacks_variance(x, np.ones(x.shape[1])))
    if len(heavy) and (run.faulty or run.slow[heavy].any()):
        names = listed(dict.fromkeys(map(run.name, heavy)))
        yield run.cause(
            f"{names} has tails so heavy that the chains seldom reach them, and may have no mean "
            "or sd.",
            "refine",
            f"{REFINE}, and report quantiles; or use a prior with lighter tails.",
            heavy[:1],
        )


def ridge(run: Run) -> Iterator[Cause]:
    """The widest direction is a ridge if the data's terms of the density are flat along it."""
    if not _gain(run) > LEAST_GAIN:
        return
    target, covariance = run.case.target, run.case.covariance
    direction, state = _widest_direction(covariance), run.some[spaced(len(run.some.logp), 3)]
    variables = {variable.name for variable in target.layout.variables}

    def fit(step: Array) -> Array:
        rows = zip(state.points + step, state.discrete, strict=True)
        terms = (target.terms(*row) for row in rows)
        return np.array([sum(each[name] for name in each.keys() - variables) for each in terms])

    def curvature(step: Array) -> float:
        return float(np.median(np.abs(fit(step) + fit(-step) - 2 * fit(0 * step))))

    columns = _loaded(run, direction)
    # The data must pin the leading column on its own, or they say nothing of it at all.
    alone = direction * (np.arange(len(direction)) == columns[0])
    if not curvature(direction) < UNINFORMED < 1 < curvature(alone):
        return
    yield run.cause(*_ridge_words(run, direction, columns), columns)


def _ridge_words(run: Run, direction: Array, columns: Array) -> tuple[str, Remedy, str]:
    layout = run.case.target.continuous
    names = list(dict.fromkeys(map(run.name, columns)))
    moving = {
        variable.name: direction[own]
        for variable, own in zip(layout.variables, layout.columns, strict=True)
        if variable.name in names
    }
    as_one = [n for n, v in moving.items() if len(v) > 2 and v.std() < 0.3 * abs(v.mean())]
    if as_one and len(names) > 1:
        effects = max(as_one, key=lambda name: len(moving[name]))
        others = listed(name for name in names if name != effects)
        text = f"all of {effects} can shift against {others}, and the data see only their sum."
        advice = f"make {effects} sum to zero, with pm.ZeroSumNormal."
    else:
        load = np.abs(direction) / run.case.covariance.scale
        leading = np.sort(np.argsort(-load)[: min((load > load.max() / 4).sum(), 4)])
        labels, slopes = listed(map(run.column_label, leading)), direction[leading]
        seen = "one combination of them" if len(leading) == 2 else "their combinations"
        if len(leading) == 2 and abs(np.log(abs(slopes[0] / slopes[1]))) < 0.1:
            seen = "their sum" if slopes.prod() < 0 else "their difference"
        text = f"{labels} are not identified apart: the data see only {seen}."
        advice = "drop one of them, or fix it at a value."
    return text + run.effort(), "identify", advice


def correlation(run: Run) -> Iterator[Cause]:
    if not (gain := _gain(run)) > LEAST_GAIN:
        return
    covariance = run.case.covariance
    columns = _loaded(run, _widest_direction(covariance))
    across = covariance.times(np.eye(1, len(covariance.scale), columns[0]))[0]
    correlations = across / covariance.sd / covariance.sd[columns[0]]
    correlations[columns[0]] = 0
    pair = [columns[0], np.abs(correlations).argmax()]
    names = listed(dict.fromkeys(map(run.name, [*pair, *columns])))
    text = (
        f"strong correlation in {names}, most of all between "
        f"{listed(map(run.column_label, sorted(pair)))}.{run.effort()}"
    )
    if len(covariance.scale) > MOST_DENSE:
        advice = f"{REFINE}. A dense mass matrix of this size can take minutes to tune."
        yield run.cause(text, "refine", advice, [*pair, *columns])
    else:
        saving = f"about {rounded(gain, 1)} times as many effective draws per gradient"
        advice = f"{run.record.dense_call()}, for {saving}."
        yield run.cause(text, "dense_mass_matrix", advice, [*pair, *columns])


def correlation_of_a_random_walk(run: Run) -> Iterator[Cause]:
    """No warm-up is long enough for steps that take no gradient."""
    if run.record.kind == "chain" and not run.report.modes:
        yield from list(ridge(run)) or correlation(run)


def _gain(run: Run) -> float:
    """Estimate what a dense mass matrix would save, on draws that it was not fitted to."""
    state, n_columns = run.some, run.some.points.shape[1]
    state = state[state.logp > np.quantile(state.logp, 0.9) - 2 * n_columns - 10]  # no warm-up
    if not run.case.target.has_scores or min(n_columns, len(state.logp) // 20) < 2:
        return 0.0
    if not (run.cost > WASTEFUL or (run.slow.any() and np.isnan(run.cost))):
        return 0.0
    fitted, tried = state[: len(state.logp) // 2], state[len(state.logp) // 2 :]
    dense = Preconditioner.fit(fitted.points, fitted.scores)
    # Slow draws have not spread along a ridge, but their scores show how far it goes.
    now = np.linalg.norm(dense.root, 2) * _span(tried.scores * dense.scale)
    centred = tried.points - tried.points.mean(axis=0)
    then = max(_span(dense.whiten_draws(centred)), 1) * _span(dense.whiten_scores(tried.scores))
    return float(np.fmin(now / then, run.cost / (4 * len(dense.scale) ** 0.25)))


def _span(rows: Array) -> float:
    """Return the largest sd in any direction. NUTS's cost is the draws' times the scores'."""
    along = rows @ widest(rows, rows[-1], 1)
    return math.sqrt((along**2).mean())


def _widest_direction(covariance: Preconditioner) -> Array:
    """Return a step of one sd along it."""
    left, singular, _ = np.linalg.svd(covariance.root)
    return covariance.basis @ left[:, 0] * singular[0] * covariance.scale


def _loaded(run: Run, direction: Array) -> Array:
    """Return the leading column of each variable that moves along it, the greatest first."""
    load = (direction / run.case.covariance.scale) ** 2
    runs = [
        own
        for own in run.case.target.continuous.columns
        if load[own].sum() > LEAST_LOAD * load.sum()
    ]
    columns = np.array([own.start + load[own].argmax() for own in runs] or [load.argmax()])
    columns = columns[np.argsort(-load[columns])]
    return columns if len(columns) > 1 else np.argsort(-load)[:2]

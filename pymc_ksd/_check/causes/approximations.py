"""What an approximation cannot represent, or did not reach."""

from collections.abc import Iterator

import numpy as np

from pymc_ksd._chains.blocks import MAX_WEIGHT
from pymc_ksd._check.causes import chains
from pymc_ksd._check.causes.run import REFINE, Cause, Run
from pymc_ksd._runtime.rows import unit_columns

MAX_PAIRED = 1000  # columns, the worst first, among which a pair is looked for
WRONG_CORRELATION = 0.4  # it alone makes a mean-field fit 9% too narrow
SKEWED = 0.5  # enough to move an end of an interval by 0.15 sd
UNFINISHED = 1.0  # in the fit's sd; the noise of a stochastic optimiser leaves less


def collapse(run: Run) -> Iterator[Cause]:
    """Unlike a stuck chain's, a resample's repeats are shuffled."""
    sample, x = run.case.sample, run.draws.column(0)
    heaviest = x == sample.column(0)[sample.weights.argmax()]
    shuffled = np.mean(heaviest[1:] != heaviest[:-1]) > heaviest.mean() * (1 - heaviest.mean())
    if (
        sample.weights.max() > MAX_WEIGHT
        and sample.draws.shape[1]
        and (shuffled or run.record.kind == "fit")
    ):
        yield run.cause(
            f"the resample has collapsed: one draw makes up {sample.weights.max():.0%} of all, so "
            "the fit that it came from is far from the posterior.",
            "refine",
            f"{REFINE}.",
            _worst(run)[:2],
        )


def limits(run: Run) -> Iterator[Cause]:
    if not run.is_fit:
        return
    if not run.suspect:
        yield from chains.few_draws(run)
        return
    found = [*chains.modes(run), *_early_stop(run), *_correlation(run), *_skew(run)]
    shape = "the fit has a shape of its own, which is not the posterior's."
    yield from found[:2] or [run.cause(shape, "refine", f"{REFINE}.", _worst(run)[:2])]


def _worst(run: Run) -> list[int]:
    ess = run.report.elements["stein_ess"][run.case.target.layout.element_of]
    return np.argsort(ess).tolist()


def _early_stop(run: Run) -> Iterator[Cause]:
    """At the optimum of a variational fit, the score has mean zero under it."""
    if run.record.kind == "fit" or not run.case.target.has_scores:  # the others aim elsewhere
        return
    x, s = run.some.points, run.some.scores
    pull = s.mean(axis=0) * (np.abs(s.mean(axis=0)) > 5 * s.std(axis=0) / np.sqrt(len(s)))
    # Along a ridge, a weak pull has a long way to go.
    short = np.abs(run.case.covariance.times(pull[None])[0]) / run.case.covariance.sd
    measured = np.abs(run.report.elements["mean_shift"][run.case.target.continuous.element_of])
    short = np.fmin(np.maximum(short, np.abs(pull) * x.std(axis=0)), measured) * (pull != 0)
    if short.max() > UNFINISHED:
        column = short.argmax()
        yield run.cause(
            f"the fit stopped early: the density still pulls on {run.column_label(column)}.",
            "refine",
            f"{REFINE}, or fit for more steps.",
            np.argsort(-short)[:2][: (short > 0).sum()],
        )


def _correlation(run: Run) -> Iterator[Cause]:
    columns = np.array([column for column in _worst(run) if run.measured[column]][:MAX_PAIRED])
    if run.report.reference is None or not columns.size:
        return
    sides = run.some.values, np.vstack(list(run.report.reference))
    own, true = (unit.T @ unit for unit in (unit_columns(rows[:, columns]) for rows in sides))
    error = np.triu(np.abs(own - true), 1)
    if error.max() > WRONG_CORRELATION:
        pair = np.unravel_index(error.argmax(), error.shape)
        chosen = np.sort(columns[list(pair)])
        # The labels may count a column's fall as a rise.
        layout = run.case.target.layout
        rises = layout.report(1.0 * (chosen[:, None] == np.arange(len(layout.element_of))))[
            [0, 1], layout.element_of[chosen]
        ]
        fitted, wanted = np.array([own[pair], true[pair]]) * np.sign(rises.prod())
        first, second = map(run.column_label, chosen)
        treats = (
            f"treats {first} and {second} as independent"
            if abs(fitted) < 0.15
            else f"gives {first} and {second} a correlation of {fitted:.2f}"
        )
        digits = 2 + (abs(wanted) > 0.995)
        text = f"the fit {treats}; their correlation is {wanted:.{digits}f}."
        yield run.cause(text, "refine", f"{REFINE}.", chosen)


def _skew(run: Run) -> Iterator[Cause]:
    if run.report.reference is None or not run.some.points.size:
        return
    sides = run.some.points, np.vstack(list(run.report.reference))[:, : run.some.points.shape[1]]
    own, true = ((unit_columns(rows) ** 3).sum(axis=0) * len(rows) ** 0.5 for rows in sides)
    error = np.abs(true - own) * (np.abs(own) < SKEWED) * run.measured[: len(own)]
    if error[column := error.argmax()] > SKEWED + np.sqrt(
        12 * np.log(len(own) + 1) / len(sides[1])
    ):
        text = f"the fit is symmetric in {run.column_label(column)}, whose posterior is skewed."
        yield run.cause(
            text, "refine", f"{REFINE}.", [column, *(c for c in _worst(run) if c != column)][:2]
        )

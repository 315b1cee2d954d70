"""Each interval beside the posterior's."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_ksd._arguments import as_count
from pymc_ksd._trace.findings import interval
from pymc_ksd._trace.impact import COLUMNS
from pymc_ksd._trace.labels import Coords
from pymc_ksd._trace.tables import VarNames, named, worst_first
from pymc_ksd.consequences import impact
from pymc_ksd.errors import KSDError
from pymc_ksd.plots._canvas import GREY, canvas
from pymc_ksd.plots._selection import variable_label

REACH = 5.0  # in half-widths of the posterior's interval; a further one is drawn at the edge


def plot_impact(
    idata: Any,
    *,
    model: Any = None,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    func: Callable[..., Any] | None = None,
    ci_prob: float | None = None,
    coords: Coords = None,
    max_elements: int = 12,
    backend: str | None = None,
    labeller: Any = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each element's interval beside the posterior's, on a scale on which those are alike.

    Parameters
    ----------
    idata : pandas.DataFrame, InferenceData or DataTree
        What `impact` returned, or a trace to pass to it.
    model, var_names, filter_vars, func, ci_prob, coords
        As for `impact`.
    max_elements : int, default 12
        How many to show. If there are more, each variable's worst comes first.
    backend, labeller, **pc_kwargs
        As for `plot_ksd`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    table = idata
    if not isinstance(table, pd.DataFrame):
        table = impact(
            idata,
            model=model,
            func=func,
            ci_prob=ci_prob,
            coords=coords,
            var_names=var_names,
            filter_vars=filter_vars,
        )
    if not set(COLUMNS) <= set(table):
        raise KSDError("plot_impact takes a trace, or the table that pymc_ksd.impact returns.")
    prob = table.attrs.get("ci_prob")
    table = table.assign(variable=[label.partition("[")[0] for label in table.index])
    table = table[
        table["variable"].isin(named(list(table["variable"].unique()), var_names, filter_vars))
    ]
    half = (table["posterior_upper"] - table["posterior_lower"]) / 2
    middle = table["posterior_lower"] + half
    ends = table[["lower", "upper"]].sub(middle, axis=0).div(half.where(half > 0), axis=0)
    table = table.assign(start=ends["lower"], end=ends["upper"]).dropna(subset=["start", "end"])
    if table.empty:
        raise KSDError("No chosen element has a posterior interval of any width to show.")
    if len(table) > as_count(max_elements, "max_elements"):
        error = (table["start"] + 1).abs() + (table["end"] - 1).abs()
        table = table.iloc[worst_first(table, error.to_numpy())[:max_elements]]

    collection, (panel,) = canvas(1, backend, (9.0, 1.3 + 0.45 * len(table)), 1, pc_kwargs)
    own, ends = panel.colours[1], table[["start", "end"]].to_numpy().clip(-REACH, REACH)
    left, right = min(ends.min(), -1), max(ends.max(), 1)
    width = right - left
    for height, row, bar in zip(-np.arange(len(table)), table.itertuples(), ends, strict=True):
        panel.line([-1, 1], [height - 0.17] * 2, GREY, width=4)
        panel.line(bar, [height + 0.17] * 2, own, width=4)
        if np.ptp(bar) < 0.02 * width:
            panel.points([bar.mean()], [height + 0.17], own, 6)
        words = f"{interval(row.lower, row.upper)}; holds {row.coverage:.0%}"
        panel.note(right + 0.05 * width, height + 0.2, words, own)
        panel.note(
            right + 0.05 * width,
            height - 0.2,
            interval(row.posterior_lower, row.posterior_upper),
            GREY,
        )
    panel.legend(-0.05, 0.9, 0, [("▬ your draws", own)], "right")
    panel.legend(0.05, 0.9, 0, [("▬ the posterior", GREY)], "left")
    panel.ticks(
        "y", -np.arange(len(table)), [variable_label(label, labeller) for label in table.index]
    )
    panel.ticks("x", [], [])
    panel.limits("x", left - 0.05 * width, right + 0.75 * width)
    panel.limits("y", 0.4 - len(table), 1.3)
    panel.label(f"{prob:.0%} intervals" if prob else "Intervals")
    return collection

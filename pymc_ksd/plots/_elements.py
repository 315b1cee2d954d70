"""Each element's discrepancy, shift and sd ratio."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection
from scipy import special

from pymc_ksd._arguments import as_alpha
from pymc_ksd._check.features import N_FEATURES
from pymc_ksd._trace.containers import Trace
from pymc_ksd._trace.labels import Coords
from pymc_ksd._trace.tables import VarNames, element_table, stated_errors, worst_first
from pymc_ksd._types import Array
from pymc_ksd.plots._canvas import GREY, canvas
from pymc_ksd.plots._selection import chosen_elements

MAX_NAMED, N_WORST = 25, 16  # rows that fit in a panel; and those named, where there are more


def plot_ksd(
    idata: Trace,
    *,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Coords = None,
    alpha: float = 0.01,
    backend: str | None = None,
    labeller: Any = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each element's KSD against what chance gives exact draws, with its shift and sd ratio.

    Elements that are off have the style's second colour. Past 25 elements, the 16 worst are named,
    with each variable's worst first.

    Parameters
    ----------
    idata : InferenceData or DataTree
        A trace with results from `compute_ksd`.
    var_names, filter_vars
        As for `compute_ksd`.
    coords : dict, optional
        Labels to select, by dim.
    alpha : float, default 0.01
        The level for flagging, and the chance that any exact element passes the band.
    backend : {"matplotlib", "bokeh", "plotly"}, optional
        The default is ArviZ's ``rcParams["plot.backend"]``.
    labeller : arviz_base.labels.BaseLabeller, optional
    **pc_kwargs
        As for ArviZ's plots: ``plot_collection``, to draw on its plots; ``visuals`` and
        ``aes_by_visuals``, with the keys "points", "line", "band", "text", "legend", "title",
        "xlabel" and "ylabel"; and ``col_wrap``, ``figure_kwargs`` and ``aes`` (by "panel"), for
        ``PlotCollection.wrap``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    results, names = chosen_elements(idata, var_names, filter_vars, coords)
    table, alpha = element_table(results, names, labeller), as_alpha(alpha)
    stated = stated_errors(table, alpha).notna().any(axis=1) & (results.conclusion.p_value <= alpha)
    count, flagged = len(table), (stated | (table["p_value"] <= alpha)).to_numpy()
    rows, labels = _rows(table, flagged)
    with np.errstate(divide="ignore", invalid="ignore"):
        excess, width = np.log10([table["ksd"] / table["ksd_noise"], table["sd_ratio"]])
    columns = np.array([excess, table["mean_shift"], width])
    columns[~np.isfinite(columns)] = np.nan
    tail = alpha / max(results.joint.attrs["n_elements"], 1)
    edges = np.log10(special.chdtri(N_FEATURES, [0.999, tail]) / N_FEATURES) / 2

    height = 1.6 + 0.22 * min(max(count, 4), MAX_NAMED)
    collection, panels = canvas(3, backend, (3.8, height), 3, pc_kwargs)
    discrepancy, shift, ratio = panels
    span = (rows.min() - 0.6, rows.max() + 1.8)
    edges[0] = np.fmin.reduce([edges[0], *columns[0]]) - 0.05
    discrepancy.band(edges, *span, GREY, 0.2)
    named = np.isin(rows, list(labels))
    for panel, values in zip(panels, columns, strict=True):
        if panel is not discrepancy:
            panel.line([0, 0], [span[0], span[1] - 1.3], GREY, dashed=True)
            panel.ticks("y", [], [])
        for diameter, part in ((8, named), (5 if count < 200 else 3, ~named))[
            : 1 + (not named.all())
        ]:
            for colour, chosen in zip(
                panel.colours, (part & ~flagged, part & flagged), strict=False
            ):
                panel.points(values[chosen], rows[chosen], colour, diameter)
        panel.limits("y", *span)

    discrepancy.ticks("y", list(labels), list(labels.values()))
    discrepancy.log_axis("x", [*columns[0], *edges], before=0)
    reach = 1.1 * np.fmax.reduce([0.25, *np.abs(columns[1])])
    shift.limits("x", -reach, reach)
    shift.legend(-0.05 * reach, span[1] - 0.7, 0, [("● nothing found", shift.colours[0])], "right")
    shift.legend(0.15 * reach, span[1] - 0.7, 0, [("● off", shift.colours[1])], "left")
    ratio.log_axis("x", [*columns[2], -0.1, 0.1])
    note = " (no KSD)" if table["ksd"].isna().all() else ""
    note = " (undecided)" if results.conclusion.outcome(alpha) == "undecided" else note
    discrepancy.label(f"Discrepancy{note}", "KSD / chance (grey: exact)")
    shift.label("Mean shift, in sd", "← too low      too high →")
    ratio.label("Sd ratio", "← too narrow      too wide →")
    return collection


def _rows(table: pd.DataFrame, flagged: Array) -> tuple[Array, dict[float, str]]:
    """Return each element's height, and the labels. If they are many, only the worst get a row."""
    count, names = len(table), table["tested"].to_numpy()
    if count <= MAX_NAMED:
        return -np.arange(count), dict(zip(-np.arange(count), names, strict=True))
    error = 1 / table["stein_ess"].fillna(np.inf).to_numpy()
    order = worst_first(table, error)
    worst = order[np.argsort(~flagged[order], kind="stable")][:N_WORST]
    rows, others = np.empty(count), np.setdiff1d(np.arange(count), worst)
    rows[worst] = -np.arange(N_WORST)
    rows[others] = -np.linspace(N_WORST + 0.5, MAX_NAMED, len(others))
    middle = -(N_WORST + MAX_NAMED) / 2 - 1e-3
    return rows, dict(zip(rows[worst], names[worst], strict=True)) | {
        middle: f"{len(others):,} others"
    }

"""Each element's discrepancy, shift and sd ratio."""

from typing import Any, Literal

import numpy as np
from arviz_plots import PlotCollection
from scipy import special

from pymc_ksd._arguments import as_alpha
from pymc_ksd._check.features import N_FEATURES
from pymc_ksd._trace.containers import Trace
from pymc_ksd._trace.tables import VarNames, element_table
from pymc_ksd.plots._canvas import GREY, canvas
from pymc_ksd.plots._selection import Coords, chosen_elements

MAX_NAMED = 25  # labels that fit beside a panel of this height


def plot_ksd(
    idata: Trace,
    *,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Coords = None,
    alpha: float = 0.01,
    backend: str | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each element's KSD against what chance gives exact draws, with its shift and sd ratio.

    Elements that the test flags have the style's second colour. Past 25 elements, only the worst in
    each stretch of the axis is named.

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
    **pc_kwargs
        ``col_wrap`` and ``figure_kwargs``, for ``PlotCollection.wrap``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    results, names = chosen_elements(idata, var_names, filter_vars, coords)
    table = element_table(results, names)
    count, flagged = len(table), (table["p_value"] <= as_alpha(alpha)).to_numpy()
    rows = np.arange(count)[::-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        excess, width = np.log10([table["ksd"] / table["ksd_noise"], table["sd_ratio"]])
    columns = np.array([excess, table["mean_shift"], width])
    columns[~np.isfinite(columns)] = np.nan
    tail = alpha / max(results.joint.attrs["n_elements"], 1)
    edges = np.log10(special.chdtri(N_FEATURES, [0.999, tail]) / N_FEATURES) / 2

    height = 1.3 + 0.22 * min(max(count, 4), MAX_NAMED)
    collection, panels = canvas(3, backend, (3.6, height), 3, pc_kwargs)
    discrepancy, shift, ratio = panels
    span = (-0.6 - count / 60, count - 0.4 + count / 60)
    edges[0] = np.fmin.reduce([edges[0], *columns[0]]) - 0.05
    discrepancy.band(edges, *span, GREY, 0.2)
    for panel, values in zip(panels, columns, strict=True):
        if panel is not discrepancy:
            panel.line([0, 0], span, GREY, dashed=True)
            panel.ticks("y", [], [])
        diameter = 8 if count <= 100 else 3
        panel.points(values[~flagged], rows[~flagged], panel.colours[0], diameter)
        panel.points(values[flagged], rows[flagged], panel.colours[1], max(diameter, 5))
        panel.limits("y", *span)

    named = _spaced_worst(np.nan_to_num(columns[0], nan=-np.inf))
    discrepancy.ticks("y", rows[named], list(table["tested"].iloc[named]))
    discrepancy.log_axis("x", [*columns[0], *edges], before=0)
    reach = 1.1 * np.fmax.reduce([0.25, *np.abs(columns[1])])
    shift.limits("x", -reach, reach)
    ratio.log_axis("x", [*columns[2], -0.1, 0.1])
    note = " (no KSD)" if table["ksd"].isna().all() else ""
    note = " (undecided)" if results.conclusion.outcome(alpha) == "undecided" else note
    discrepancy.label(f"Discrepancy{note}", "KSD / chance (grey: exact draws)")
    shift.label("Mean shift", "too low   ← posterior sd →   too high")
    ratio.label("Width", "too narrow   ← sd ratio →   too wide")
    return collection


def _spaced_worst(badness: np.ndarray) -> list[int]:
    """Choose elements to name, worst first, far enough apart for their labels to fit."""
    gap, named = len(badness) / MAX_NAMED, []
    free = np.ones(len(badness), dtype=bool)
    for index in np.argsort(-badness, kind="stable"):
        if free[index]:
            named.append(int(index))
            free &= np.abs(np.arange(len(badness)) - index) >= gap
    return sorted(named)

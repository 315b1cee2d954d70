"""The two coordinates that show why a run went wrong."""

import re
import textwrap
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_ksd._trace.containers import Trace, as_trace, get_group
from pymc_ksd._trace.results import PICTURE, require_results
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.plots._canvas import GREY, canvas
from pymc_ksd.plots._selection import variable_label

N_CELLS = 24  # along each axis; a cell is missed if no draw is in it


def plot_cause(
    idata: Trace, *, backend: str | None = None, labeller: Any = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot the draws and divergences in the two coordinates that show the verdict's first cause.

    Where the check walked to the posterior, its points are shown too, in another colour where the
    draws never came.

    Parameters
    ----------
    idata : InferenceData or DataTree
        A trace with results from `diagnose` or `compute_ksd`.
    backend, labeller, **pc_kwargs
        As for `plot_ksd`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    trace = as_trace(idata)
    causes, picture = require_results(trace).setting("causes"), get_group(trace, PICTURE)
    if not (causes and picture):
        raise KSDError("The verdict names no cause, so there is none to plot. See plot_ksd.")
    draws, diverging = picture["draws"].values, picture["diverging"].values > 0
    walked = picture["posterior"].values if "posterior" in picture else draws[:0]
    reach = np.vstack([np.quantile(p, [0.002, 0.998], axis=0) for p in (draws, walked) if len(p)])
    low, high = reach.min(axis=0), reach.max(axis=0)
    size = np.where(high > low, high - low, 1.0)

    def cells(points: Array) -> Array:
        return np.floor((points - low) / size * N_CELLS) @ [1, 1e6]

    collection, (panel,) = canvas(1, backend, (7.5, 4.8), 1, pc_kwargs)
    missed = ~np.isin(cells(walked), cells(draws))
    layers = [
        ("posterior", walked[~missed], GREY, 4, 0.35),
        ("posterior, missed", walked[missed], panel.colours[2], 4, 0.8),
        ("draws", draws[~diverging], panel.colours[0], 4, 0.4),
        ("divergences", draws[diverging], panel.colours[1], 7, 1.0),
    ]
    layers = [layer for layer in layers if len(layer[1])]
    for _, points, colour, diameter, alpha in layers:
        panel.points(points[:, 0], points[:, 1], colour, diameter, alpha)
    keys = [(f"● {name}", colour) for name, _, colour, *_ in layers[::-1]]
    panel.legend(high[0] + 0.06 * size[0], high[1], 0.07 * size[1], keys, "left")
    panel.limits("x", low[0] - 0.05 * size[0], high[0] + 0.45 * size[0])
    panel.limits("y", low[1] - 0.05 * size[1], high[1] + 0.05 * size[1])
    title = textwrap.shorten(re.split("[.;] ", causes[0]["text"])[0], 80, placeholder="…")
    panel.label(title, *(variable_label(str(name), labeller) for name in picture["axis"].values))
    return collection

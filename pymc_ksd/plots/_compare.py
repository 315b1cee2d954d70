"""Samplers side by side."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_ksd.errors import KSDError
from pymc_ksd.plots._canvas import canvas
from pymc_ksd.plots._selection import Coords, at_coords


def plot_compare(
    comparison: pd.DataFrame, *, coords: Coords = None, backend: str | None = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot each sampler's bias with two standard errors, and its Stein ESS against its time.

    A bias that is within that margin of zero has no point, only the bar of what it could be.

    Parameters
    ----------
    comparison : pandas.DataFrame
        What `compare` returned.
    coords : dict, optional
        The samplers to show, as ``{"sampler": ["nuts", "advi"]}``.
    backend, **pc_kwargs
        As for `plot_ksd`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if not {"bias", "se", "stein_ess", "seconds"} <= set(getattr(comparison, "columns", ())):
        raise KSDError("plot_compare takes the table that pymc_ksd.compare returns.")
    table = at_coords(comparison.rename_axis("sampler").to_xarray(), coords).to_dataframe()
    timed = table.dropna(subset=["seconds", "stein_ess"])
    collection, panels = canvas(1 + (len(timed) > 0), backend, (5.2, 3.6), 2, pc_kwargs)
    colours = {name: panels[0].colours[i % 10] for i, name in enumerate(table.index)}

    panel, rows = panels[0], np.arange(len(table))[::-1]
    bias, margin = table["bias"].to_numpy(), 2 * table["se"].to_numpy()
    floor = np.fmin.reduce([*(np.fmax(bias, margin)), 1.0]) / 10
    low, middle, high = np.log10(np.maximum([bias - margin, bias, bias.clip(0) + margin], floor))
    for row, name, ends, centre in zip(rows, table.index, np.c_[low, high], middle, strict=True):
        panel.line(ends, [row, row], colours[name])
        if ends[0] > np.log10(floor):
            panel.points([centre], [row], colours[name])
    panel.ticks("y", rows, list(map(str, table.index)))
    panel.limits("y", -0.6, len(table) - 0.4)
    panel.log_axis("x", [*low, *high], before=0 if (low <= np.log10(floor)).any() else 0.06)
    panel.label("Bias (lower is better)", "squared KSD of endless draws")

    if len(timed):
        panel = panels[1]
        x, y = np.log10(timed["seconds"]), np.log10(timed["stein_ess"])
        for name in timed.index:
            panel.points([x[name]], [y[name]], colours[name])
            panel.note(x[name], y[name], f"  {name}", colours[name])
        panel.log_axis("x", x, after=0.4)
        panel.log_axis("y", y, 0.1, 0.1)
        untimed = ", ".join(map(str, table.index.difference(timed.index)))
        note = untimed and f" (none given for {untimed})"
        panel.label("Accuracy against time", f"seconds{note}", "Stein ESS")
    return collection

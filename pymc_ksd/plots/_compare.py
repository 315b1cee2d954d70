"""Samplers side by side."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_ksd._trace.labels import Coords, at_coords
from pymc_ksd.errors import KSDError
from pymc_ksd.plots._canvas import canvas
from pymc_ksd.plots._selection import variable_label


def plot_compare(
    comparison: pd.DataFrame,
    *,
    coords: Coords = None,
    backend: str | None = None,
    labeller: Any = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each sampler's bias with two standard errors, and its Stein ESS against its time.

    A bar that reaches the left edge includes zero.

    Parameters
    ----------
    comparison : pandas.DataFrame
        What `compare` returned.
    coords : dict, optional
        The samplers to show, as ``{"sampler": ["nuts", "advi"]}``.
    backend, labeller, **pc_kwargs
        As for `plot_ksd`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if not {"bias", "se", "stein_ess", "seconds"} <= set(getattr(comparison, "columns", ())):
        raise KSDError("plot_compare takes the table that pymc_ksd.compare returns.")
    table = at_coords(comparison.rename_axis("sampler").to_xarray(), coords).to_dataframe()
    table = table.rename(lambda name: variable_label(str(name), labeller))
    timed = table.dropna(subset=["seconds", "stein_ess"])
    collection, panels = canvas(1 + (len(timed) > 0), backend, (5.2, 3.6), 2, pc_kwargs)
    colours = {name: panels[0].colours[i % 10] for i, name in enumerate(table.index)}

    panel, rows = panels[0], np.arange(len(table))[::-1]
    bias, margin = table["bias"].to_numpy(), 2 * table["se"].to_numpy()
    floor = np.fmin.reduce([*(np.fmax(bias, margin)), 1.0]) / 10
    low, middle, high = np.log10(np.maximum([bias - margin, bias, bias.clip(0) + margin], floor))
    for row, name, ends, centre in zip(rows, table.index, np.c_[low, high], middle, strict=True):
        panel.line(ends, [row, row], colours[name])
        panel.points([centre], [row], colours[name])
    panel.ticks("y", rows, list(map(str, table.index)))
    panel.limits("y", -0.6, len(table) - 0.4)
    panel.log_axis("x", [*low, *middle, *high])
    panel.label("Bias (lower is better)", "squared KSD of endless draws")

    if len(timed):
        panel = panels[1]
        x, y = np.log10(timed["seconds"]), np.log10(timed["stein_ess"])
        for name in timed.index:
            panel.points([x[name]], [y[name]], colours[name])
        keys = [(f"● {name}", colours[name]) for name in y.sort_values(ascending=False).index]
        width, height = (max(np.ptp(logs), 0.2) for logs in (x, y))
        right, top = (x.min() + x.max() + width) / 2, (y.min() + y.max() + height) / 2
        panel.legend(right + 0.12 * width, top, height / max(len(keys), 9), keys, "left")
        panel.log_axis("x", x, after=0.8)
        panel.log_axis("y", y, 0.1, 0.1)
        untimed = ", ".join(map(str, table.index.difference(timed.index)))
        note = untimed and f" (none given for {untimed})"
        panel.label("Accuracy against time", f"seconds{note}", "Stein ESS")
    return collection

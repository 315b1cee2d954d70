"""Where an element's draws have too much mass, and where too little."""

from typing import Any, Literal

import numpy as np
from arviz_plots import PlotCollection

from pymc_ksd._arguments import as_alpha
from pymc_ksd._trace.containers import Trace
from pymc_ksd._trace.labels import Coords
from pymc_ksd._trace.tables import VarNames, element_table, worst_first
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError
from pymc_ksd.plots._canvas import GREY, canvas
from pymc_ksd.plots._selection import chosen_elements

BANDWIDTH = 0.35  # in sd; just enough to smooth 32 quantiles
TITLES = {"clear": "Nothing found", "undecided": "Undecided", "off": ""}


def plot_witness(
    idata: Trace,
    *,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Coords = None,
    max_elements: int = 6,
    alpha: float = 0.01,
    backend: str | None = None,
    labeller: Any = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the density of an element's draws, and where mass is in excess or lacking.

    The posterior's density is the estimate that gave `mean_shift` and `sd_ratio`.

    Parameters
    ----------
    idata, var_names, filter_vars, coords, alpha, backend, labeller, **pc_kwargs
        As for `plot_ksd`.
    max_elements : int, default 6
        How many of the chosen continuous elements to show, each variable's worst first.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    results, names = chosen_elements(idata, var_names, filter_vars, coords)
    names = [name for name in names if name in results.marginals]
    if not names or max_elements < 1:
        raise KSDError("There is no element to show. Choose a continuous variable.")
    table = element_table(results, names, labeller)
    arrays = (
        results.marginals[name].transpose(..., *map(results.own, ("ksd_source", "ksd_quantile")))
        for name in names
    )
    quantiles = np.vstack([array.values.reshape(-1, *array.shape[-2:]) for array in arrays])
    size = np.nan_to_num(table["mean_shift"].abs() + np.log(table["sd_ratio"]).abs())
    worst = worst_first(table, size)[:max_elements]

    collection, panels = canvas(len(worst), backend, (4.2, 3.2), 3, pc_kwargs)
    title = TITLES[results.conclusion.outcome(as_alpha(alpha))]
    for panel, index in zip(panels, worst, strict=True):
        known = [q for q in quantiles[index] if np.isfinite(q).all() and np.ptp(q) > 0]
        panel.label(title, table["tested"].iloc[index])
        panel.ticks("y", [], [])
        if not known:
            continue
        grid = np.unique([np.linspace(q[0] - q.std(), q[-1] + q.std(), 150) for q in known])
        draws, *posterior = (_density(q, grid) for q in known)
        peak = np.max([draws, *posterior])
        lacking, excess = panel.colours[:2]
        keys = [("— draws", GREY)]
        if posterior:
            shared = np.minimum(draws, posterior[0])
            panel.band(grid, shared, draws, excess, 0.6)
            panel.band(grid, shared, posterior[0], lacking, 0.6)
            panel.line(grid, posterior[0], GREY, dashed=True)
            keys += [("- - posterior", GREY), ("excess", excess), ("lacking", lacking)]
        panel.line(grid, draws, GREY)
        panel.limits("y", 0, 1.1 * peak)
        panel.limits("x", grid[0], grid[-1] + 0.2 * np.ptp(grid))
        panel.legend(grid[-1] + 0.18 * np.ptp(grid), 1.02 * peak, 0.1 * peak, keys, "right")
    return collection


def _density(quantiles: Array, grid: Array) -> Array:
    width = np.maximum(BANDWIDTH * quantiles.std(), np.gradient(quantiles))
    bumps = np.exp(-(((grid[:, None] - quantiles) / width) ** 2) / 2)
    return (bumps / width).mean(axis=1) / np.sqrt(2 * np.pi)

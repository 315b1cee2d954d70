"""The KSD against the number of draws."""

from typing import Any, Literal

import numpy as np
from arviz_plots import PlotCollection

from pymc_ksd._trace.containers import Trace, as_trace
from pymc_ksd._trace.labels import Coords, at_coords
from pymc_ksd._trace.results import require_results
from pymc_ksd._trace.tables import VarNames, select_reported
from pymc_ksd.plots._canvas import GREY, canvas
from pymc_ksd.plots._selection import variable_label

MAX_NAMED = 8  # chains; more names do not fit beside the curves


def plot_ksd_evolution(
    idata: Trace,
    *,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Coords = None,
    backend: str | None = None,
    labeller: Any = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each chain's KSD against its number of draws. Bias shows as a plateau.

    Exact, independent draws follow the dashed line. Autocorrelated ones run parallel to it.

    Parameters
    ----------
    idata, filter_vars, backend, labeller, **pc_kwargs
        As for `plot_ksd`.
    var_names : str or list of str, optional
        Variables to show, each in a panel. The default is one panel for all of them together.
    coords : dict, optional
        The chains to show, as ``{"chain": [0, 1]}``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    results = require_results(as_trace(idata))
    joint = results.joint
    curves = {"All variables": joint["running_ksd"].values}
    if var_names is not None:
        names, _ = select_reported(results, var_names, filter_vars)
        running = joint["running_variable_ksd"].reindex(ksd_variable=names)
        titles = (variable_label(name, labeller) for name in names)
        curves = dict(zip(titles, running.values.T, strict=True))
    chains = at_coords(joint[["chain_p_value"]], coords).get_index("chain")
    owner = joint.get_index("chain")[joint["running_chain"].values]
    counts = np.log10(joint["running_draws"].values)

    collection, panels = canvas(len(curves), backend, (5.2, 3.6), 2, pc_kwargs)
    for panel, (title, curve) in zip(panels, curves.items(), strict=True):
        values, shown = np.log10(np.where(curve > 0, curve, np.nan)), owner.isin(chains)
        ends = np.array([counts.min(), max(counts.max(), counts.min() + 0.3)])
        heights = [*values[shown], *(-ends / 2)]
        keys = [("- - exact draws", GREY)]
        panel.line(ends, -ends / 2, GREY, dashed=True)
        for index, chain in enumerate(owner[shown].unique()):
            own, colour = owner == chain, panel.colours[index % len(panel.colours)]
            panel.line(counts[own], values[own], colour)
            panel.points(counts[own][-1:], values[own][-1:], colour, 5)
            keys += [(f"chain {chain}", colour)] * (len(chains) <= MAX_NAMED)
        low, high = np.nanmin(heights), np.nanmax(heights)
        panel.legend(ends[1] + 0.03 * np.ptp(ends), high, 0.1 * (high - low), keys, "left")
        panel.log_axis("x", ends, after=0.42)
        panel.log_axis("y", heights)
        panel.label(title, "draws", "KSD / that of one exact draw")
    return collection

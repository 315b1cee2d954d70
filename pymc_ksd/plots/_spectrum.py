"""The kind of error that a KSD holds."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_ksd._tools.witness import KINDS
from pymc_ksd._trace.labels import Coords, at_coords
from pymc_ksd.plots._canvas import canvas
from pymc_ksd.postprocess import spectrum


def plot_spectrum(
    idata: Any,
    *,
    model: Any = None,
    check_model: bool = True,
    coords: Coords = None,
    backend: str | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the share of KSD² for each kind of error, and for each eigenfunction.

    Shares mean something only for draws that `diagnose` flags. Chance alone favours location.

    Parameters
    ----------
    idata : xarray.Dataset, InferenceData or DataTree
        What `spectrum` returned, or a trace to pass to it with `model` and `check_model`.
    coords : dict, optional
        The eigenfunctions for the second panel, as ``{"eigenfunction": slice(0, 20)}``.
    backend, **pc_kwargs
        As for `plot_ksd`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    computed = isinstance(idata, xr.Dataset) and "eigenfunction" in idata.dims
    found = idata if computed else spectrum(idata, model=model, check_model=check_model)
    listed = at_coords(found.isel(eigenfunction=slice(-1)), coords)
    collection, (kinds, each) = canvas(2, backend, (4.8, 3.4), 2, pc_kwargs)
    for index, kind in enumerate(KINDS):
        share = 100 * float(found["share"][found["kind"] == kind].sum())
        kinds.band([index - 0.4, index + 0.4], 0, share, kinds.colours[index], 1.0)
        own = listed.isel(eigenfunction=listed["kind"].values == kind)
        each.points(np.log10(own["eigenfunction"] + 1), 100 * own["share"], each.colours[index], 6)
    kinds.ticks("x", np.arange(len(KINDS)), KINDS)
    kinds.limits("y", 0, 100)
    kinds.label("By kind of error", y="share of KSD² (%)")
    each.log_axis("x", np.log10(listed["eigenfunction"].values + 1))
    each.label("By eigenfunction", "rank of eigenvalue", "share of KSD² (%)")
    return collection

"""Choose the results to plot."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._trace.containers import Trace, as_trace
from pymc_ksd._trace.results import Results, require_results
from pymc_ksd._trace.tables import VarNames, select_reported
from pymc_ksd.errors import KSDError

Coords = Mapping[str, Any] | None


def chosen_elements(
    idata: Trace, var_names: VarNames, filter_vars: str | None, coords: Coords
) -> tuple[Results, list[str]]:
    results = require_results(as_trace(idata))
    names, _ = select_reported(results, var_names, filter_vars)
    elements = at_coords(results.elements, coords)
    shared = {dim: value for dim, value in (coords or {}).items() if dim in results.marginals.dims}
    marginals = at_coords(results.marginals, shared)
    return replace(results, elements=elements, marginals=marginals), names


def at_coords(group: xr.Dataset, coords: Coords) -> xr.Dataset:
    """Select by label, and keep each dim so that its label still shows."""
    labels = {
        dim: value if isinstance(value, slice) else np.atleast_1d(value)
        for dim, value in (coords or {}).items()
    }
    try:
        chosen = group.sel(labels)
    except (KeyError, ValueError) as error:
        known = {
            dim: list(group.get_index(dim)[:5]) for dim in group.dims if "ksd_" not in str(dim)
        }
        raise KSDError(f"coords={coords!r} is not in the results, which have {known}.") from error
    if 0 in chosen.sizes.values():
        raise KSDError(f"coords={coords!r} selects nothing. Give labels that the results hold.")
    return chosen

"""Choose the results to plot."""

import re
from dataclasses import replace
from typing import Any

from pymc_ksd._trace.containers import Trace, as_trace
from pymc_ksd._trace.labels import Coords, at_coords
from pymc_ksd._trace.results import Results, require_results
from pymc_ksd._trace.tables import VarNames, select_reported


def chosen_elements(
    idata: Trace, var_names: VarNames, filter_vars: str | None, coords: Coords
) -> tuple[Results, list[str]]:
    results = require_results(as_trace(idata))
    names, _ = select_reported(results, var_names, filter_vars)
    elements = at_coords(results.elements, coords)
    shared = {dim: value for dim, value in (coords or {}).items() if dim in results.marginals.dims}
    marginals = at_coords(results.marginals, shared)
    return replace(results, elements=elements, marginals=marginals), names


def variable_label(label: str, labeller: Any) -> str:
    """Apply a labeller to a label that is already spelled: it can only rename the variable."""
    if labeller is None:
        return label
    return re.sub(
        r"[^()\[\]]+(?=\[|\)|$)", lambda name: labeller.var_name_to_str(name[0]), label, count=1
    )

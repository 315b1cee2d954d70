"""The walkers' draws, kept in the trace so that no question about them walks again."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import SAMPLE_DIMS, unused, with_storable_labels
from pymc_ksd._trace.results import FORMAT_VERSION, REFERENCE, storable, trace_fingerprint

IDENTITY = "trace_variables", "trace_fingerprint", "model_fingerprint", "spot_logp"


def reference_group(posterior: xr.Dataset, facts: Mapping[str, Any]) -> xr.Dataset:
    """It has dims of its own, so that selecting the user's chains or draws leaves it whole."""
    taken = {*posterior.variables, *posterior.dims}
    names = {dim: unused(f"ksd_{dim}", taken) for dim in SAMPLE_DIMS}
    attrs = {"format_version": FORMAT_VERSION, "walk_dims": list(names.values()), **facts}
    return with_storable_labels(posterior).rename(names).assign_attrs(storable(attrs))


def find_reference(trace: Trace) -> xr.Dataset | None:
    """Return it as a posterior, unless it is absent or was made for other draws."""
    group = get_group(trace, REFERENCE)
    if group.attrs.get("format_version") != FORMAT_VERSION:
        return None
    watched, dims = (json.loads(group.attrs[name]) for name in ("trace_variables", "walk_dims"))
    if group.attrs["trace_fingerprint"] != trace_fingerprint(trace, watched):
        return None
    return group.rename(dict(zip(dims, SAMPLE_DIMS, strict=True)))

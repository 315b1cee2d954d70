"""Read and write groups of an InferenceData (ArviZ 0) or a DataTree (ArviZ 1)."""

import copy
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import xarray as xr

from pymc_ksd.errors import KSDError

Trace = Any
"""An InferenceData or a DataTree. Neither ArviZ version has a name that covers both."""


def as_trace(idata: Any) -> Trace:
    """Return a trace as it is, and wrap a bare posterior in ArviZ's container."""
    if isinstance(idata, xr.DataArray) and idata.name is not None:
        idata = idata.to_dataset()
    if isinstance(idata, xr.DataTree) and not idata.children:
        idata = idata.to_dataset()
    if isinstance(idata, xr.Dataset):
        return from_groups({"posterior": idata})
    if not hasattr(idata, "groups") or not isinstance(idata, Mapping):
        raise KSDError(
            f"Expected a trace, but got {type(idata).__name__}. Pass what pm.sample() returns, "
            "approx.sample() after pm.fit(), or az.from_netcdf(path) for a file."
        )
    if "posterior" not in idata:
        raise KSDError(
            f"The trace has no posterior group, only {list(idata)}. "
            "Pass what pm.sample() or approx.sample() returns."
        )
    return idata


def from_groups(groups: Mapping[str, xr.Dataset], like: Trace = None) -> Trace:
    """Make a trace of the same type as `like`, or else of the type that ArviZ uses."""
    attrs = {} if like is None else dict(like.attrs)
    if isinstance(like, xr.DataTree) or not version("arviz").startswith("0."):
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
    import arviz as az  # takes seconds in version 1, which is not needed for a DataTree

    return az.InferenceData(attrs=attrs, **{name: group.copy() for name, group in groups.items()})


def get_group(trace: Trace, name: str) -> xr.Dataset:
    """Return the group, which is empty if the trace lacks it."""
    if name not in trace:
        return xr.Dataset()
    group = trace[name]
    return group.to_dataset() if isinstance(group, xr.DataTree) else group


def with_groups(trace: Trace, groups: Mapping[str, xr.Dataset], in_place: bool) -> Trace:
    """Add or replace groups, in the trace itself or in a copy that shares its arrays.

    An empty one only removes any group of its name.
    """
    if isinstance(trace, xr.DataTree):
        trace = trace if in_place else copy.copy(trace)
        for name, group in groups.items():
            if group:
                trace[name] = xr.DataTree(group)
            elif name in trace:
                del trace[name]
        return trace
    if not in_place:
        trace = from_groups(trace, like=trace)
    for name in groups.keys() & set(trace):
        delattr(trace, name)
    if filled := {name: group for name, group in groups.items() if group}:
        trace.add_groups(filled)
    return trace

"""Bring a trace's arrays into the order of the model's dims and coords."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError, TraceMismatchError

SAMPLE_DIMS = ("chain", "draw")
Coords = Mapping[str, Any] | None


@dataclass(frozen=True)
class Labels:
    """A variable's shape, dims and coords, as far as the model gives them."""

    name: str
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    coords: Mapping[str, Sequence[Any] | None]


def by_chain_and_draw(group: xr.Dataset) -> xr.Dataset:
    """Give the group a chain and a draw dimension, each in the order of sampling."""
    if "sample" in group.dims and "draw" not in group.dims:
        group = _unstacked(group)
    if not set(SAMPLE_DIMS) & set(group.dims):
        raise KSDError(
            f"The posterior has dims {tuple(group.dims)}, and neither chain nor draw. "
            "Pass the draws themselves, with dims of those names."
        )
    for dim in SAMPLE_DIMS:
        if dim not in group.dims:
            group = group.expand_dims(dim)
        index = group.get_index(dim)
        if index.is_unique and not index.is_monotonic_increasing:
            group = group.sortby(dim)
    return group


def _unstacked(group: xr.Dataset) -> xr.Dataset:
    """Undo `az.extract`. A random subset has chains of unequal length, so they go end to end."""
    size = group.sizes["sample"]
    chain, draw = (np.broadcast_to(group.coords.get(dim, 0), size) for dim in SAMPLE_DIMS)
    names, lengths = np.unique(chain, return_counts=True)
    names = names if len(set(lengths)) == 1 else np.array([0])
    order = np.lexsort([draw, chain]).reshape(len(names), -1)
    group = group.drop_vars(["sample", *SAMPLE_DIMS], errors="ignore")
    return group.isel(sample=xr.Variable(SAMPLE_DIMS, order)).assign_coords(chain=names)


def at_same_draws(group: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
    """Select the posterior's draws from another group. Empty if it does not hold them all."""
    # A dim named "sample" with no draw numbers holds stacked draws only if it holds them all.
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    numbered = "draw" in group.dims or ("sample" in group.dims and "draw" in group.coords)
    if not (numbered or group.sizes.get("sample") == count):
        return xr.Dataset()
    group = by_chain_and_draw(group)
    for dim in SAMPLE_DIMS:
        have, want = group.get_index(dim), posterior.get_index(dim)
        if not have.equals(want):
            if not (have.is_unique and want.isin(have).all()):
                return xr.Dataset()
            group = group.isel({dim: have.get_indexer(want)})
    return group


def aligned(array: xr.DataArray, labels: Labels, leading: Sequence[str] = ()) -> xr.DataArray:
    """Order the array as the model does, under the model's labels where it has any."""
    if not set(leading) <= set(array.dims):
        raise KSDError(f"{labels.name} has dims {array.dims}. It needs chain and draw as well.")
    own = [str(dim) for dim in array.dims if dim not in leading]
    wanted = [dim or f"{labels.name}_dim_{axis}" for axis, dim in enumerate(labels.dims)]
    numbered = [f"{labels.name}_dim_{axis}" for axis in range(len(own))]
    # Match dims by name where possible, and the rest by position.
    others = iter(sorted(own, key=numbered.index) if set(own) == set(numbered) else own)
    others = (dim for dim in others if dim not in wanted)
    order = [dim if dim in own else next(others, "") for dim in wanted]
    if len(own) != len(wanted) or tuple(array.sizes[dim] for dim in order) != labels.shape:
        raise TraceMismatchError(
            f"{labels.name} has shape {tuple(array.sizes[dim] for dim in own)} in the trace, but "
            f"{labels.shape} in the model. Pass the whole trace and the model that made it. "
            "If you called pm.set_data, set the fitted data again."
        )
    array = array.transpose(*leading, *order)

    dims = list(leading)
    coords = {dim: array.get_index(dim) for dim in leading}
    for theirs, ours in zip(order, labels.dims, strict=True):
        found = array.get_index(theirs)
        given = labels.coords.get(ours) if ours else None
        index = pd.RangeIndex(len(found)) if given is None else pd.Index(given)
        # ArviZ numbers a dim that it was told nothing about, and those numbers label nothing.
        unlabelled = theirs not in array.coords or (theirs in numbered and _counts(found))
        positions = None if unlabelled else _positions(found, index, labels.name)
        if positions is not None:
            array = array.isel({theirs: positions})
        dims.append(ours or theirs)
        coords[dims[-1]] = _storable(array.get_index(theirs) if given is None else index)
    return xr.DataArray(array.values, coords, dims, labels.name)


def labelled(values: Array, labels: Labels, leading: Sequence[str]) -> xr.DataArray:
    """Label an array as PyMC would. It resamples a variable whose coords differ from its own."""
    dims = [dim or f"{labels.name}_dim_{axis}" for axis, dim in enumerate(labels.dims)]
    coords = {
        dim: pd.Index(labels.coords.get(dim) or range(size), tupleize_cols=False).to_numpy()
        for dim, size in zip([*leading, *dims], values.shape, strict=True)
    }
    return xr.DataArray(values, coords, list(coords), labels.name)


def with_storable_labels(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: _storable(index) for dim, index in group.indexes.items()})


def ambiguous_dims(group: xr.Dataset, coords: Mapping[str, Sequence[Any] | None]) -> list[str]:
    """Name the dims that count from 0, where the model has the same numbers in another order."""
    given = {dim: as_text(pd.Index(coords[dim] or ())) for dim in coords if dim in group.indexes}
    return [
        dim
        for dim, wanted in given.items()
        if _counts(found := as_text(group.get_index(dim)))
        and set(wanted) == set(found)
        and not wanted.equals(found)
    ]


def _counts(index: pd.Index) -> bool:
    return as_text(index).equals(as_text(pd.RangeIndex(len(index))))


def _positions(found: pd.Index, wanted: pd.Index, name: str) -> Any:
    """Return where the wanted labels stand among those found, or None to go by position."""
    if found.equals(wanted):
        return None
    have, want = as_text(found), as_text(wanted)
    if have.equals(want):
        return None
    if have.is_unique and want.is_unique and want.isin(have).all():
        return have.get_indexer(want)
    if _counts(have) or _counts(want) or not want.isin(have).any():
        return None
    raise TraceMismatchError(
        f"{name} has other labels in the trace than in the model: "
        f"{list(have.symmetric_difference(want)[:5])}. Pass the model that made the trace. "
        "If you called pm.set_data, set the fitted coords again."
    )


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


def unused(name: str, taken: Container[Any]) -> str:
    """Let a name of ours give way to the user's."""
    return unused(f"{name}_", taken) if name in taken else name


def without_midnight(label: str) -> str:
    return label.replace(" 00:00:00", "")


def as_text(index: pd.Index) -> pd.Index:
    """Spell labels so that they compare equal after a round trip through a file."""
    return pd.Index([str(label) for label in index])


def _storable(index: pd.Index) -> Any:
    """Keep numbers and plain dates. Files take no tuple, period or mixed label, so spell those."""
    plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufMm"
    return index.to_numpy() if plain else as_text(index).to_numpy(dtype=object)

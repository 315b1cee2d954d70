"""A trace's Sample and Target, with the labels that lead back to the user's variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._chains.sample import Sample
from pymc_ksd._target.layout import Layout
from pymc_ksd._target.target import Target
from pymc_ksd._trace.labels import SAMPLE_DIMS
from pymc_ksd._types import Array

CHOSEN = "source_draw"  # this coord marks draws that were chosen to make the KSD small


def were_chosen(posterior: xr.Dataset) -> bool:
    return CHOSEN in posterior.coords and CHOSEN not in posterior.dims


@dataclass(frozen=True)
class Naming:
    """How one free variable is known."""

    value_name: str  # the name of its unconstrained values, such as `sigma_log__`
    draws: xr.DataArray
    scales: Array
    """For each element, a template for its name on the scale that was tested: "log({})"."""

    def label(self, values: Array, leading: Mapping[str, Any], paired: bool) -> xr.DataArray:
        """Label values as the draws are. An axis that a transform resized gets a dim of its own.

        It is numbered, unless its entries are `paired` with the first of the draws'.
        """
        shape, coords = values.shape[len(leading) :], dict[Any, Any](leading)
        own = [dim for dim in self.draws.dims if dim not in SAMPLE_DIMS]
        for axis, size in enumerate(shape):
            if len(shape) == len(own) and self.draws.sizes[own[axis]] == size:
                coords[own[axis]] = self.draws[own[axis]].values
            elif len(shape) == len(own) and paired:
                coords[f"{self.value_name}_dim_{axis}"] = self.draws[own[axis]].values[:size]
            else:
                coords[f"{self.value_name}_dim_{axis}"] = np.arange(size)
        return xr.DataArray(values, coords, list(coords))


@dataclass(frozen=True)
class Scored:
    sample: Sample
    target: Target
    posterior: xr.Dataset
    namings: dict[str, Naming]
    sources: tuple[str, ...]  # the trace's variables that were read

    @property
    def chosen(self) -> bool:
        return were_chosen(self.posterior)

    @property
    def sample_coords(self) -> dict[str, Any]:
        return {dim: self.posterior.get_index(dim) for dim in SAMPLE_DIMS}

    @property
    def chains(self) -> tuple[Array, Array]:
        """Draws and scores, of shape (chain, draw, column)."""
        shape = *map(len, self.sample_coords.values()), -1
        return self.sample.draws[:].reshape(shape), self.sample.scores[:].reshape(shape)

    def by_column(self, chains: Array) -> xr.Dataset:
        """Split an array of the draws' shape into PyMC's value variables."""
        arrays, layout = {}, self.target.continuous
        for variable, run in zip(layout.variables, layout.columns, strict=True):
            naming, shape = self.namings[variable.name], chains.shape[:2] + variable.shape
            arrays[naming.value_name] = naming.label(
                chains[..., run].reshape(shape), self.sample_coords, paired=False
            )
        return xr.Dataset(arrays)

    def by_element(self, layout: Layout, values: Array, leading: Mapping[str, Any]) -> xr.Dataset:
        """Split the last axis into the layout's variables."""
        arrays = {}
        for variable, run in zip(layout.variables, layout.elements, strict=True):
            shaped = values[..., run].reshape(values.shape[:-1] + variable.reported_shape)
            arrays[variable.name] = self.namings[variable.name].label(shaped, leading, paired=True)
        return xr.Dataset(arrays)

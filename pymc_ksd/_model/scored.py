"""A trace's draws in unconstrained space, with their scores and their model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._model.density import Density
from pymc_ksd._model.transforms import Tested
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._types import Array

N_SPOTS = 16


@dataclass(frozen=True)
class Free:
    """A free variable."""

    value_name: str
    labelled: xr.DataArray
    """Its draws as users know them."""
    transform: Any
    tested: Tested


def layout_of(variables: dict[str, Free]) -> Layout:
    return Layout(tuple(free.tested.variable for free in variables.values()))


def spot_rows(n_draws: int) -> Array:
    return np.linspace(0, n_draws - 1, N_SPOTS).astype(int)


@dataclass(frozen=True)
class Scored:
    """Arrays have one row for each flattened draw."""

    posterior: xr.Dataset
    continuous: dict[str, Free]
    discrete: dict[str, Free]
    density: Density
    draws: Array
    discrete_draws: Array
    logp: Array
    scores: Array

    @property
    def layout(self) -> Layout:
        return layout_of(self.continuous)

    @property
    def columns(self) -> dict[str, slice]:
        return dict(zip(self.continuous, self.layout.columns, strict=True))

    @property
    def spot_logp(self) -> list[float]:
        """The log density at a few draws. It tells apart models that no hash of a graph can."""
        return self.logp[spot_rows(len(self.logp))].tolist()

    @property
    def chains(self) -> tuple[Array, Array]:
        """Draws and scores, of shape (chain, draw, column)."""
        return self.by_chain(self.draws), self.by_chain(self.scores)

    def by_chain(self, rows: Array) -> Array:
        sizes = self.posterior.sizes
        return rows.reshape(sizes["chain"], sizes["draw"], *rows.shape[1:])

    def log_density(self, points: Array, origins: Array) -> tuple[Array, Array]:
        """Evaluate at other points, with discrete variables as they are in the draws `origins`."""
        return self.density(points, self.discrete_draws[origins])

"""From unconstrained draws back to a posterior as users know it, with its Deterministics."""

import contextlib
import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._model.bambi import intercept_shifts
from pymc_ksd._model.coding import Coding, Values
from pymc_ksd._model.graphs import OnDraws
from pymc_ksd._model.reading import Reading
from pymc_ksd._model.structure import is_bambi, labels_of, pymc_model
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._runtime.threads import runs
from pymc_ksd._target.layout import Layout
from pymc_ksd._target.target import EVALUATION_ERRORS
from pymc_ksd._trace.labels import SAMPLE_DIMS, aligned, labelled
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError

N_TRIED = 16  # draws
ROWS_AT_ONCE = 250  # a Deterministic may pass through an array of the data's size for each


@dataclass(frozen=True)
class Posteriors:
    """Makes the user's draws and the walkers' alike, so that they can be compared."""

    model: Any
    codings: Mapping[str, Coding]
    layout: Layout
    reading: Reading

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        """The number of elements of each free variable, and of each Deterministic that we give."""
        free = {name: math.prod(rows.shape[1:]) for name, rows in self.reading.values.items()}
        return free | {name: size for name, (_, size) in self._deterministics.items()}

    def of_user(self, names: Collection[str]) -> xr.Dataset:
        shape = tuple(self.reading.posterior.sizes[dim] for dim in SAMPLE_DIMS)
        stored = {name: self._stored(name) for name in self._deterministics if name in names}
        values = self.reading.values | {name: v for name, v in stored.items() if v is not None}
        return self.of_values(values, shape, names)

    def of_values(
        self, values: Values, shape: tuple[int, ...], names: Collection[str]
    ) -> xr.Dataset:
        return self._posterior(values, shape, names, bool(self.reading.centred))

    def of_chains(self, chains: Array, names: Collection[str], tidy: bool = False) -> xr.Dataset:
        """Bambi's intercepts are as in the user's draws, or if `tidy`, as Bambi stores them."""
        values: dict[str, Array] = {}
        for name, rows in self._unconstrained(chains).items():
            values[name] = self.codings[name].backward(rows, values) if rows.size else rows
        tidy = is_bambi(self.model) and (tidy or bool(self.reading.centred))
        return self._posterior(values, chains.shape[:2], names, tidy)

    def unrounded(self, chains: Array) -> xr.Dataset:
        """Keep the unconstrained values of any variable that would be rounded onto a bound."""
        values: dict[str, Array] = {}
        kept = {}
        for name, rows in self._unconstrained(chains).items():
            coding = self.codings[name]
            values[name] = coding.backward(rows, values) if rows.size else rows
            if rows.size and not np.isfinite(coding.forward(values[name], values)).all():
                dims = [f"{coding.variable.name}_dim_{axis}" for axis in range(rows.ndim - 1)]
                shaped = rows.reshape(*chains.shape[:2], *rows.shape[1:])
                kept[coding.variable.name] = [*SAMPLE_DIMS, *dims], shaped
        return xr.Dataset(kept)

    def _unconstrained(self, chains: Array) -> dict[str, Array]:
        rows = chains.reshape(-1, chains.shape[-1])
        pairs = zip(self.layout.variables, self.layout.columns, strict=True)
        found = {v.name: rows[:, run].reshape(-1, *v.shape) for v, run in pairs}
        given = self.reading.values  # a variable without elements has no columns
        return {
            name: found[name] if name in found else given[name][np.zeros(len(rows), int)]
            for name in self.codings
        }

    def _stored(self, name: str) -> Array | None:
        """Return a Deterministic's rows from the trace, if a few of them are as the model says."""
        reading, rows = self.reading, spaced(self.reading.n_draws, N_TRIED)
        if name not in reading.posterior:
            return None
        (fresh,) = self._deterministics[name][0]({n: v[rows] for n, v in reading.values.items()})
        labels = labels_of(pymc_model(self.model), name, fresh.shape[1:])
        with contextlib.suppress(KSDError):  # it was stored for other data
            stored = aligned(reading.posterior[name], labels, SAMPLE_DIMS).values
            stored = stored.reshape(reading.n_draws, *labels.shape)
            return stored if np.allclose(stored[rows], fresh, 1e-6, 0, equal_nan=True) else None
        return None

    def _posterior(
        self, values: Values, shape: tuple[int, ...], names: Collection[str], tidy: bool
    ) -> xr.Dataset:
        model, arrays = pymc_model(self.model), dict(values)
        for name in (name for name in self._deterministics if name in names and name not in values):
            graph, _ = self._deterministics[name]
            pieces = runs(math.prod(shape), ROWS_AT_ONCE)
            arrays[name] = np.concatenate(
                [graph({key: rows[run] for key, rows in values.items()})[0] for run in pieces]
            )
        posterior = {
            name: labelled(
                rows.reshape(*shape, *rows.shape[1:]).astype(model[name].dtype, copy=False),
                labels_of(model, name, rows.shape[1:]),
                SAMPLE_DIMS,
            )
            for name, rows in arrays.items()
        }
        if tidy:
            shifts = intercept_shifts({name: posterior[name] for name in self.codings}, self.model)
            posterior |= {name: posterior[name] + shift for name, shift in shifts.items()}
        order = (*self.codings, *self._deterministics)
        return xr.Dataset({name: posterior[name] for name in order if name in names})

    @functools.cached_property
    def _deterministics(self) -> dict[str, tuple[OnDraws, int]]:
        model, found = pymc_model(self.model), {}
        first = {name: rows[:2] for name, rows in self.reading.values.items()}
        for variable in model.deterministics:
            # Bambi keeps a parameter for each observation only if it is asked to.
            by_row = "__obs__" in model.named_vars_to_dims.get(variable.name, ())
            graph = OnDraws(model, [variable])
            if not graph.is_random and not (by_row and variable.name not in self.reading.posterior):
                with contextlib.suppress(*EVALUATION_ERRORS):  # as when its shape varies
                    found[variable.name] = graph, graph(first)[0][0].size
        return found

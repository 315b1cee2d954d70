"""Read each free variable's draws from a trace, in the model's order."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_ksd._arguments import check_size
from pymc_ksd._model.bambi import intercept_shifts, is_tidied
from pymc_ksd._model.coding import Values, own_codings
from pymc_ksd._model.graphs import OnDraws
from pymc_ksd._model.mismatch import StoredLogp, changed_data
from pymc_ksd._model.recovery import likeliest, solved_from
from pymc_ksd._model.structure import free_labels, is_bambi, is_continuous, labels_of, pymc_model
from pymc_ksd._model.unconstrain import refuse
from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import (
    SAMPLE_DIMS,
    Labels,
    aligned,
    ambiguous_dims,
    at_same_draws,
    by_chain_and_draw,
)
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError, TraceMismatchError


@dataclass(frozen=True)
class Reading:
    """What a trace says. Arrays have one row for each flattened draw."""

    posterior: xr.Dataset
    labelled: dict[str, xr.DataArray]
    values: dict[str, Array]
    unconstrained: dict[str, Array]  # what the sampler kept, under names such as `sigma_log__`
    centred: tuple[str, ...]  # Bambi's intercepts, which it samples at the predictors' means
    sources: tuple[str, ...]  # the trace's variables that were read
    stored: StoredLogp | None = None
    changed: TraceMismatchError | None = None

    @property
    def n_draws(self) -> int:
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"]

    def head(self, count: int) -> Reading:
        """Keep the first draws of the first chain."""
        first = {
            "chain": slice(1),
            "draw": slice(count := min(count, self.posterior.sizes["draw"])),
        }
        return replace(
            self,
            posterior=self.posterior.isel(first),
            labelled={name: array.isel(first) for name, array in self.labelled.items()},
            values={name: rows[:count] for name, rows in self.values.items()},
            unconstrained={name: rows[:count] for name, rows in self.unconstrained.items()},
            stored=self.stored and replace(self.stored, values=self.stored.values[:count]),
        )


def read(trace: Trace, model: Any, check_model: bool) -> Reading:
    backend, posterior = pymc_model(model), by_chain_and_draw(get_group(trace, "posterior"))
    tidied = is_tidied(posterior)
    if tidied and not is_bambi(model):
        raise KSDError(
            "This trace comes from Bambi, which stores an intercept other than the one that it "
            "sampled. Pass the Bambi model itself as model=, not its PyMC model."
        )
    stored = StoredLogp.find(trace, posterior, backend) if check_model else None
    changed = changed_data(trace, backend) if check_model else None
    # Predictions can overwrite the stored data, so log densities that match have the last word.
    if changed and stored is None:
        raise changed
    with blaming(changed):
        ways = [posterior]
        # Labels 0, 1, 2 may be the model's 2, 0, 1 in sorted order, or may only count.
        if numbered := ambiguous_dims(posterior, backend.coords):
            ways.append(posterior.drop_vars(numbered))
        readings = [_free_variables(trace, way, backend) for way in ways]
        if is_bambi(model) and tidied is not False:
            readings = [_as_sampled(r, model) for r in readings] + readings * (tidied is None)
    chosen = likeliest(backend, [r.values for r in readings]) if len(readings) > 1 else 0
    return replace(readings[chosen], stored=stored, changed=changed)


def _as_sampled(reading: Reading, model: Any) -> Reading:
    shifts = intercept_shifts(reading.labelled, model)
    sampled = {name: reading.values[name] - _rows(shift) for name, shift in shifts.items()}
    return replace(reading, values=reading.values | sampled, centred=tuple(shifts))


@contextlib.contextmanager
def blaming(changed: TraceMismatchError | None) -> Iterator[None]:
    """Report changed data as the cause of any fault in the draws."""
    try:
        yield
    except KSDError:
        if changed:
            raise changed from None
        raise


def _free_variables(trace: Trace, posterior: xr.Dataset, model: pm.Model) -> Reading:
    labels = free_labels(model)
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    check_size(n_draws, sum(math.prod(label.shape) for label in labels.values()))

    value_names = {rv.name: model.rvs_to_values[rv].name for rv in model.free_RVs}
    kept = at_same_draws(get_group(trace, "unconstrained_posterior"), posterior)
    unconstrained = {
        value_name: _rows(group[value_name].transpose(*SAMPLE_DIMS, ...))
        for group in (kept, posterior)
        for name, value_name in value_names.items()
        if value_name != name and value_name in group
    }
    missing = [n for n in labels if n not in posterior and value_names[n] not in unconstrained]
    if len(missing) == len(labels):
        raise TraceMismatchError(
            f"The trace holds {list(posterior.data_vars)}, and none of the model's free variables "
            f"{missing}. Pass the model that made the trace."
        )

    labelled: dict[str, xr.DataArray] = {}
    values: dict[str, Array] = {}
    sources = [*labels, *value_names.values()]
    for name, coding in sorted(own_codings(model).items(), key=lambda item: item[0] in missing):
        if name in posterior:
            array = posterior[name]
        elif name in missing:
            source, rows = _from_deterministic(labels[name], posterior, model, values, missing)
            array = _unflattened(rows, labels[name], posterior)
            sources.append(source)
        else:
            rows = coding.backward(unconstrained[value_names[name]], values)
            array = _unflattened(rows, labels[name], posterior)
        labelled[name] = aligned(array, labels[name], SAMPLE_DIMS)
        values[name] = _rows(labelled[name])
        if not is_continuous(coding.rv):
            refuse(
                values[name] != np.round(values[name]),
                posterior,
                f"{name} is discrete, but not a whole number",
                "Check that this is the model that was sampled.",
            )
    return Reading(posterior, labelled, values, unconstrained, (), tuple(sorted(set(sources))))


def _from_deterministic(
    wanted: Labels, posterior: xr.Dataset, model: pm.Model, known: Values, missing: list[str]
) -> tuple[str, Array]:
    """Bambi, for one, stores a group effect and drops the offset that it was made from."""
    for variable in (v for v in model.deterministics if v.name in posterior):
        graph = OnDraws(model, [variable])
        array = posterior[variable.name].transpose(*SAMPLE_DIMS, ...)
        lacking = [rv.name for rv in graph.parents if rv.name not in known]
        if lacking == [wanted.name] and sorted(array.shape[2:]) == sorted(wanted.shape):
            labels = labels_of(model, variable.name, wanted.shape)
            stored = _rows(aligned(array, labels, SAMPLE_DIMS))
            if (rows := solved_from(stored, graph, wanted.name, known)) is not None:
                return variable.name, rows
    raise KSDError(
        f"The trace lacks {', '.join(name for name in missing if name not in known)}, and the "
        "score needs every free variable. Sample again without var_names, or with all free "
        "variables in it, and check that this is the model that made the trace."
    )


def _rows(array: xr.DataArray) -> Array:
    return np.asarray(array, dtype=float).reshape(math.prod(array.shape[:2]), *array.shape[2:])


def _unflattened(rows: Array, labels: Labels, posterior: xr.Dataset) -> xr.DataArray:
    coords = {dim: posterior.get_index(dim) for dim in SAMPLE_DIMS}
    dims = [*SAMPLE_DIMS, *(f"{labels.name}_dim_{axis}" for axis in range(rows.ndim - 1))]
    return xr.DataArray(rows.reshape(*map(len, coords.values()), *rows.shape[1:]), coords, dims)

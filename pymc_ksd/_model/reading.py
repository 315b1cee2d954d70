"""Read each free variable's draws from a trace, in the model's order."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_ksd._arguments import check_size
from pymc_ksd._model.bambi import as_sampled
from pymc_ksd._model.mismatch import StoredLogp, changed_data
from pymc_ksd._model.structure import free_labels, is_continuous, pymc_model
from pymc_ksd._model.unconstrain import constrain, refuse
from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import SAMPLE_DIMS, Labels, aligned, at_same_draws, by_chain_and_draw
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError, TraceMismatchError


@dataclass(frozen=True)
class Reading:
    """What a trace says. Arrays have one row for each flattened draw."""

    posterior: xr.Dataset
    labelled: dict[str, xr.DataArray]
    values: dict[str, Array]
    unconstrained: dict[str, Array]  # what the sampler kept, under names such as `sigma_log__`
    stored: StoredLogp | None
    changed: TraceMismatchError | None


def read(trace: Trace, model: Any, check_model: bool) -> Reading:
    backend = pymc_model(model)
    posterior = as_sampled(by_chain_and_draw(get_group(trace, "posterior")), model)
    stored = StoredLogp.find(trace, posterior, backend) if check_model else None
    changed = changed_data(trace, backend) if check_model else None
    # Predictions can overwrite the stored data, so log densities that match have the last word.
    if changed and stored is None:
        raise changed
    with blaming(changed):
        return Reading(posterior, *_free_variables(trace, posterior, backend), stored, changed)


@contextlib.contextmanager
def blaming(changed: TraceMismatchError | None) -> Iterator[None]:
    """Report changed data as the cause of any fault in the draws."""
    try:
        yield
    except KSDError:
        if changed:
            raise changed from None
        raise


def _free_variables(
    trace: Trace, posterior: xr.Dataset, model: pm.Model
) -> tuple[dict[str, xr.DataArray], dict[str, Array], dict[str, Array]]:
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
    if missing:
        raise KSDError(
            f"The trace lacks {', '.join(missing)}, and the score needs every free variable. "
            "Sample again without var_names, or with all free variables in it, and check that "
            "this is the model that made the trace."
        )

    labelled: dict[str, xr.DataArray] = {}
    values: dict[str, Array] = {}
    for rv in model.free_RVs:
        if rv.name in posterior:
            array = posterior[rv.name]
        else:
            stored = unconstrained[value_names[rv.name]]
            rows = constrain(model, rv, model.rvs_to_transforms[rv], stored, values)
            array = _unflattened(rows, labels[rv.name], posterior)
        labelled[rv.name] = aligned(array, labels[rv.name], SAMPLE_DIMS)
        values[rv.name] = _rows(labelled[rv.name])
        if not is_continuous(rv):
            refuse(
                values[rv.name] != np.round(values[rv.name]),
                posterior,
                f"{rv.name} is discrete, but not a whole number",
                "Check that this is the model that was sampled.",
            )
    return labelled, values, unconstrained


def _rows(array: xr.DataArray) -> Array:
    return np.asarray(array, dtype=float).reshape(math.prod(array.shape[:2]), *array.shape[2:])


def _unflattened(rows: Array, labels: Labels, posterior: xr.Dataset) -> xr.DataArray:
    coords = {dim: posterior.get_index(dim) for dim in SAMPLE_DIMS}
    dims = [*SAMPLE_DIMS, *(f"{labels.name}_dim_{axis}" for axis in range(rows.ndim - 1))]
    return xr.DataArray(rows.reshape(*map(len, coords.values()), *rows.shape[1:]), coords, dims)

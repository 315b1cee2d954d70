"""Map a trace's values to the unconstrained space, and refuse those that cannot go there."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_ksd._model.graphs import at_each_draw
from pymc_ksd._model.transforms import name_of
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError

CONSTRAINT_TOLERANCE = 1e-4  # passes float32, and text files with six digits


def value_variable(rv: Any, transform: Any) -> Any:
    """Return a variable of the unconstrained type, under the name that PyMC would give it."""
    value = (rv if transform is None else transform.forward(rv, *rv.owner.inputs)).type()
    value.name = rv.name if transform is None else f"{rv.name}_{name_of(transform)}__"
    return value


def constrain(
    model: pm.Model, rv: Any, transform: Any, unconstrained: Array, values: Mapping[str, Array]
) -> Array:
    like = value_variable(rv, transform)
    return at_each_draw(model, transform.backward, rv, like, unconstrained, values)


def unconstrain(
    model: pm.Model,
    rv: Any,
    transform: Any,
    values: Mapping[str, Array],
    stored: Array | None,
    posterior: xr.Dataset,
) -> Array:
    """Transform one variable's draws. `stored` holds the sampler's own values, if it kept them."""
    given = values[rv.name]
    refuse(
        ~np.isfinite(given),
        posterior,
        f"{rv.name} is NaN or infinite",
        "Mend what produced them: dropping those draws would bias the result.",
    )
    if transform is None:
        return given
    result = at_each_draw(model, transform.forward, rv, rv, given, values)
    if stored is not None and stored.shape == result.shape:
        # They have not been rounded, but they are out of date if the draws were edited.
        restored = constrain(model, rv, transform, stored, values)
        current = ~_by_draw(~np.isclose(restored, given, rtol=1e-6, atol=1e-37))
        current &= ~_by_draw(~np.isfinite(stored))
        result = np.where(current.reshape(-1, *[1] * (result.ndim - 1)), stored, result)

    simplex_edge = name_of(transform) == "simplex" and given.min() == 0
    refuse(
        np.isnan(result) & (not simplex_edge),
        posterior,
        f"{rv.name} lies outside its support",
        "Check that this is the model that was sampled, and that the draws were not edited.",
    )
    refuse(
        ~np.isfinite(result),
        posterior,
        f"{rv.name} was rounded onto a bound",
        "The sampler is not at fault, but the score needs the unrounded values. Store them with "
        'pm.sample(nuts_sampler="pymc", idata_kwargs={"include_transformed": True}).',
    )
    if result.shape != given.shape:
        error = np.abs(constrain(model, rv, transform, result, values) - given)
        size = np.abs(given).reshape(len(given), -1).max(axis=1)
        refuse(
            error.reshape(len(given), -1) > CONSTRAINT_TOLERANCE * size[:, None],
            posterior,
            f"{rv.name} breaks its {name_of(transform)} constraint",
            "Check that this is the model that was sampled, and that the draws were not edited.",
        )
    return result


def refuse(bad: Array, posterior: xr.Dataset, fault: str, remedy: str) -> None:
    """Raise if `bad`, with one row for each flattened draw, marks anything."""
    (rows,) = np.nonzero(_by_draw(bad))
    if len(rows):
        chain, draw = divmod(rows[0], posterior.sizes["draw"])
        raise KSDError(
            f"{fault} in {len(rows):,} of {len(bad):,} draws, first at chain "
            f"{posterior.get_index('chain')[chain]}, draw {posterior.get_index('draw')[draw]}. "
            f"{remedy}"
        )


def _by_draw(marks: Array) -> Array:
    return np.any(marks.reshape(len(marks), -1), axis=1)

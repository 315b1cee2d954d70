"""Map a trace's values to the unconstrained space, and refuse those that cannot go there."""

import numpy as np
import xarray as xr

from pymc_ksd._model.coding import Coding, Values, by_draw, name_of
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError

EDITED = "Check that this is the model that was sampled, and that the draws were not edited."


def unconstrain(
    coding: Coding, values: Values, stored: Array | None, posterior: xr.Dataset
) -> Array:
    """Transform one variable's draws. `stored` holds the sampler's own values, if it kept them."""
    name, given = coding.rv.name, values[coding.rv.name]
    refuse(
        ~np.isfinite(given),
        posterior,
        f"{name} is NaN or infinite",
        "Mend what produced them: dropping those draws would bias the result.",
    )
    if coding.transform is None:
        return given
    result = coding.forward(given, values)
    if stored is not None and stored.shape == result.shape:
        # They have not been rounded, but they are out of date if the draws were edited.
        current = ~by_draw(~np.isclose(coding.backward(stored, values), given, 1e-6, 1e-37))
        current &= ~by_draw(~np.isfinite(stored))
        result = np.where(current.reshape(-1, *[1] * (result.ndim - 1)), stored, result)

    lost = by_draw(np.isnan(result))
    if lost.any():  # a draw on an edge gives NaN too, but a step inwards mends that
        middle = coding.backward(np.zeros_like(result), values)
        lost &= by_draw(np.isnan(coding.forward(given + 1e-7 * (middle - given), values)))
    refuse(lost, posterior, f"{name} lies outside its support", EDITED)
    refuse(
        ~np.isfinite(result),
        posterior,
        f"{name} was rounded onto a bound",
        "The sampler is not at fault, but the score needs the unrounded values. Store them with "
        'pm.sample(nuts_sampler="pymc", idata_kwargs={"include_transformed": True}).',
    )
    if result.shape != given.shape:
        fault = f"{name} breaks its {name_of(coding.transform)} constraint"
        refuse(coding.loses(given, result, values), posterior, fault, EDITED)
    return result


def refuse(bad: Array, posterior: xr.Dataset, fault: str, remedy: str) -> None:
    """Raise if `bad`, with one row for each flattened draw, marks anything."""
    (rows,) = np.nonzero(by_draw(bad))
    if len(rows):
        chain, draw = divmod(rows[0], posterior.sizes["draw"])
        raise KSDError(
            f"{fault} in {len(rows):,} of {len(bad):,} draws, first at chain "
            f"{posterior.get_index('chain')[chain]}, draw {posterior.get_index('draw')[draw]}. "
            f"{remedy}"
        )

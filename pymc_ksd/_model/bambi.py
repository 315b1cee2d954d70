"""Bambi samples the intercept at the predictors' means, and stores the one at zero."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from pymc_ksd._model.internals import bambi_terms, bambi_tidy
from pymc_ksd._trace.containers import from_groups, get_group
from pymc_ksd.errors import KSDError


def is_tidied(posterior: xr.Dataset) -> bool | None:
    """Whether Bambi has changed the draws; None if the trace does not say."""
    if posterior.attrs.get("modeling_interface") == "bambi":
        return True
    return False if "inference_library" in posterior.attrs else None


def intercept_shifts(draws: Mapping[str, xr.DataArray], model: Any) -> dict[str, xr.DataArray]:
    """Ask Bambi what it would add to each intercept. That depends on the slopes alone."""
    # An alias that was set after the model was built has not reached its variables.
    late = {t.name: t.alias for t in bambi_terms(model) if t.alias and t.name in draws}
    before = xr.Dataset(draws).rename(late)
    try:
        after = get_group(bambi_tidy(model, from_groups({"posterior": before})), "posterior")
    except KeyError as error:
        raise KSDError(
            f"The Bambi model has no variable {error}. If you changed an alias after the fit, "
            "set it back."
        ) from error
    shifts = (after - before).rename({alias: name for name, alias in late.items()})
    return {
        str(name): shift.transpose(*draws[str(name)].dims)
        for name, shift in shifts.items()
        if shift.fillna(0).any()
    }

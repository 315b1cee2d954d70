"""Undo the tidying that Bambi does to a trace, to get back the values that were sampled."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._model.structure import free_inputs, is_bambi, pymc_model
from pymc_ksd._trace.labels import SAMPLE_DIMS
from pymc_ksd.errors import KSDError


def as_sampled(posterior: xr.Dataset, model: Any) -> xr.Dataset:
    tidied = posterior.attrs.get("modeling_interface") == "bambi"
    if not is_bambi(model):
        if tidied:
            raise KSDError(
                "This trace comes from Bambi, which stores an intercept other than the one that it "
                "sampled. Pass the Bambi model itself as model=, not its PyMC model."
            )
        return posterior
    # Draws from Bambi's variational fit come straight from PyMC.
    if not tidied and "inference_library" in posterior.attrs:
        return posterior
    return posterior.assign(_offsets(posterior, model) | _centred_intercepts(posterior, model))


def _offsets(posterior: xr.Dataset, model: Any) -> dict[str, xr.DataArray]:
    """A group effect is its offset times its sd, and Bambi drops the offset."""
    backend, offsets = pymc_model(model), {}
    for effect in (variable.name for variable in backend.deterministics):
        offset, inputs = f"{effect}_offset", free_inputs(backend, effect)
        if offset in inputs and offset not in posterior and len(inputs) == 2:
            (sd,) = set(inputs) - {offset}
            if effect in posterior and sd in posterior:
                offsets[offset] = posterior[effect] / posterior[sd]
    return offsets


def _centred_intercepts(posterior: xr.Dataset, model: Any) -> dict[str, xr.DataArray]:
    """Bambi samples the intercept at the predictors' means, and stores the one at zero."""
    intercepts = {}
    for built in model.backend.distributional_components.values():
        component = built.component
        if not (component.intercept_term and component.common_terms and model.center_predictors):
            continue
        terms = [component.intercept_term, *component.common_terms.values()]
        name, *slopes = (term.alias or term.name for term in terms)
        if not {name, *slopes} <= set(posterior):
            continue
        intercept = posterior[name]
        for slope, term in zip(slopes, terms[1:], strict=True):
            means = np.asarray(term.data).mean(axis=0)
            dims = [
                dim for dim in posterior[slope].dims if dim not in (*SAMPLE_DIMS, *intercept.dims)
            ]
            coords = {dim: list(pymc_model(model).coords[dim]) for dim in dims}
            at_means = xr.DataArray(means if dims else means.item(), coords, dims)
            intercept = intercept + (posterior[slope] * at_means).sum(dims, skipna=False)
        intercepts[name] = intercept
    return intercepts

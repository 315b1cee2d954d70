"""From a trace and a model to unconstrained draws and their scores."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_ksd._model.bambi import as_sampled
from pymc_ksd._model.density import Density
from pymc_ksd._model.mismatch import StoredLogp, changed_data
from pymc_ksd._model.reading import Draws, read_draws
from pymc_ksd._model.structure import is_continuous, pymc_model
from pymc_ksd._model.transforms import Tested, describe, valid_transform
from pymc_ksd._model.unconstrain import constrain, refuse, unconstrain, value_variable
from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import by_chain_and_draw
from pymc_ksd.arrays._input import MAX_MAGNITUDE
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._types import Array, Track
from pymc_ksd.errors import KSDError

DRAWS_AT_ONCE = 100


@dataclass(frozen=True)
class Column:
    """A continuous free variable."""

    value_name: str
    labelled: xr.DataArray
    """Its draws as users know them."""
    tested: Tested


@dataclass(frozen=True)
class Scored:
    """A trace's flattened draws in unconstrained space, with their scores."""

    posterior: xr.Dataset
    variables: dict[str, Column]
    density: Density
    logp: Array
    scores: Array

    @property
    def layout(self) -> Layout:
        return Layout(tuple(column.tested.variable for column in self.variables.values()))

    @property
    def columns(self) -> dict[str, slice]:
        return dict(zip(self.variables, self.layout.columns, strict=True))

    def by_chain(self, rows: Array) -> Array:
        return rows.reshape(self.posterior.sizes["chain"], self.posterior.sizes["draw"], -1)


def score_trace(
    trace: Trace, model: Any, check_model: bool, compile_kwargs: Mapping[str, Any], track: Track
) -> Scored:
    backend = pymc_model(model)
    posterior = as_sampled(by_chain_and_draw(get_group(trace, "posterior")), model)
    stored = StoredLogp.find(trace, posterior, backend) if check_model else None
    changed = changed_data(trace, backend) if check_model else None
    # Predictions can overwrite the stored data, so log densities that match have the last word.
    if changed and stored is None:
        raise changed
    try:
        return _score(read_draws(trace, posterior, backend), backend, stored, compile_kwargs, track)
    except KSDError:
        if changed:
            raise changed from None
        raise


def _score(
    draws: Draws,
    model: pm.Model,
    stored: StoredLogp | None,
    compile_kwargs: Mapping[str, Any],
    track: Track,
) -> Scored:
    def evaluate(transforms: Mapping[str, Any]) -> tuple[dict[str, Array], Density, Array, Array]:
        values = {
            rv.name: unconstrain(
                model,
                rv,
                transforms[rv.name],
                draws.values,
                draws.unconstrained.get(value_variable(rv, transforms[rv.name]).name),
                draws.posterior,
            )
            for rv in model.free_RVs
        }
        density = Density(model, transforms, values, compile_kwargs)
        return values, density, *_at_draws(density, draws.posterior, track)

    own = {rv.name: model.rvs_to_transforms[rv] for rv in model.free_RVs}
    continuous = [rv for rv in model.free_RVs if is_continuous(rv)]
    valid = own | {
        rv.name: valid_transform(rv, own[rv.name], draws.values[rv.name]) for rv in continuous
    }
    values, density, logp, scores = evaluate(valid)

    first = {name: array[:1] for name, array in draws.values.items()}

    def backward(rv: Any, transform: Any, constant: float) -> Array:
        point = np.full_like(values[rv.name][:1], constant)
        return constrain(model, rv, transform, point, first)[0]

    variables = {
        rv.name: Column(
            value_variable(rv, valid[rv.name]).name,
            draws.labelled[rv.name],
            describe(
                rv, valid[rv.name], values[rv.name].shape[1:], functools.partial(backward, rv)
            ),
        )
        for rv in continuous
        if values[rv.name].size
    }
    scored = Scored(draws.posterior, variables, density, logp, scores)
    if stored is not None:
        # The sampler recorded its log density under the model's own transforms.
        sampled = (density, logp, scores) if valid == own else evaluate(own)[1:]
        stored.require_match(*sampled, scored.layout.columns)
    return scored


def _at_draws(density: Density, posterior: xr.Dataset, track: Track) -> tuple[Array, Array]:
    rows = np.arange(len(density.draws))
    logp, scores = np.empty(len(rows)), np.empty(density.draws.shape)
    for start in track(range(0, len(rows), DRAWS_AT_ONCE), "Scoring draws"):
        batch = slice(start, start + DRAWS_AT_ONCE)
        logp[batch], scores[batch] = density(density.draws[batch], rows[batch])

    impossible = ~np.isfinite(logp)
    if impossible.any():
        row = int(impossible.argmax())
        terms = density.terms(density.draws[row], row)
        names = ", ".join(name for name, term in terms.items() if not np.isfinite(term))
        cause = f" PyTensor said: {str(density.last_error).splitlines()[:1]}"
        refuse(
            impossible,
            posterior,
            f"The log density{names and f' of {names}'} is {logp[row]}",
            "Check that this is the model and the data that were sampled, and that the draws keep "
            "to its support. If a prior is so sharp at a bound that PyMC's log density underflows, "
            "the sampler is not at fault: use a milder prior."
            + (cause if density.last_error else ""),
        )
    refuse(
        ~(np.abs(scores) < MAX_MAGNITUDE) | ~(np.abs(density.draws) < MAX_MAGNITUDE),
        posterior,
        "The score is NaN or overflows",
        "If the fit diverged, fit again. Otherwise look in the model for a gradient that is "
        "undefined, such as that of sqrt(0) or of the unused branch of a switch.",
    )
    return logp, scores

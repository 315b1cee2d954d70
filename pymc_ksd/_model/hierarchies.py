"""Read from the model's graph which variables are centred on which scales."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import ancestors

from pymc_ksd._model.coding import Coding
from pymc_ksd._model.graphs import batched, typed_like
from pymc_ksd._model.internals import replace_rvs_by_values
from pymc_ksd._target.layout import Layout
from pymc_ksd._target.target import Hierarchy
from pymc_ksd._types import Array

# Their last two parameters are a location and a scale. A wrong entry would only waste moves.
LOCATION_SCALE = {"normal", "studentt", "laplace", "cauchy", "logistic", "multivariate_normal"}


def hierarchies(
    model: pm.Model, codings: Mapping[str, Coding], layout: Layout
) -> Iterator[Hierarchy]:
    runs = {v.name: run for v, run in zip(layout.variables, layout.columns, strict=True)}
    for rv in model.free_RVs:
        plain = (
            rv.name in runs and codings[rv.name].transform is None and not hasattr(rv.type, "dims")
        )
        if plain and getattr(rv.owner.op, "name", None) in LOCATION_SCALE:
            above = set(ancestors([rv.owner.inputs[-1]], blockers=model.basic_RVs))
            parents = [run for name, run in runs.items() if model[name] in above]
            if parents and rv.dtype.startswith("float"):
                frame = _Frame(model, codings, layout, rv)
                yield Hierarchy(runs[rv.name], np.r_[*parents], frame)


class _Frame:
    """Evaluates a variable's location and scale at rows of unconstrained values."""

    def __init__(
        self, model: pm.Model, codings: Mapping[str, Coding], layout: Layout, rv: Any
    ) -> None:
        self._model, self._codings, self._layout, self._rv = model, codings, layout, rv
        self._shape = next(v.shape for v in layout.variables if v.name == rv.name)

    def __call__(self, points: Array, discrete: Array) -> tuple[Array, Array]:
        rows, layout = np.hstack([points, discrete]), self._layout
        pairs = zip(layout.variables, layout.columns, strict=True)
        mean, scale = self._function(
            len(rows), *(rows[:, run].reshape(-1, *v.shape) for v, run in pairs)
        )
        size = self._shape[-1] if self._rv.owner.op.ndim_supp else 1
        mean, scale = mean.reshape(len(rows), -1, size), scale.reshape(len(rows), -1, size, size)
        # What cannot be factored or inverted is NaN, so that the move is refused.
        sound = np.linalg.eigvalsh(np.nan_to_num(scale))
        sound = (sound[..., 0] > 1e-13 * sound[..., -1] + 1e-150)[..., None, None]
        scale = np.where(sound, scale, np.eye(size))
        root = np.linalg.cholesky(scale) if self._rv.owner.op.ndim_supp else scale
        return np.where(sound.all(axis=1), mean, np.nan), root

    @functools.cached_property
    def _function(self) -> Any:
        model, rv = self._model, self._rv
        inputs = {v.name: pt.tensor(dtype="float64", shape=v.shape) for v in self._layout.variables}
        values = {
            model[name]: typed_like(self._codings[name].variable, tensor)
            for name, tensor in inputs.items()
        }
        transforms = {each: self._codings[each.name].transform for each in values}
        values |= {observed: model.rvs_to_values[observed] for observed in model.observed_RVs}
        mean, scale = replace_rvs_by_values(
            rv.owner.inputs[-2:], rvs_to_values=values, rvs_to_transforms=transforms
        )
        if not rv.owner.op.ndim_supp:
            scale = pt.broadcast_to(scale, self._shape)
        elif not all(scale.type.broadcastable[:-2]):
            scale = pt.broadcast_to(scale, (*self._shape, self._shape[-1]))
        return batched(list(inputs.values()), [pt.broadcast_to(mean, self._shape), scale])

"""A free variable under a transform: the maps between its draws and unconstrained values."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from pymc_ksd._model.graphs import OnDraws, lowered, rewritten
from pymc_ksd._types import Array

Values = Mapping[str, Array]
"""Rows of each free variable's draws. A transform's bounds can depend on them."""

CONSTRAINT_TOLERANCE = 1e-4  # passes float32, and text files with six digits


class Coding:
    """Evaluates the transform, so that nothing need be assumed of it. None is the identity."""

    def __init__(self, model: pm.Model, rv: Any, transform: Any) -> None:
        self.model, self.rv, self.transform = model, rv, transform

    @functools.cached_property
    def variable(self) -> Any:
        """A variable of the unconstrained type, under the name that PyMC would give it."""
        rv, transform = self.rv, self.transform
        value = (rv if transform is None else transform.forward(rv, *rv.owner.inputs)).type()
        value.name = rv.name if transform is None else f"{rv.name}_{name_of(transform)}__"
        return value

    def forward(self, rows: Array, values: Values) -> Array:
        if self.transform is None:
            return rows
        (result,) = self._forward(values, rows)
        if np.isinf(result).any():  # as log(1 − exp(−x)) is for a tiny x, until it is rewritten
            result = np.where(np.isinf(result), self._stable_forward(values, rows)[0], result)
        return result

    def backward(self, rows: Array, values: Values) -> Array:
        return rows if self.transform is None else self._backward(values, rows)[0]

    def reaches(self, rows: Array, values: Values) -> Array:
        """Mark the rows that lie in the transform's range, or on its edge."""
        coded = self.forward(rows, values)
        lost = coded.shape != rows.shape and self.loses(rows, coded, values)
        return ~(by_draw(np.isnan(coded)) | lost)

    def loses(self, rows: Array, coded: Array, values: Values) -> Array:
        """Mark the rows that `coded` does not lead back to, since they are off a constraint."""
        error = np.abs(self.backward(coded, values) - rows).reshape(len(rows), -1)
        size = np.abs(rows).reshape(len(rows), -1).max(axis=1, keepdims=True)
        return by_draw(error > CONSTRAINT_TOLERANCE * size)

    @functools.cached_property
    def _forward(self) -> OnDraws:
        x = self.rv.type()
        return OnDraws(self.model, [self.transform.forward(x, *self.rv.owner.inputs)], x)

    @functools.cached_property
    def _stable_forward(self) -> OnDraws:
        x = self.rv.type()
        graph = self.transform.forward(x, *self.rv.owner.inputs)
        if OnDraws(self.model, [graph], x).parents:  # rewriting would copy them
            return self._forward
        stable = rewritten(lowered(graph), "canonicalize", "stabilize")
        return OnDraws(self.model, [stable], x)

    @functools.cached_property
    def _backward(self) -> OnDraws:
        u = self.variable.type()
        graph = self.transform.backward(u, *self.rv.owner.inputs)
        graph = graph.transpose(*self.rv.dims) if hasattr(graph.type, "dims") else graph
        return OnDraws(self.model, [graph], u)


def own_codings(model: pm.Model) -> dict[str, Coding]:
    return {rv.name: Coding(model, rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs}


def name_of(transform: Any) -> str | None:
    return None if transform is None else getattr(transform, "name", type(transform).__name__)


def by_draw(marks: Array) -> Array:
    return np.any(marks.reshape(len(marks), -1), axis=1)

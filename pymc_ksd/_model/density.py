"""The log density and score, in unconstrained space and with the Jacobian."""

import functools
import threading
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import ancestors, clone_replace, graph_replace
from pytensor.graph.basic import equal_computations

from pymc_ksd._model.coding import Coding
from pymc_ksd._model.evaluators import Batched, Compiled, Graph
from pymc_ksd._model.graphs import UNCOMPILED, as_plain, typed_like
from pymc_ksd._model.internals import rewrite_pregrad
from pymc_ksd._model.structure import fingerprint, is_continuous
from pymc_ksd._model.terms import log_density_terms, with_checked_indices, with_stable_logits
from pymc_ksd._target.target import EVALUATION_ERRORS
from pymc_ksd._types import Array

Named = Mapping[str, Any]
N_TRIAL_ROWS = 5

_thread = threading.local()  # a compiled model is not safe to share between threads


class Density:
    """A model's log density over a flat vector of continuous values and one of discrete values."""

    def __init__(
        self, model: pm.Model, variables: Named, terms: Named, values: Named, compile_kwargs: Named
    ) -> None:
        """`values` holds each variable's rows, on some of which the graph is tried."""
        continuous = [rv.name for rv in model.free_RVs if is_continuous(rv)]
        discrete = [name for name in variables if name not in continuous]
        dtypes = ["float64", *(variables[name].dtype for name in continuous)]
        self.epsilon = max(float(np.finfo(dtype).eps) for dtype in dtypes)

        # Built as samplers build it, so that most of what they compiled is found in the cache.
        self._inputs, self._pieces, trial = [], {}, []
        some = np.linspace(0, len(next(iter(values.values()))) - 1, N_TRIAL_ROWS, dtype=int)
        for dtype, names in (("float64", continuous), ("int64", discrete)):
            sizes = [values[name][0].size for name in names]
            self._inputs.append(flat := pt.vector(dtype=dtype, shape=(sum(sizes),)))
            trial.append(rows := np.empty((len(some), sum(sizes)), dtype))
            for name, size, end in zip(names, sizes, np.cumsum(sizes).tolist(), strict=True):
                piece = flat[end - size : end].reshape(values[name].shape[1:])
                self._pieces[variables[name]] = typed_like(variables[name], piece)
                rows[:, end - size : end] = values[name][some].reshape(len(some), size)
        self._terms, self._continuous = terms, [variables[name] for name in continuous]

        total = clone_replace(pt.sum(list(terms.values())))  # rewriting works in place
        logp = with_stable_logits(rewrite_pregrad(total))
        logp = with_checked_indices(logp, [variables[name] for name in discrete])
        try:
            score, self.no_gradient = self._gradient(logp), ""
        except NotImplementedError, NullTypeGradError:
            score, self.no_gradient = pt.zeros_like(self._inputs[0]), self._lacking_gradient()
        self._graph = Graph(self._inputs, self._on_flat_inputs([logp, score]), model.check_bounds)
        self._compile_kwargs = compile_kwargs
        self.batched = None if compile_kwargs else Batched.of(self._graph, (trial[0], trial[1]))

    @functools.cached_property
    def compiled(self) -> Compiled:
        return Compiled(self._graph, self._compile_kwargs)

    def terms(self, point: Array, discrete: Array) -> dict[str, float]:
        """Return each variable's and Potential's share of the log density, for error messages."""
        shares = {}
        with np.errstate(all="ignore"):
            for name, function in self._term_functions.items():
                try:
                    shares[name] = float(function(point, discrete))
                except EVALUATION_ERRORS:
                    shares[name] = np.nan
        return shares

    @functools.cached_property
    def _term_functions(self) -> dict[str, Any]:
        mode = UNCOMPILED.including("stabilize")
        terms = self._on_flat_inputs(list(self._terms.values()))
        return {
            name: pytensor.function(self._inputs, term, mode=mode, on_unused_input="ignore")
            for name, term in zip(self._terms, terms, strict=True)
        }

    def _on_flat_inputs(self, graphs: list[Any]) -> list[Any]:
        return graph_replace(graphs, self._pieces, strict=False)

    def _gradient(self, total: Any) -> Any:
        parts = pytensor.grad(total, self._continuous, disconnected_inputs="ignore")
        return pt.concatenate([as_plain(part).ravel() for part in parts] or [self._inputs[0]])

    def _lacking_gradient(self) -> str:
        lacking = []
        for name, term in self._terms.items():
            try:
                self._gradient(rewrite_pregrad(term))
            except NotImplementedError, NullTypeGradError:
                lacking.append(name)
        return f"the log density of {', '.join(lacking)} has no gradient"


def density_of(
    model: pm.Model, codings: Mapping[str, Coding], values: Named, compile_kwargs: Named
) -> Density:
    """Build the density, unless this thread's last one for the model has the same graph."""
    # The graph is built anew, since a CustomDist's function can read anything.
    variables = {name: coding.variable for name, coding in codings.items()}
    shapes = {name: rows.shape[1:] for name, rows in values.items()}
    terms = log_density_terms(model, codings, shapes)
    outputs, inputs = list(terms.values()), list(variables.values())
    settings = model.check_bounds, pytensor.config.mode, dict(compile_kwargs), shapes
    key = settings, list(terms), fingerprint(ancestors(outputs))  # arrays can be edited in place

    latest = vars(_thread).setdefault("latest", WeakKeyDictionary())
    old_key, old_outputs, old_inputs, density = latest.get(model, [None] * 4)
    if key != old_key or not equal_computations(outputs, old_outputs, inputs, old_inputs):
        density = Density(model, variables, terms, values, compile_kwargs)
        latest[model] = key, outputs, inputs, density
    return density

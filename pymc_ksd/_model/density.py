"""The compiled log density and score, in unconstrained space and with the Jacobian."""

import copy
import functools
import math
import threading
import time
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import get_mode
from pytensor.gradient import NullTypeGradError
from pytensor.graph import ancestors, clone_replace, graph_replace
from pytensor.graph.basic import equal_computations
from pytensor.link.jax import JAXLinker
from pytensor.link.numba import NumbaLinker

from pymc_ksd._model.coding import Coding
from pymc_ksd._model.graphs import as_plain, is_large, typed_like, with_large_data_shared
from pymc_ksd._model.internals import rewrite_pregrad
from pymc_ksd._model.structure import fingerprint, is_continuous
from pymc_ksd._model.terms import log_density_terms, with_checked_indices, with_stable_logits
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.executors import on_executor, on_own_workers
from pymc_ksd._runtime.interrupts import unwrapping_interrupts
from pymc_ksd._runtime.threads import Map, n_threads, runs
from pymc_ksd._target.target import EVALUATION_ERRORS
from pymc_ksd._types import Array

Named = Mapping[str, Any]
POINTS_PER_TASK = 16  # few enough for Ctrl-C to be noticed
SLOW_GRADIENT, PATIENCE = 3e-4, 0.1  # seconds for one, and in all; a worker starts in about 0.03

_thread = threading.local()  # a compiled model is not safe to share between threads


class Density:
    """A model's log density over a flat vector of continuous values and one of discrete values."""

    def __init__(
        self, model: pm.Model, variables: Named, terms: Named, shapes: Named, compile_kwargs: Named
    ) -> None:
        continuous = [rv.name for rv in model.free_RVs if is_continuous(rv)]
        discrete = [name for name in variables if name not in continuous]
        dtypes = ["float64", *(variables[name].dtype for name in continuous)]
        self.epsilon = max(float(np.finfo(dtype).eps) for dtype in dtypes)
        self.last_error: Exception | None = None

        # Built as samplers build it, so that most of what they compiled is found in the cache.
        self._inputs, self._pieces = [], {}
        for dtype, names in (("float64", continuous), ("int64", discrete)):
            sizes = [math.prod(shapes[name]) for name in names]
            self._inputs.append(flat := pt.vector(dtype=dtype, shape=(sum(sizes),)))
            for name, size, end in zip(names, sizes, np.cumsum(sizes).tolist(), strict=True):
                piece = flat[end - size : end].reshape(shapes[name])
                self._pieces[variables[name]] = typed_like(variables[name], piece)
        self._terms, self._continuous = terms, [variables[name] for name in continuous]

        total = clone_replace(pt.sum(list(terms.values())))  # rewriting works in place
        logp = with_stable_logits(rewrite_pregrad(total))
        logp = with_checked_indices(logp, [variables[name] for name in discrete])
        try:
            score, self.no_gradient = self._gradient(logp), ""
        except (NotImplementedError, NullTypeGradError):
            score, self.no_gradient = pt.zeros_like(self._inputs[0]), self._lacking_gradient()
        outputs = self._on_flat_inputs([logp, score])
        if isinstance(linker := get_mode(compile_kwargs.get("mode")).linker, NumbaLinker):
            outputs = with_large_data_shared(outputs)
        with model:  # pm.compile reads check_bounds from the context
            self._function = pm.compile(
                self._inputs, outputs, **{"on_unused_input": "ignore", **compile_kwargs}
            )
        self._function.trust_input = True
        self._spread: Map | None = None
        self.n_evaluations, self._least_spread, self._slow_seconds = 0, 1, 0.0
        self._may_fork = not isinstance(linker, JAXLinker)  # its threads do not survive a fork
        self.much_data = any(map(is_large, ancestors(outputs)))

    def on_current_executor(self) -> "Density":
        density = copy.copy(self)
        density._spread, density.n_evaluations = on_executor(self._evaluate), 0
        return density

    def __call__(self, points: Array, discrete: Array) -> tuple[Array, Array]:
        """Return log densities and scores; NaN where the model cannot be evaluated."""
        self.n_evaluations += len(points)
        if self._spread and len(points) >= self._least_spread:
            size = min(math.ceil(len(points) / n_threads()), POINTS_PER_TASK)
            batches = ((points[run], discrete[run]) for run in runs(len(points), size))
            logp, scores = zip(*self._spread(batches), strict=True)
            return np.concatenate(logp), np.concatenate(scores)
        started, found = time.perf_counter(), self._evaluate((points, discrete))
        if self._may_fork and len(points) > 1:
            self._watch(time.perf_counter() - started, len(points))
        return found

    def _watch(self, seconds: float, count: int) -> None:
        """Call in the other cores once gradients prove slow. The results stay the same."""
        # The first call's time may be that of compiling, so it counts for little.
        self._slow_seconds += min(seconds, PATIENCE / 2) * (seconds > SLOW_GRADIENT * count)
        if self._slow_seconds > PATIENCE:
            self._spread, self._least_spread, self._may_fork = (
                on_own_workers(self._evaluate),
                2,
                False,
            )

    @property
    def batch_size(self) -> int:
        """How many points to pass at once, to keep workers busy and a progress bar moving."""
        return 64 if self._spread is None else 32 * POINTS_PER_TASK

    def _evaluate(self, batch: tuple[Array, Array]) -> tuple[Array, Array]:
        points, discrete = (np.require(rows, requirements=["C", "A", "W"]) for rows in batch)
        logp, scores = np.empty(len(points)), np.empty(points.shape)
        repeated = (points[1:] == points[:-1]).all(1) & (discrete[1:] == discrete[:-1]).all(1)
        with np.errstate(all="ignore"), one_blas_thread(self.much_data), unwrapping_interrupts():
            for row in range(len(points)):
                if row and repeated[row - 1]:  # as most of Metropolis's draws are
                    logp[row], scores[row] = logp[row - 1], scores[row - 1]
                    continue
                try:
                    logp[row], scores[row] = self._function(points[row], discrete[row])
                except EVALUATION_ERRORS as error:
                    logp[row], scores[row], self.last_error = np.nan, np.nan, error
        return logp, scores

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
        mode = pytensor.compile.Mode("py", "fast_compile").including("stabilize")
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
            except (NotImplementedError, NullTypeGradError):
                lacking.append(name)
        return f"the log density of {', '.join(lacking)} has no gradient"


def density_of(
    model: pm.Model, codings: Mapping[str, Coding], shapes: Named, compile_kwargs: Named
) -> Density:
    """Compile the density, unless this thread's last one for the model has the same graph."""
    # The graph is built anew, since a CustomDist's function can read anything.
    variables = {name: coding.variable for name, coding in codings.items()}
    terms = log_density_terms(model, codings, shapes)
    outputs, inputs = list(terms.values()), list(variables.values())
    settings = model.check_bounds, pytensor.config.mode, dict(compile_kwargs), dict(shapes)
    key = settings, list(terms), fingerprint(ancestors(outputs))  # arrays can be edited in place

    latest = vars(_thread).setdefault("latest", WeakKeyDictionary())
    old_key, old_outputs, old_inputs, density = latest.get(model, [None] * 4)
    if key != old_key or not equal_computations(outputs, old_outputs, inputs, old_inputs):
        density = Density(model, variables, terms, shapes, compile_kwargs)
        latest[model] = key, outputs, inputs, density
    return density.on_current_executor()

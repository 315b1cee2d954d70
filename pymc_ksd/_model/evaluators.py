"""Two ways to evaluate the graph of a log density and score: compiled, or in batches on NumPy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import get_mode
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, ancestors, graph_replace, node_rewriter, vectorize_graph
from pytensor.graph.rewriting.basic import out2in
from pytensor.link.jax import JAXLinker
from pytensor.link.numba import NumbaLinker
from pytensor.tensor.blockwise import Blockwise

from pymc_ksd._model.graphs import is_large, rewritten, with_large_data_shared
from pymc_ksd._model.internals import CHECK_REWRITES, inline_ofg_node
from pymc_ksd._model.interpreter import Interpreter
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.interrupts import unwrapping_interrupts
from pymc_ksd._target.target import EVALUATION_ERRORS
from pymc_ksd._types import Array

Batch = tuple[Array, Array]  # rows of continuous values, and of discrete ones

# Rough seconds: to compile a node, to run it on NumPy, for an element, and for a Blockwise's row.
COMPILING, STEP, ELEMENT, LOOP = 0.05, 5e-6, 2e-9, 1e-5
MOST_ELEMENTS = 10**6  # computed for one row; past this, a few thousand rows repay compiling
CACHED_ELEMENTS = 2**15  # an array of this size stays in the processor's cache
MOST_ROWS = 256
FOR_BACKENDS = (
    *("fusion", "local_pow_to_nested_squaring", "inplace", "BlasOpt", "cxx_only"),
    *("ofg_inner_graph", "optimize_inner_graph"),
)

_inlining = out2in(node_rewriter([OpFromGraph])(lambda _, node: inline_ofg_node(node)))


@dataclass(frozen=True)
class Graph:
    inputs: list[Any]
    outputs: list[Any]
    check_bounds: bool

    @property
    def much_data(self) -> bool:
        return any(map(is_large, ancestors(self.outputs)))


class Evaluator:
    """Maps a batch to log densities and scores; NaN where the model cannot be evaluated."""

    last_error: Exception | None = None
    may_fork = False
    much_data = False
    _at_row: Callable[[Array, Array], Any]

    def __call__(self, batch: Batch) -> tuple[Array, Array]:
        points, discrete = batch
        fresh = np.ones(len(points), dtype=bool)  # most of Metropolis's draws repeat the last
        fresh[1:] = (points[1:] != points[:-1]).any(1) | (discrete[1:] != discrete[:-1]).any(1)
        with np.errstate(all="ignore"), one_blas_thread(self.much_data), unwrapping_interrupts():
            logp, scores = self._at_rows(*(np.ascontiguousarray(rows[fresh]) for rows in batch))
        source = fresh.cumsum() - 1
        return logp[source], scores[source]

    def _at_rows(self, points: Array, discrete: Array) -> tuple[Array, Array]:
        logp, scores = np.empty(len(points)), np.empty(points.shape)
        for row in range(len(points)):
            try:
                logp[row], scores[row] = self._at_row(points[row], discrete[row])
            except EVALUATION_ERRORS as error:
                logp[row], scores[row], self.last_error = np.nan, np.nan, error
        return logp, scores


class Compiled(Evaluator):
    def __init__(self, graph: Graph, compile_kwargs: Mapping[str, Any]) -> None:
        linker, outputs = get_mode(compile_kwargs.get("mode")).linker, graph.outputs
        if isinstance(linker, NumbaLinker):
            outputs = with_large_data_shared(outputs)
        with pm.Model(check_bounds=graph.check_bounds, model=None):  # pm.compile reads it there
            function = pm.compile(
                graph.inputs, outputs, **{"on_unused_input": "ignore", **compile_kwargs}
            )
        function.trust_input = True
        self._at_row, self.much_data = function, any(map(is_large, ancestors(outputs)))
        self.may_fork = not isinstance(linker, JAXLinker)  # its threads do not survive a fork


class Batched(Evaluator):
    """It is ready in a fraction of a second, but each evaluation takes longer than if compiled."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, graph: Graph, trial: Batch) -> Batched | None:
        """Return None where the graph is large, or fails in any way on a few rows."""
        try:
            return None if graph.much_data else cls(graph, trial)
        except Exception:  # compiling does without all that can fail here
            return None

    def __init__(self, graph: Graph, trial: Batch) -> None:
        outputs = _for_numpy(graph)
        self._at_row = row = Interpreter(graph.inputs, outputs)
        sizes = []
        for size in row.sizes(*(rows[0] for rows in trial)):
            sizes.append(size)
            if sum(sizes) > MOST_ELEMENTS:
                raise NotImplementedError("The model is too large.")
        self.rows_at_once = int(np.clip(CACHED_ELEMENTS / max([1, *sizes]), 1, MOST_ROWS))

        batches = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in graph.inputs]
        outputs = vectorize_graph(outputs, dict(zip(graph.inputs, batches, strict=True)))
        if any(map(_may_be_ragged, ancestors(outputs))):
            raise NotImplementedError("A shape may differ from row to row.")
        outputs = _inlined(rewritten(outputs, "specialize", exclude=FOR_BACKENDS))
        self._at_batch = Interpreter(batches, outputs)
        # PyTensor's rules for batching are less tried than the rest of it.
        for found, wanted in zip(self._at_batch(*trial), super()._at_rows(*trial), strict=True):
            if not np.isfinite(wanted).all() or not np.allclose(found, wanted):
                raise NotImplementedError("The batched graph is not borne out.")

        nodes = self._at_batch.nodes
        n_loops = sum(isinstance(node.op, Blockwise) for node in nodes)
        self.thread_safe = not n_loops  # a Blockwise keeps its row in one shared place
        self._call_seconds = STEP * len(nodes)
        self._row_seconds = ELEMENT * sum(sizes) + LOOP * n_loops
        self.compiling_seconds = COMPILING * len(sizes)

    def seconds(self, n_rows: int) -> float:
        """Estimate it from the graph. A clock would make the results differ from run to run."""
        return -(-n_rows // self.rows_at_once) * self._call_seconds + n_rows * self._row_seconds

    def _at_rows(self, points: Array, discrete: Array) -> tuple[Array, Array]:
        logp, scores = np.empty(len(points)), np.empty(points.shape)
        try:
            logp[:], scores[:] = self._at_batch(points, discrete)
        except EVALUATION_ERRORS:  # one row may have spoilt it for all
            return super()._at_rows(points, discrete)
        return logp, scores


def _may_be_ragged(variable: Any) -> bool:
    """As `x[:k]` is. A Blockwise would stretch a row of length 1 to fit the others."""
    if not (variable.owner and isinstance(op := variable.owner.op, Blockwise)):
        return False
    shape = variable.type.shape[op.batch_ndim(variable.owner) :]
    return None in shape and not getattr(op.core_op, "gufunc_signature", None)


def _for_numpy(graph: Graph) -> list[Any]:
    """Apply the rewrites that compiling would, short of those that serve a backend."""
    data = (v for v in ancestors(graph.outputs) if isinstance(v, SharedVariable))
    fixed = {v: v.type.make_constant(v.get_value()) for v in data}
    outputs = graph_replace(graph.outputs, fixed, strict=False)
    rewrites = "fast_run", CHECK_REWRITES[graph.check_bounds]
    outputs = rewritten(outputs, *rewrites, exclude=FOR_BACKENDS)
    if any(v.owner and isinstance(v.owner.op, OpFromGraph) for v in ancestors(outputs)):
        # Inner graphs need the rewrites too, and those may fold some up again, as for a softmax.
        outputs = _inlined(rewritten(_inlined(outputs), *rewrites, exclude=FOR_BACKENDS))
    return outputs


def _inlined(outputs: list[Any]) -> list[Any]:
    _inlining.rewrite(graph := FunctionGraph(outputs=outputs, clone=False))
    return graph.outputs

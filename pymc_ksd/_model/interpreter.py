"""Run a PyTensor graph on NumPy and SciPy, with nothing compiled.

PyTensor's own Python linker spends several times as long between the operations as in them, and
loops over the elements for a few that most densities need.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from pymc_ksd._model.internals import import_func_from_string
from pymc_ksd._types import Array

Operation = Callable[..., Sequence[Any]]  # from a node's inputs to its outputs

SHORT = 16  # NumPy reduces slowly where the axis that is innermost in memory is shorter

# PyTensor names an array function for each elementwise Op but these.
_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "Cast": np.asarray,
    "Identity": np.asarray,
    "Second": lambda like, x: np.broadcast_arrays(like, x)[1],
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "Softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    # Mächler (2012), "Accurately computing log(1 − exp(−|a|))"
    "Log1mexp": lambda x: np.where(x < np.log(0.5), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


class Interpreter:
    """Raises NotImplementedError for an Op that may be slow in Python, or that would compile."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        graph = FunctionGraph(list(inputs), list(outputs))
        self._graph, nodes = (graph.inputs, graph.outputs), graph.toposort()
        self._constants = {v: v.data for v in graph.variables if isinstance(v, Constant)}
        # An array is dropped after its last use, so that the next one finds its place in the cache.
        last_use = {v: node for node in nodes for v in node.inputs if v not in graph.outputs}
        self._steps = [
            (node, _operation(node), {v for v in node.inputs if last_use.get(v) is node})
            for node in nodes
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Interpreter, self._graph

    @property
    def nodes(self) -> list[Any]:
        return [node for node, _, _ in self._steps]

    def __call__(self, *arrays: Array) -> list[Array]:
        values = self._start(arrays)
        for _ in self._run(values):
            pass
        return [values[output] for output in self._graph[1]]

    def sizes(self, *arrays: Array) -> Iterator[int]:
        """Run it, and yield how many elements each step computes."""
        for node, results in self._run(self._start(arrays)):
            yield 0 if node.op.view_map else sum(map(np.size, results))

    def _start(self, arrays: Sequence[Array]) -> dict[Any, Any]:
        return self._constants | dict(zip(self._graph[0], arrays, strict=True))

    def _run(self, values: dict[Any, Any]) -> Iterator[tuple[Any, Sequence[Any]]]:
        for node, operation, spent in self._steps:
            results = operation(*[values[v] for v in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
            for variable in spent:
                del values[variable]
            yield node, results


def _operation(node: Any) -> Operation:
    op = getattr(node.op, "core_op", node.op)  # a Blockwise calls it once for each row
    on_arrays = type(op).__module__.startswith(("pytensor.tensor", "pytensor.raise_op"))
    if isinstance(op, HasInnerGraph) or not on_arrays:
        raise NotImplementedError(f"{op} is not a plain operation on arrays.")
    if isinstance(node.op, Elemwise):
        return _elementwise(node)
    if isinstance(node.op, DimShuffle) and not op.drop:
        index = tuple(None if axis == "x" else slice(None) for axis in op.new_order)
        return lambda x: [x.transpose(op.shuffle)[*index, ...]]

    if isinstance(node.op, Blockwise):
        node.op.prepare_node(node, None, None, "py")  # or it would compile its core

    def perform(*inputs: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, inputs, cells)
        return [cell[0] for cell in cells]

    if isinstance(node.op, CAReduce):
        return lambda x: perform(np.asfortranarray(x) if x.ndim and x.shape[-1] < SHORT else x)
    return perform


def _elementwise(node: Any) -> Operation:
    scalar, dtype = node.op.scalar_op, np.dtype(node.outputs[0].dtype)
    if spec := getattr(scalar, "nfunc_spec", None):
        function = import_func_from_string(spec[0])
        if len(node.inputs) != spec[1]:  # a sum or a product of many
            function = functools.partial(_reduced, function)
    elif not (function := _ELEMENTWISE.get(type(scalar).__name__)):
        raise NotImplementedError(f"{scalar} has no array function.")

    # NumPy would work in the inputs' types, so that True + True is True, and log(int8) is rough.
    exempt = dtype.kind == "b" or function in (np.where, np.asarray)
    if exempt or all(v.dtype == dtype for v in node.inputs):
        return lambda *inputs: [np.asarray(function(*inputs), dtype)]
    common = np.result_type(dtype, *(v.dtype for v in node.inputs))
    return lambda *inputs: [np.asarray(function(*[np.asarray(x, common) for x in inputs]), dtype)]


def _reduced(function: Callable[[Array, Array], Array], *terms: Array) -> Array:
    return functools.reduce(function, terms)

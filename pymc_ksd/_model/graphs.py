"""Small PyTensor helpers that treat `pymc.dims` variables and plain tensors alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import (
    FunctionGraph,
    ancestors,
    clone_replace,
    graph_replace,
    rewrite_graph,
    vectorize_graph,
)
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.tensor.random.type import RandomType

from pymc_ksd._model.internals import replace_vars_in_graphs, topo_constant_folding
from pymc_ksd._types import Array

NUMBA_CONSTANT_BYTES = 10**6  # numba's own limit on an array that it compiles in
# As FAST_COMPILE, whose linker builds a C module on first use.
UNCOMPILED = pytensor.compile.Mode("py", "fast_compile")


def as_plain(variable: Any) -> Any:
    return variable.values if hasattr(variable.type, "dims") else variable


def typed_like(variable: Any, tensor: Any) -> Any:
    """Give a tensor the type of `variable`, so that it can stand in for it."""
    tensor = pt.specify_shape(tensor.astype(variable.dtype), variable.type.shape)
    if hasattr(variable.type, "dims"):
        from pytensor.xtensor import as_xtensor  # warns on import, so only models with dims do it

        return as_xtensor(tensor, dims=variable.type.dims)
    return tensor


def is_large(variable: Any) -> bool:
    """Whether it holds data, and more than numba will compile in."""
    shared = isinstance(variable, SharedVariable)
    data = variable.get_value(borrow=True) if shared else getattr(variable, "data", None)
    return getattr(data, "nbytes", 0) > NUMBA_CONSTANT_BYTES


def with_large_data_shared(graphs: list[Any]) -> list[Any]:
    """Pass large constants in at run time. Numba does not cache a function that holds one."""
    # Whatever depends on data alone is worked out first, while the data are still constants.
    folded = FunctionGraph(outputs=graphs, clone=True, copy_inputs=False)
    topo_constant_folding.rewrite(folded)
    shared = {
        variable: pytensor.shared(_read_only(variable.data), borrow=True, shape=variable.type.shape)
        for variable in ancestors(folded.outputs)
        if isinstance(variable, pt.TensorConstant) and is_large(variable)
    }
    return graph_replace(folded.outputs, shared, strict=False) if shared else graphs


def _read_only(array: Array) -> Array:
    """Numba then types it as it does a constant, and reuses what the sampler compiled."""
    packed = array if array.flags.forc else array.copy(order="K")  # or BLAS copies at each call
    return np.lib.stride_tricks.as_strided(packed, writeable=False)


class OnDraws:
    """Evaluates graphs on NumPy, for rows of some arguments and of the free variables' values.

    Left alone, a free variable in a graph would be drawn afresh from its prior.
    """

    def __init__(self, model: pm.Model, graphs: Sequence[Any], *arguments: Any) -> None:
        self._model, self._arguments = model, arguments
        self._graphs = [as_plain(graph) for graph in graphs]
        found = set(ancestors(self._graphs, blockers=model.basic_RVs))
        self.parents = [rv for rv in model.free_RVs if rv in found]
        self._observed = [rv for rv in model.observed_RVs if rv in found]
        self.is_random = any(isinstance(variable.type, RandomType) for variable in found)
        self._function: Callable[..., list[Array]] | None = None

    def __call__(self, values: Mapping[str, Array], *rows: Array) -> list[Array]:
        variables = [*self._arguments, *self.parents]
        given = [*rows, *(values[rv.name] for rv in self.parents)]
        arrays = [a.astype(v.dtype, copy=False) for v, a in zip(variables, given, strict=True)]
        if self._function is None:  # shapes are known only now
            model = self._model
            inputs = [pt.tensor(dtype=array.dtype, shape=array.shape[1:]) for array in arrays]
            stand_ins = {v: typed_like(v, i) for v, i in zip(variables, inputs, strict=True)}
            stand_ins |= {rv: model.rvs_to_values[rv] for rv in self._observed}
            self._function = batched(inputs, replace_vars_in_graphs(self._graphs, stand_ins))
        with np.errstate(all="ignore"):
            return self._function(len([*rows, *values.values()][0]), *arrays)


def rewritten(graph: Any, *rewrites: str, exclude: Sequence[str] = ()) -> Any:
    """Rewrite a copy that keeps the graph's inputs, which PyTensor 2's own copy does not."""
    return rewrite_graph(clone_replace(graph), include=rewrites, exclude=exclude, clone=False)


def lowered(graph: Any) -> Any:
    """Return the graph on plain tensors alone."""
    # Asking for this rewrite before it is registered would break a later import of pymc.dims.
    if any(hasattr(variable.type, "dims") for variable in ancestors([graph])):
        return rewritten(as_plain(graph), "lower_xtensor")
    return graph


def batched(inputs: list[Any], graphs: list[Any]) -> Callable[..., list[Array]]:
    """Return a function on NumPy of a count of rows, and of arrays with that leading axis."""
    graphs = [lowered(graph) for graph in graphs]
    batches = [pt.tensor(dtype=each.dtype, shape=(None, *each.type.shape)) for each in inputs]
    used = set(explicit_graph_inputs(graphs))
    outputs = vectorize_graph(
        graphs, {i: b for i, b in zip(inputs, batches, strict=True) if i in used}
    )
    mode = pytensor.compile.Mode("py", None)
    function = pytensor.function(batches, outputs, mode=mode, on_unused_input="ignore")

    def evaluate(count: int, *arrays: Array) -> list[Array]:
        # A result that depends on no input comes without the leading axis.
        return [
            np.array(np.broadcast_to(v, (count, *v.shape[v.ndim - graph.ndim :])), dtype=float)
            for v, graph in zip(function(*arrays), graphs, strict=True)
        ]

    return evaluate

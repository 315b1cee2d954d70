"""Small PyTensor helpers that treat `pymc.dims` variables and plain tensors alike."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import replace_vars_in_graphs
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, ancestors, graph_replace, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.tensor.rewriting.basic import topo_constant_folding

from pymc_ksd._types import Array

NUMBA_CONSTANT_BYTES = 10**6  # numba's own limit on an array that it compiles in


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


def at_each_draw(
    model: pm.Model,
    function: Callable[..., Any],
    rv: Any,
    like: Any,
    argument: Array,
    values: Mapping[str, Array],
) -> Array:
    """Evaluate `function(argument, *rv's parameters)` for each row, on NumPy.

    The parameters take the same draw's `values`. Left alone, a bound that depends on another
    variable would be drawn afresh from that variable's prior.
    """
    arrays = {}

    def stand_in(variable: Any, array: Array) -> Any:
        tensor = pt.tensor(dtype=variable.dtype, shape=array.shape[1:])
        arrays[tensor] = array.astype(variable.dtype, copy=False)
        return typed_like(variable, tensor)

    graph = as_plain(function(stand_in(like, argument), *rv.owner.inputs))
    replacements = {observed: model.rvs_to_values[observed] for observed in model.observed_RVs}
    for parent in model.free_RVs:
        if parent.name in values:
            replacements[parent] = stand_in(parent, values[parent.name])
    (graph,) = replace_vars_in_graphs([graph], replacements)
    with np.errstate(all="ignore"):
        return batched(list(arrays), [graph])(*arrays.values())[0]


def batched(inputs: list[Any], graphs: list[Any]) -> Callable[..., list[Array]]:
    """Return a function on NumPy whose arguments and results each have a leading axis of rows."""
    # Asking for this rewrite before it is registered would break a later import of pymc.dims.
    if any(hasattr(variable.type, "dims") for variable in ancestors(graphs)):
        graphs = [rewrite_graph(graph, include=("lower_xtensor",)) for graph in graphs]
    batches = [pt.tensor(dtype=each.dtype, shape=(None, *each.type.shape)) for each in inputs]
    used = set(explicit_graph_inputs(graphs))
    outputs = vectorize_graph(
        graphs, {i: b for i, b in zip(inputs, batches, strict=True) if i in used}
    )
    mode = pytensor.compile.Mode("py", None)
    function = pytensor.function(batches, outputs, mode=mode, on_unused_input="ignore")

    def evaluate(*arrays: Array) -> list[Array]:
        results = zip(function(*arrays), graphs, strict=True)
        # A result that depends on no input comes without the leading axis.
        rows = (
            v if v.ndim > graph.ndim else np.stack([v] * len(arrays[0])) for v, graph in results
        )
        return [np.asarray(values, dtype=float) for values in rows]

    return evaluate

"""The graph of a model's log density, one term for each variable and Potential."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant, FunctionGraph, ancestors, graph_replace
from pytensor.raise_op import Assert

from pymc_ksd._model.coding import Coding
from pymc_ksd._model.graphs import UNCOMPILED, as_plain, typed_like
from pymc_ksd._model.internals import (
    array_indices,
    find_rng_nodes,
    io_connection_pattern,
    replace_rvs_by_values,
    transformed_conditional_logp,
)
from pymc_ksd._model.minibatch import on_all_batches
from pymc_ksd._target.target import EVALUATION_ERRORS
from pymc_ksd.errors import UnsupportedModelError


def with_stable_logits(graph: Any) -> Any:
    """Rewrite log(1 − sigmoid(u)) as −softplus(u). PyMC's form has no gradient once u passes 37."""
    stable = {}
    for variable in ancestors([graph]):
        if _is(variable, pt.log1p) and _is(product := variable.owner.inputs[0], pt.mul):
            factor, *rest = product.owner.inputs
            negated = isinstance(factor, Constant) and np.all(factor.data == -1)
            if negated and len(rest) == 1 and _is(rest[0], pt.sigmoid):
                stable[variable] = typed_like(variable, -pt.softplus(rest[0].owner.inputs[0]))
    return graph_replace(graph, stable, strict=False) if stable else graph


def with_checked_indices(graph: Any, discrete: list[Any]) -> Any:
    """A move may try any value as an index, and numba would read memory that is not ours."""
    if not discrete:
        return graph
    checked, moved = FunctionGraph(outputs=[graph], clone=True, copy_inputs=False), set(discrete)
    for node in checked.toposort():
        if moved.isdisjoint(node.inputs):
            continue
        moved.update(node.outputs)
        for axis, index in enumerate(array_indices(node)):
            if isinstance(index, pt.TensorVariable) and index in moved and index.dtype != "bool":
                size = node.inputs[0].shape[axis]
                sound = Assert("An index is out of range.")(
                    index, pt.all((index >= -size) & (index < size))
                )
                checked.change_node_input(
                    node, node.inputs.index(index), sound, import_missing=True
                )
    return checked.outputs[0]


def _is(variable: Any, op: Any) -> bool:
    return variable.owner is not None and variable.owner.op == op


def log_density_terms(
    model: pm.Model, codings: Mapping[str, Coding], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Any]:
    """Do what `Model.logp` does, with these codings' transforms and variables."""
    free = {model[name]: coding for name, coding in codings.items()}
    mappings = dict(
        rvs_to_values=dict(model.rvs_to_values) | {rv: free[rv].variable for rv in free},
        rvs_to_transforms={
            rv: free[rv].transform if rv in free else None for rv in model.basic_RVs
        },
    )
    try:
        graphs = transformed_conditional_logp(model.basic_RVs, **mappings)
    except (NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise UnsupportedModelError(
            f"PyMC cannot derive this model's log density: {error} Check that model.logp() works."
        ) from error
    graphs += replace_rvs_by_values(model.potentials, **mappings) if model.potentials else []
    rng = np.random.default_rng(0)
    point = {
        coding.variable: rng.uniform(0.1, 0.9, shapes[name]).astype(coding.variable.dtype)
        for name, coding in codings.items()
    }
    terms = {
        variable.name: on_all_batches(variable.name, as_plain(graph).sum(), point)
        for variable, graph in zip([*model.basic_RVs, *model.potentials], graphs, strict=True)
    }
    if random := [name for name, term in terms.items() if find_rng_nodes([term])]:
        raise UnsupportedModelError(
            f"The log density of {', '.join(random)} is itself random, as with pm.Simulator, so "
            "there is no score. Use simulation-based calibration for such a model."
        )
    if unknown := [name for name in codings if _is_placeholder(codings[name], terms[name])]:
        raise UnsupportedModelError(
            f"The log density of {', '.join(unknown)} is a placeholder, as BART's is, so the model "
            "does not state its posterior. Judge such a fit by R-hat and ESS, or by simulation."
        )
    return terms


def _is_placeholder(coding: Coding, term: Any) -> bool:
    """A density that ignores its value is improper. If it can be drawn from, it is not the law."""
    if coding.transform is not None or io_connection_pattern([coding.variable], [term])[0][0]:
        return False
    try:
        pm.draw(as_plain(coding.rv), mode=UNCOMPILED)
    except EVALUATION_ERRORS:
        return False
    return True

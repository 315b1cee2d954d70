"""The graph of a model's log density, one term for each variable and Potential."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes
from pytensor.graph import Constant, ancestors, clone_replace, graph_replace

from pymc_ksd._model.graphs import as_plain, typed_like
from pymc_ksd._model.structure import density_inputs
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


def _is(variable: Any, op: Any) -> bool:
    return variable.owner is not None and variable.owner.op == op


def log_density_terms(
    model: pm.Model, variables: Mapping[str, Any], transforms: Mapping[str, Any]
) -> dict[str, Any]:
    """Do what `Model.logp` does, with our transforms and on the full data."""
    data = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    named = [*model.basic_RVs, *model.potentials]
    graphs = [*named, *data.values()]
    batches = {
        variable: variable.owner.inputs[variable.index]
        for variable in density_inputs(model)
        if variable.owner and isinstance(variable.owner.op, MinibatchOp)
    }
    if batches:
        graphs = clone_replace(graphs, batches, rebuild_strict=False)
    rvs, potentials = graphs[: len(model.basic_RVs)], graphs[len(model.basic_RVs) : len(named)]
    values = {**variables, **dict(zip(data, graphs[len(named) :], strict=True))}
    names = [variable.name for variable in named]
    mappings = dict(
        rvs_to_values={rv: values[name] for rv, name in zip(rvs, names, strict=False)},
        rvs_to_transforms={rv: transforms.get(name) for rv, name in zip(rvs, names, strict=False)},
    )
    try:
        terms = transformed_conditional_logp(rvs, **mappings)
    except (NotImplementedError, RuntimeError, ValueError) as error:
        raise UnsupportedModelError(
            f"PyMC cannot derive this model's log density: {error} Check that model.logp() works."
        ) from error
    terms += replace_rvs_by_values(potentials, **mappings) if potentials else []
    if random := [name for name, term in zip(names, terms, strict=True) if find_rng_nodes([term])]:
        raise UnsupportedModelError(
            f"The log density of {', '.join(random)} is itself random, as with pm.Simulator, so "
            "there is no score. Use simulation-based calibration for such a model."
        )
    return {name: as_plain(term).sum() for name, term in zip(names, terms, strict=True)}

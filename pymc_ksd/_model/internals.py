"""Every name that we take from outside the public interface of PyMC, PyTensor or Bambi.

Any release may change one, so tests/test_internals.py holds each to what we assume of it. The only
other such name is the `_client` of Dask's executor, in `_runtime/executors.py`.
"""

from typing import Any

from pymc.backends.arviz import find_constants, find_observations
from pymc.data import MinibatchOp
from pymc.distributions.transforms import _default_transform as default_transform
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes, replace_vars_in_graphs, rewrite_pregrad
from pytensor.graph.op import io_connection_pattern
from pytensor.tensor.rewriting.basic import topo_constant_folding
from pytensor.tensor.rewriting.ofg import inline_ofg_node
from pytensor.tensor.subtensor import indices_from_subtensor
from pytensor.tensor.utils import import_func_from_string

# By a model's `check_bounds`, the rewrite that `pymc.compile` adds.
CHECK_REWRITES = {
    True: "local_check_parameter_to_ninf_switch",
    False: "local_remove_check_parameter",
}

__all__ = [
    "CHECK_REWRITES",
    "MinibatchOp",
    "array_indices",
    "bambi_terms",
    "bambi_tidy",
    "default_transform",
    "find_constants",
    "find_observations",
    "find_rng_nodes",
    "import_func_from_string",
    "inline_ofg_node",
    "io_connection_pattern",
    "replace_rvs_by_values",
    "replace_vars_in_graphs",
    "rewrite_pregrad",
    "topo_constant_folding",
    "transformed_conditional_logp",
]


def array_indices(node: Any) -> tuple[Any, ...]:
    """Return what a node indexes its first input with, axis by axis, if any of that is an array."""
    if type(node.op).__name__ not in ("AdvancedSubtensor", "AdvancedSubtensor1"):
        return ()
    # Only PyTensor 3 keeps the slices apart from the inputs.
    places = getattr(node.op, "idx_list", None)
    return tuple(indices_from_subtensor(node.inputs[1:], places) if places else node.inputs[1:])


def bambi_tidy(model: Any, trace: Any) -> Any:
    """Do to a trace what `fit` does after sampling, but keep the offsets."""
    return model.backend._clean_results(trace, omit_offsets=False, include_response_params=False)


def bambi_terms(model: Any) -> list[Any]:
    parts = model.backend.distributional_components.values()
    return [term for part in parts for term in part.component.terms.values()]

"""What a model holds: its free variables, their labels, and what depends on what."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import xxhash
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant, ancestors

from pymc_ksd._trace.labels import Labels
from pymc_ksd.errors import KSDError, UnsupportedModelError


def given_or_active(model: Any) -> Any:
    """Return the model that was passed, or that of the enclosing `with` block, or None."""
    if model is None:
        active = pm.Model.get_context(error_if_none=False)
        return None if active is None else active.root
    return model


def is_bambi(model: Any) -> bool:
    return hasattr(model, "formula") and hasattr(model, "backend")


def pymc_model(model: Any) -> pm.Model:
    if model is None:
        raise KSDError("No model was given. Pass model=, or call this inside `with model:`.")
    if is_bambi(model) and model.backend is None:
        model.build()
    model = _held_by(model)
    # PyMC 5's sample_posterior_predictive appends all of observed_data to this list, by mistake.
    observed = [rv for rv in dict.fromkeys(model.observed_RVs) if rv in model.rvs_to_values]
    list.__setitem__(model.observed_RVs, slice(None), observed)  # its own class forbids this
    if not model.free_RVs:
        raise KSDError("The model has no free variables. Pass the model that made the trace.")
    return model


def _held_by(holder: Any) -> pm.Model:
    """Find the nearest model among an object's attributes, as in Bambi's or pymc-marketing's."""
    level = {"model": holder}
    for _ in range(3):
        found = {path: value for path, value in level.items() if isinstance(value, pm.Model)}
        found = {path: found[path] for path in found if path.endswith(".model")} or found
        if len(set(map(id, found.values()))) == 1:
            return found.popitem()[1]
        if found:
            raise KSDError(f"model holds several PyMC models: {list(found)}. Pass one of them.")
        level = {
            f"{path}.{name}": value
            for path, each in level.items()
            for name, value in getattr(each, "__dict__", {}).items()
        }
    raise KSDError(
        f"model is a {type(holder).__name__}, and holds no built PyMC model. Pass a PyMC or Bambi "
        "model, or an object that has built one."
    )


def is_continuous(rv: Any) -> bool:
    return rv.dtype.startswith("float")


def free_labels(model: pm.Model) -> dict[str, Labels]:
    shapes = {rv.name: rv.type.shape for rv in model.free_RVs}
    if any(None in shape for shape in shapes.values()):
        shapes = model.eval_rv_shapes()
    return {rv.name: labels_of(model, rv.name, shapes[rv.name]) for rv in model.free_RVs}


def labels_of(model: pm.Model, name: str, shape: tuple[int, ...]) -> Labels:
    dims = tuple(model.named_vars_to_dims.get(name, ()))
    dims = dims if len(dims) == len(shape) else (None,) * len(shape)
    # A dim that is used twice, or whose coords have another length, cannot label the axis.
    usable = (
        dim
        if dim not in dims[:axis] and len(model.coords.get(dim) or range(size)) == size
        else None
        for axis, (dim, size) in enumerate(zip(dims, shape, strict=True))
    )
    return Labels(name, tuple(map(int, shape)), tuple(usable), model.coords)


def free_inputs(model: pm.Model, graphs: Iterable[Any]) -> list[str]:
    """Name the free variables that these are computed from."""
    found = set(ancestors(graphs, blockers=model.basic_RVs))
    return [rv.name for rv in model.free_RVs if rv in found]


def require_continuous(model: pm.Model) -> None:
    if not any(is_continuous(rv) for rv in model.free_RVs):
        raise UnsupportedModelError(
            f"The model has no continuous free variable, only {model.free_RVs}, so it has no "
            "score. compute_ksd can still check its draws."
        )


def density_inputs(model: pm.Model) -> list[Any]:
    """Return every graph variable that the log density is built from."""
    observations = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return list(ancestors([*model.basic_RVs, *model.potentials, *observations]))


def model_fingerprint(model: pm.Model) -> str:
    """Hash the operations and data, to tell whether results were computed for this model."""
    return fingerprint(density_inputs(model))


def fingerprint(variables: Iterable[Any]) -> str:
    digest = xxhash.xxh3_128()
    for variable in variables:
        digest.update(f"{variable.name} {variable.owner and variable.owner.op}".encode())
        if isinstance(variable, Constant | SharedVariable):
            value = variable.data if isinstance(variable, Constant) else variable.get_value()
            if isinstance(value, np.ndarray | np.generic):
                digest.update(value.tobytes())
    return digest.hexdigest()

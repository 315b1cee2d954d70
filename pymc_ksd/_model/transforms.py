"""Choose for each variable a transform under which Stein's identity holds, and describe it."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.transforms import Chain, Transform, _default_transform

from pymc_ksd._model.graphs import as_plain, typed_like
from pymc_ksd._target.layout import Variable
from pymc_ksd._target.smoothness import point_mass_error
from pymc_ksd._types import Array
from pymc_ksd.errors import UnsupportedModelError

ELEMENTWISE = {"log": "log({})", "logodds": "logit({})", "log_exp_m1": "log(expm1({}))"}
WALLED = {("wishart", None), ("lkjcorr", "interval")}  # distributions and transforms in PyMC 5


class CutCircle(Transform):
    """Open the circle opposite `centre` and stretch it to the real line, by a logit."""

    name = "cut_circle"
    ndim_supp = 0

    def __init__(self, centre: Array) -> None:
        self.centre = centre

    def forward(self, value: Any, *inputs: Any) -> Any:
        angle = _wrapped(as_plain(value) - self.centre)
        return typed_like(value, 2 * pt.arctanh(angle / np.pi))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return typed_like(value, _wrapped(self.centre + np.pi * pt.tanh(as_plain(value) / 2)))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        plain = as_plain(value)
        return typed_like(value, np.log(2 * np.pi) - pt.softplus(plain) - pt.softplus(-plain))


def _wrapped(angle: Any) -> Any:
    return pt.arctan2(pt.sin(angle), pt.cos(angle))


def name_of(transform: Any) -> str | None:
    return None if transform is None else getattr(transform, "name", type(transform).__name__)


def valid_transform(rv: Any, transform: Any, draws: Sequence[Array]) -> Any:
    """Return the model's transform, or a better one where that leaves a wall or wraps around."""
    if isinstance(rv.owner.op, CensoredRV):
        raise point_mass_error(rv.name)
    name = name_of(transform)
    if name in (None, "ordered", "sumto1"):
        with warnings.catch_warnings(action="ignore"):  # a mixture warns if it has no default
            default = _default_transform(rv.owner.op, rv)
        if name != "ordered":
            transform = default or transform
        elif not transform.positive and _keeps_order(default, rv):
            transform = Chain([default, transform])
    if (str(getattr(rv.owner.op, "name", "")).lower(), name_of(transform)) in WALLED:
        raise UnsupportedModelError(
            f"{rv.name} must be positive definite, and its transform does not ensure that. Stein's "
            "identity fails at that wall. Use pm.LKJCholeskyCov, or PyMC 6."
        )
    if name_of(transform) == "circular":
        # Only two cuts are on offer, so that the draws' chance errors do not choose it.
        return CutCircle(np.where(np.cos(np.concatenate(draws)).mean(axis=0) < -0.2, np.pi, 0.0))
    return transform


def _keeps_order(transform: Any, rv: Any) -> bool:
    """Whether it applies one rising function to every element of the last axis."""
    if name_of(transform) != "interval":
        return name_of(transform) in ELEMENTWISE
    lower, upper = transform.args_fn(*rv.owner.inputs)
    bounds = [pt.as_tensor(bound) for bound in (lower, upper) if bound is not None]
    return lower is not None and all(bound.type.shape[-1:] in ((), (1,)) for bound in bounds)


def describe(
    rv: Any, transform: Any, shape: tuple[int, ...], backward: Callable[[Any, float], Array]
) -> tuple[Variable, Array]:
    """Say which elements these columns report, and give a template for the name of each.

    `backward(transform, u)` maps a constant u to the support.
    """
    name = name_of(transform)
    if name in ("simplex", "zerosum"):
        variable = Variable(rv.name, shape, extensions=_extensions(rv, transform, shape))
        template = "clr({})" if name == "simplex" else "{}"
        return variable, np.full(variable.reported_shape, template)
    if name == "cholesky-cov-packed":
        diagonal = np.isin(np.arange(shape[-1]), np.arange(1, shape[-1] + 1).cumsum() - 1)
        return Variable(rv.name, shape), np.broadcast_to(np.where(diagonal, "log({})", "{}"), shape)

    steps = transform.transform_list if name == "chain" else [transform]
    if name_of(steps[-1]) == "ordered" and len(steps) <= 2:
        ordered = steps[-1]
        _, inner = describe(rv, steps[0] if len(steps) == 2 else None, shape, backward)
        scales = np.char.replace("log_gap({})", "{}", inner).astype(object)
        first = "log({})" if ordered.positive else "{}"
        if inner.shape == shape:
            end = 0 if ordered.ascending else -1
            scales[..., end] = np.char.replace(first, "{}", inner[..., end])
            return Variable(rv.name, shape, reverse=not ordered.ascending), scales.astype(str)

    if name == "interval":
        low, nearly_low, nearly_high, high = (backward(transform, u) for u in (-80, -79, 79, 80))
        bounded_below, bounded_above = np.isclose(low, nearly_low), np.isclose(high, nearly_high)
        scales = np.select(
            [bounded_below & bounded_above, high < low, np.abs(low) < 1e-30, bounded_below],
            ["logit({})", "-log(upper - {})", "log({})", "log({} - lower)"],
            "{}",
        )
        return Variable(rv.name, shape, signs=np.where(high < low, -1.0, 1.0)), scales
    known = {None: "{}", "cut_circle": "angle({})"} | ELEMENTWISE
    if name not in known and getattr(transform, "ndim_supp", None) == 0:
        falls = backward(transform, 1.0) < backward(transform, 0.5)
        scales = np.where(falls, f"-{name}({{}})", f"{name}({{}})")
        return Variable(rv.name, shape, signs=np.where(falls, -1.0, 1.0)), scales
    return Variable(rv.name, shape), np.full(shape, known.get(name, f"{name}({{}})"))


def _extensions(rv: Any, transform: Any, shape: tuple[int, ...]) -> dict[int, Array]:
    """Recover all K centred log-ratios of a simplex, or all K elements of a zero-sum variable."""
    if hasattr(rv.type, "dims"):
        dims = [transform.core_dim] if transform.name == "simplex" else transform.dims
        axes = [rv.type.dims.index(dim) for dim in dims]
    else:
        axes = [axis % len(shape) for axis in getattr(transform, "zerosum_axes", [-1])]
    extensions = {}
    for axis in axes:
        size = shape[axis] + 1
        root = np.sqrt(size)
        most, last = (0.0, -1.0) if transform.name == "simplex" else (-1 / (root + size), -1 / root)
        extensions[axis] = np.append(np.full(size - 1, most), last)
    return extensions

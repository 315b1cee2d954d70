"""Choose for each variable a transform under which Stein's identity holds."""

import contextlib
import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Chain, Transform

from pymc_ksd._model.coding import Coding, Values, by_draw
from pymc_ksd._model.graphs import UNCOMPILED, as_plain, typed_like
from pymc_ksd._model.internals import default_transform
from pymc_ksd._target.target import EVALUATION_ERRORS
from pymc_ksd._types import Array
from pymc_ksd.errors import UnsupportedModelError

PROBE_SIZES = np.geomspace(0.01, 1e6, 96)  # of unconstrained values; a bound can be anywhere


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


@np.errstate(all="ignore")
def valid_coding(own: Coding, draws: Values) -> Coding:
    """Return the model's coding, or a better one where that leaves a wall or wraps around.

    A better one must reach the same values within the support. Without one, moves check the draws.
    """
    model, rv, x = own.model, own.rv, draws[own.rv.name]
    with warnings.catch_warnings(action="ignore"):  # a mixture warns if it has no default
        usual = default_transform(rv.owner.op, rv) or getattr(
            rv.owner.op, "default_transform", None
        )
    if not x.size or not np.isfinite(x).all():
        return own
    rows = np.linspace(0, len(x) - 1, len(PROBE_SIZES)).astype(int)
    values = {name: array[rows] for name, array in draws.items()}
    best = own if own.transform is usual else _without_walls(own, usual, values)
    if best.transform is not None and _wraps(best, values):
        # Only two cuts are on offer, so that the draws' chance errors do not choose it.
        return Coding(model, rv, CutCircle(np.where(np.cos(x).mean(axis=0) < -0.2, np.pi, 0.0)))
    if best.transform is not None and _folds(best, values):
        raise UnsupportedModelError(
            f"The transform of {rv.name} maps several unconstrained values to one draw, so the "
            "sampler's own values cannot be recovered. Use a transform that is one to one."
        )
    if best.transform is None and _is_constrained(rv, x):
        raise UnsupportedModelError(
            f"{rv.name} has a fixed sum or is symmetric, and no transform removes that constraint, "
            "so its draws have no density. Leave its default transform on, or use LKJCholeskyCov."
        )
    return best


def _folds(coding: Coding, values: Values) -> bool:
    u = np.random.default_rng(0).uniform(
        -3, 3, coding.forward(values[coding.rv.name], values).shape
    )
    again = coding.forward(coding.backward(u, values), values)
    return bool(np.mean(np.isfinite(again) & (np.abs(again - u) > 1)) > 0.2)


def _is_constrained(rv: Any, x: Array) -> bool:
    """Whether the draws vary but keep a sum or a symmetry, and the prior keeps the same."""
    invariants: list[Any] = [
        lambda v, axis=axis: v.sum(axis) for axis in range(1, x.ndim) if x.shape[axis] > 1
    ]
    if x.ndim > 2 and x.shape[-1] == x.shape[-2] > 1:
        invariants.append(lambda v: v - v.swapaxes(-1, -2))
    rounding = 1e-5 * np.ptp(x, axis=0).max()
    for invariant in (each for each in invariants if np.ptp(each(x), axis=0).max() < rounding):
        with contextlib.suppress(*EVALUATION_ERRORS):
            prior = pm.draw(as_plain(rv), random_seed=0, mode=UNCOMPILED)[None]
            return np.allclose(invariant(prior), invariant(x[:1]), atol=10 * rounding)
    return False


def _without_walls(own: Coding, usual: Any, values: Values) -> Coding:
    """The range of the distribution's `usual` transform stands for its support."""
    support = Coding(own.model, own.rv, usual)
    points, finite = _probes(own, values)
    inside = support.reaches(points, values) & finite
    if not np.isnan(points[PROBE_SIZES < 1]).any() and np.array_equal(inside, finite):
        return own
    for steps in ([usual], [usual, own.transform]):
        try:
            other = Coding(own.model, own.rv, Chain(steps)) if len(steps) > 1 else support
            others, sound = _probes(other, values)
            if (
                own.reaches(others, values)[sound].all()
                and other.reaches(points, values)[inside].all()
                and other.reaches(values[own.rv.name], values).all()
            ):
                return other
        except (*EVALUATION_ERRORS, AttributeError, TypeError):  # the two do not fit together
            continue
    return own


def _probes(coding: Coding, values: Values) -> tuple[Array, Array]:
    """Return points all over the coding's range, and mark those that did not overflow."""
    u = coding.forward(values[coding.rv.name], values)
    u = (np.random.default_rng(0).standard_normal(u.shape).T * PROBE_SIZES).T
    points = coding.backward(u, values)
    return points, ~by_draw(~np.isfinite(points))


def _wraps(coding: Coding, values: Values) -> bool:
    u = coding.forward(values[coding.rv.name], values)
    u = np.random.default_rng(0).uniform(-1, 1, u.shape)
    here, turned, opposite = (coding.backward(u + turn, values) for turn in (0, 2 * np.pi, 2))
    return bool(np.all(np.abs(turned - here) < 1e-4) and np.all(np.abs(opposite - here) > 1))

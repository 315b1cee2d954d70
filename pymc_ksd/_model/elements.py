"""Find which element each unconstrained column stands for, its direction, and what to call it."""

from typing import Any

import numpy as np

from pymc_ksd._model.coding import Coding, Values, name_of
from pymc_ksd._model.transforms import CutCircle
from pymc_ksd._target.layout import Variable
from pymc_ksd._types import Array

# Only the words go by a transform's name. One that is not listed is called by that name.
WORDS = {
    **dict.fromkeys([None, "zerosum", "sumto1", "circular"], "{}"),
    "logodds": "logit({})",
    "log_exp_m1": "log(expm1({}))",
    "cut_circle": "angle({})",
    "simplex": "clr({})",
    "ordered": "log_gap({})",
    "partial_order": "log_gap({})",
}
N_NUDGES = 61  # elements this far apart are nudged together; a prime, so that they share no axis


@np.errstate(all="ignore")
def describe(coding: Coding, shape: tuple[int, ...], values: Values) -> tuple[Variable, Array]:
    """Return the columns' layout, and a template for each element's name, such as "log({})"."""
    name, transform = coding.rv.name, coding.transform
    if transform is None:
        return Variable(name, shape), np.full(shape, "{}")
    first = {name: array[:1] for name, array in values.items()}
    u = np.random.default_rng(0).uniform(0.1, 0.3, (1, *shape))
    x = coding.backward(u, first)
    steps = _steps(transform)
    if x.ndim != u.ndim:
        return Variable(name, shape), np.full(shape, f"{name_of(steps[0])}({{}})")
    if x.shape != u.shape and (whole := _whole(name, u, x)):
        return whole[0], np.full(x.shape[1:], whole[1])

    reverse, slopes, alone = _slopes(coding, x, first)
    scales = np.full(shape, "{}", dtype=object)
    for step in steps:
        words = _words(
            coding if step is transform else Coding(coding.model, coding.rv, step), x, first
        )
        words = words if words.shape == shape else words.flat[0]
        if name_of(step) in ("ordered", "partial_order"):  # the least element has no gap
            words = np.where(alone, "log({})" if getattr(step, "positive", 0) else "{}", words)
        scales = np.frompyfunc(lambda outer, inner: outer.replace("{}", inner), 2, 1)(words, scales)
    scales = np.where(slopes < 0, "-" + np.asarray(scales, dtype=object), scales).astype(str)
    signs, circular = np.where(slopes < 0, -1.0, 1.0), isinstance(transform, CutCircle)
    return Variable(name, shape, signs, reverse=reverse, circular=circular), scales


def _steps(transform: Any) -> list[Any]:
    chained = getattr(transform, "transform_list", None)
    return [step for part in chained for step in _steps(part)] if chained else [transform]


def _whole(name: str, u: Array, x: Array) -> tuple[Variable, str] | None:
    """Find a linear map from K − 1 columns to all K elements, or to their centred logs."""
    axes = {axis: size for axis, size in enumerate(x.shape[1:]) if size != u.shape[1 + axis]}
    logs = np.log(x) - np.log(x).mean(axis=tuple(1 + axis for axis in axes), keepdims=True)
    for template, elements in (("{}", x), ("clr({})", logs)):
        extensions = {
            axis: np.append(np.full(size - 1, -1 / (size**0.5 + size)), -(size**-0.5))
            if elements is x
            else np.append(np.zeros(size - 1), -1.0)
            for axis, size in axes.items()
        }
        variable = Variable(name, u.shape[1:], extensions=extensions)
        if variable.reported_shape == x.shape[1:] and np.allclose(
            variable.report(u.reshape(1, -1), squared=False).ravel(), elements.ravel(), atol=1e-4
        ):
            return variable, template
    return None


def _slopes(coding: Coding, x: Array, first: Values) -> tuple[bool, Array, Array]:
    """Nudge each element up, and see what its own column does.

    Return whether the columns run against the last axis, each one's change, and whether it followed
    no other element.
    """
    count = min(x.size, N_NUDGES)
    nudged = (np.arange(x.size) % count == np.arange(count)[:, None]).reshape(count, *x.shape[1:])
    u = coding.forward(x, first)
    step = 1e-3 * np.abs(coding.backward(u + 0.1, first) - x).max()
    values = {name: array.repeat(count, axis=0) for name, array in first.items()}
    change = np.nan_to_num(coding.forward(x + step * nudged, values) - u)
    nudged = nudged[tuple(map(slice, change.shape))]
    reverse = bool(x.ndim > 1 and not (change * nudged).any(axis=0).all())
    reverse = reverse and bool((change[..., ::-1] * nudged).any(axis=0).all())
    change = change[..., ::-1] if reverse else change
    return reverse, (change * nudged).sum(axis=0), ~(change * ~nudged).any(axis=0)


def _words(coding: Coding, x: Array, first: Values) -> Array:
    """Name one step's function of each element, apart from its sign."""
    name = name_of(coding.transform)
    if name not in ("interval", "cholesky-cov-packed"):
        return np.full(x.shape[1:], WORDS.get(name, f"{name}({{}})"))
    ends = [coding.backward(np.full_like(x, u), first)[0] for u in (-80, -79, 79, 80)]
    flat_start, flat_end = np.isclose(*ends[:2]), np.isclose(*ends[2:])
    return np.select(
        [flat_start & flat_end, ends[3] < ends[0], np.abs(ends[0]) < 1e-30, flat_start],
        ["logit({})", "log(upper - {})", "log({})", "log({} - lower)"],
        "{}",
    )

"""Gather what a PyMC model knows into a Target."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator

from pymc_ksd._model.density import Density
from pymc_ksd._model.graphs import as_plain, at_each_draw
from pymc_ksd._model.hierarchies import hierarchies
from pymc_ksd._model.structure import is_continuous
from pymc_ksd._model.transforms import name_of
from pymc_ksd._target.layout import Layout, Variable
from pymc_ksd._target.target import EVALUATION_ERRORS, Target
from pymc_ksd._types import Array


def target_of_model(
    model: pm.Model, transforms: Mapping[str, Any], variables: Sequence[Variable], density: Density
) -> Target:
    continuous = Layout(tuple(v for v in variables if is_continuous(model[v.name])))
    others = (v for v in variables if not is_continuous(model[v.name]))
    discrete = Layout(tuple(replace(v, n_categories=_n_categories(model[v.name])) for v in others))
    prior = functools.partial(_prior, model, transforms, continuous)
    centred = hierarchies(model, transforms, Layout(continuous.variables + discrete.variables))
    return Target(
        continuous,
        discrete,
        log_density=density,
        epsilon=density.epsilon,
        prior=prior,
        terms=density.terms,
        hierarchies=tuple(centred),
        rough=density.no_gradient,
        much_data=density.much_data,
    )


def _n_categories(rv: Any) -> int:
    kind = getattr(rv.owner.op, "name", None)
    if kind == "categorical":
        return int(rv.owner.inputs[-1].shape[-1].eval(mode="FAST_COMPILE"))
    return 2 if kind == "bernoulli" else 0


@np.errstate(all="ignore")
def _prior(
    model: pm.Model, transforms: Mapping[str, Any], layout: Layout, count: int, rng: Generator
) -> Array | float:
    try:
        outputs = [as_plain(rv) for rv in model.free_RVs]
        prior = pm.draw(outputs, count, random_seed=rng, mode="FAST_COMPILE")
    except EVALUATION_ERRORS:  # which include a flat prior's NotImplementedError
        return np.nan
    values = dict(zip((rv.name for rv in model.free_RVs), prior, strict=True))
    columns = []
    for name in (variable.name for variable in layout.variables):
        rv, array, transform = model[name], values[name], transforms[name]
        if transform is not None:
            steps = getattr(transform, "transform_list", [transform])
            if name_of(steps[-1]) == "ordered":  # a prior draw ignores the order
                array = np.sort(array)[..., :: 1 if steps[-1].ascending else -1]
            array = at_each_draw(model, transform.forward, rv, rv, array, values)
        columns.append(array.reshape(count, -1))
    return np.hstack(columns)

"""Offer the array checks all that the model knows beyond its scores."""

import functools
import math

import numpy as np
import pymc as pm

from pymc_ksd._model.density import EVALUATION_ERRORS
from pymc_ksd._model.graphs import as_plain, at_each_draw
from pymc_ksd._model.scored import Scored, layout_of
from pymc_ksd._model.transforms import name_of
from pymc_ksd.arrays._discrete import Discrete
from pymc_ksd.arrays._target import Target
from pymc_ksd.arrays._types import Array

N_STARTS = 128
GRADIENTS_PER_START = 10  # most climbs reach the draws in about this many


def target_of(scored: Scored, model: pm.Model, search_budget: int | None) -> Target:
    budget = len(scored.draws) if search_budget is None else search_budget
    # By default the search stops early on an easy model; a budget that was asked for is spent.
    count = N_STARTS if search_budget is None else budget // GRADIENTS_PER_START + 1
    starts = functools.partial(_dispersed_starts, scored, model, count)
    discrete = _discrete(scored, model) if scored.discrete else None
    return Target(scored.layout, scored.logp, scored.log_density, starts, budget, discrete)


def _discrete(scored: Scored, model: pm.Model) -> Discrete:
    def n_categories(name: str) -> int:
        rv = model[name]
        kind = getattr(rv.owner.op, "name", None)
        if kind == "categorical":
            return int(rv.owner.inputs[-1].shape[-1].eval(mode="FAST_COMPILE"))
        return 2 if kind == "bernoulli" else 0

    sizes = [math.prod(free.tested.variable.shape) for free in scored.discrete.values()]
    return Discrete(
        scored.discrete_draws,
        layout_of(scored.discrete).elements,
        np.repeat([n_categories(name) for name in scored.discrete], sizes),
        scored.logp,
        lambda values, origins: scored.density(scored.draws[origins], values)[0],
    )


def _dispersed_starts(
    scored: Scored, model: pm.Model, count: int, rng: np.random.Generator
) -> Array:
    """Draw from the prior where that works, and otherwise scatter widely around the draws."""
    reach = 10 ** rng.uniform(0.5, 2, (count, 1)) * scored.draws.std(axis=0)
    scattered = scored.draws.mean(axis=0) + reach * rng.standard_normal(reach.shape)
    try:
        with np.errstate(all="ignore"):
            outputs = [as_plain(rv) for rv in model.free_RVs]
            prior = pm.draw(outputs, count, random_seed=rng, mode="FAST_COMPILE")
    except EVALUATION_ERRORS:  # which include a flat prior's NotImplementedError
        return scattered
    values = dict(zip((rv.name for rv in model.free_RVs), prior, strict=True))
    columns = []
    for name, free in scored.continuous.items():
        rv, array, transform = model[name], values[name], free.transform
        if transform is not None:
            steps = getattr(transform, "transform_list", [transform])
            if name_of(steps[-1]) == "ordered":  # a prior draw ignores the order
                array = np.sort(array)[..., :: 1 if steps[-1].ascending else -1]
            array = at_each_draw(model, transform.forward, rv, rv, array, values)
        columns.append(array.reshape(count, -1))
    starts = np.hstack(columns)
    return np.where(np.isfinite(starts), starts, scattered)

"""Gather what a PyMC model knows into a Target."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator
from pytensor.graph import ancestors

from pymc_ksd._model.coding import Coding
from pymc_ksd._model.evaluations import Evaluations
from pymc_ksd._model.graphs import UNCOMPILED, as_plain, lowered
from pymc_ksd._model.hierarchies import hierarchies
from pymc_ksd._model.structure import free_inputs, is_continuous
from pymc_ksd._target.layout import Layout, Variable
from pymc_ksd._target.target import EVALUATION_ERRORS, Target
from pymc_ksd._types import Array

MAX_STATES = 200


def target_of_model(
    model: pm.Model,
    codings: Mapping[str, Coding],
    variables: Sequence[Variable],
    evaluate: Evaluations,
) -> Target:
    continuous = Layout(tuple(v for v in variables if is_continuous(model[v.name])))
    others = (v for v in variables if not is_continuous(model[v.name]))
    discrete = Layout(tuple(replace(v, n_categories=_n_categories(model[v.name])) for v in others))
    prior = functools.partial(_prior, model, codings, continuous)
    centred = hierarchies(model, codings, Layout(continuous.variables + discrete.variables))
    return Target(
        continuous,
        discrete,
        log_density=evaluate,
        epsilon=evaluate.density.epsilon,
        prior=prior,
        terms=evaluate.density.terms,
        hierarchies=tuple(centred),
        parents={rv.name: free_inputs(model, rv.owner.inputs) for rv in model.free_RVs},
        rough=evaluate.density.no_gradient,
        much_data=evaluate.evaluator.much_data,
    )


def with_index_ranges(target: Target, point: Array, discrete: Array) -> Target:
    """Find variables that serve as a bare index, as a Markov chain's states do.

    Their density wraps around below zero, where it should end. Moves among categories stay clear.
    """
    variables, layout = [], target.discrete
    for variable, run in zip(layout.variables, layout.columns, strict=True):

        def at(value: int, column: int = run.stop - 1) -> float:
            changed = discrete.copy()
            changed[0, column] = value
            return target.at(point, changed).logp[0]

        if (
            not variable.n_categories
            and discrete[0, run].min() >= 0
            and np.isfinite(below := at(-1))
        ):
            count = next((value for value in range(MAX_STATES) if np.isnan(at(value))), 0)
            variable = replace(
                variable, n_categories=count * bool(count and at(count - 1) == below)
            )
        variables.append(variable)
    return replace(target, discrete=Layout(tuple(variables)))


def _n_categories(rv: Any) -> int:
    """A wrong count would only waste moves."""
    drawn = (v.owner for v in ancestors([lowered(rv)]) if v.owner)
    node = next((node for node in drawn if hasattr(node.op, "ndim_supp")), rv.owner)
    kind = getattr(node.op, "name", None)
    if kind == "categorical":
        return int(node.inputs[-1].shape[-1].eval(mode=UNCOMPILED))
    return 2 if kind == "bernoulli" else 0


@np.errstate(all="ignore")
def _prior(
    model: pm.Model, codings: Mapping[str, Coding], layout: Layout, count: int, rng: Generator
) -> Array | float:
    try:
        outputs = [as_plain(rv) for rv in model.free_RVs]
        prior = pm.draw(outputs, count, random_seed=rng, mode=UNCOMPILED)
    except EVALUATION_ERRORS:  # which include a flat prior's NotImplementedError
        return np.nan
    values = dict(zip((rv.name for rv in model.free_RVs), prior, strict=True))
    columns = []
    for name in (variable.name for variable in layout.variables):
        coded = codings[name].forward(values[name], values)
        # A prior draw ignores any order that the transform imposes.
        for order in (1, -1):
            if np.isnan(coded).any() and values[name].ndim > 1:
                again = codings[name].forward(np.sort(values[name])[..., ::order], values)
                coded = again if np.isnan(again).sum() < np.isnan(coded).sum() else coded
        columns.append(coded.reshape(count, -1))
    return np.hstack(columns)

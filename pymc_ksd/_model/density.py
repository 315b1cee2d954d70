"""The compiled log density and score, in unconstrained space and with the Jacobian."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes, rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Constant, ancestors, clone_replace, graph_replace

from pymc_ksd._model.graphs import as_plain, typed_like
from pymc_ksd._model.structure import density_inputs, is_continuous
from pymc_ksd._model.unconstrain import value_variable
from pymc_ksd.arrays._types import Array
from pymc_ksd.arrays._workers import on_executor
from pymc_ksd.errors import UnsupportedModelError

# How an Op says that it cannot be evaluated at a point, as when a Cholesky factor fails.
EVALUATION_ERRORS = (ArithmeticError, AssertionError, IndexError, RuntimeError, ValueError)
POINTS_PER_TASK = 16


class Density:
    """A model's log density over a flat vector of continuous values and one of discrete values."""

    def __init__(
        self,
        model: pm.Model,
        transforms: Mapping[str, Any],
        shapes: Mapping[str, tuple[int, ...]],
        compile_kwargs: Mapping[str, Any],
    ) -> None:
        variables = {rv.name: value_variable(rv, transforms[rv.name]) for rv in model.free_RVs}
        terms = _log_density_terms(model, variables, transforms)
        continuous = [rv.name for rv in model.free_RVs if is_continuous(rv)]
        discrete = [name for name in variables if name not in continuous]
        dtypes = ["float64", *(variables[name].dtype for name in continuous)]
        self.epsilon = max(float(np.finfo(dtype).eps) for dtype in dtypes)
        self.last_error: Exception | None = None

        self._inputs = [pt.dvector("point"), pt.lvector("discrete")]
        pieces = {}
        for flat, names in zip(self._inputs, (continuous, discrete), strict=True):
            start = 0
            for name in names:
                shape = shapes[name]
                piece = flat[start : start + math.prod(shape)].reshape(shape)
                pieces[variables[name]] = typed_like(variables[name], piece)
                start += math.prod(shape)
        totals = graph_replace(list(terms.values()), pieces, strict=False)
        self._terms = dict(zip(terms, totals, strict=True))

        logp = _with_stable_logits(rewrite_pregrad(pt.sum(totals)))
        try:
            score = self._gradient(logp)
        except (NotImplementedError, NullTypeGradError) as error:
            raise self._no_gradient(error) from error
        with model:  # pm.compile reads check_bounds from the context
            self._function = pm.compile(
                self._inputs, [logp, score], **{"on_unused_input": "ignore", **compile_kwargs}
            )
        self._function.trust_input = True
        self._spread = on_executor(self._evaluate)

    def __call__(self, points: Array, discrete: Array) -> tuple[Array, Array]:
        """Return log densities and scores; NaN where the model cannot be evaluated."""
        if self._spread is None or len(points) <= POINTS_PER_TASK:
            return self._evaluate((points, discrete))
        cuts = range(POINTS_PER_TASK, len(points), POINTS_PER_TASK)
        batches = zip(np.split(points, cuts), np.split(discrete, cuts), strict=True)
        logp, scores = zip(*self._spread(batches), strict=True)
        return np.concatenate(logp), np.concatenate(scores)

    @property
    def batch_size(self) -> int:
        """How many points to pass at once, to keep workers busy and a progress bar moving."""
        return 100 if self._spread is None else 64 * POINTS_PER_TASK

    def _evaluate(self, batch: tuple[Array, Array]) -> tuple[Array, Array]:
        points, discrete = (np.require(rows, requirements=["C", "A", "W"]) for rows in batch)
        logp, scores = np.empty(len(points)), np.empty(points.shape)
        with np.errstate(all="ignore"):
            for row in range(len(points)):
                try:
                    logp[row], scores[row] = self._function(points[row], discrete[row])
                except EVALUATION_ERRORS as error:
                    logp[row], scores[row], self.last_error = np.nan, np.nan, error
        return logp, scores

    def terms(self, point: Array, discrete: Array) -> dict[str, float]:
        """Return each variable's and Potential's share of the log density, for error messages."""
        shares = {}
        with np.errstate(all="ignore"):
            for name, function in self._term_functions.items():
                try:
                    shares[name] = float(function(point, discrete))
                except EVALUATION_ERRORS:
                    shares[name] = np.nan
        return shares

    @functools.cached_property
    def _term_functions(self) -> dict[str, Any]:
        mode = pytensor.compile.Mode("py", "fast_compile").including("stabilize")
        return {
            name: pytensor.function(self._inputs, term, mode=mode, on_unused_input="ignore")
            for name, term in self._terms.items()
        }

    def _gradient(self, total: Any) -> Any:
        return pytensor.grad(total, self._inputs[0], disconnected_inputs="ignore")

    def _no_gradient(self, error: Exception) -> UnsupportedModelError:
        lacking = []
        for name, term in self._terms.items():
            try:
                self._gradient(rewrite_pregrad(term))
            except (NotImplementedError, NullTypeGradError):
                lacking.append(name)
        return UnsupportedModelError(
            f"The log density of {', '.join(lacking)} has no gradient "
            f"({str(error).strip() or 'an Op does not define one'}), so there is no score. Give "
            "the Op a gradient, or pass your own scores to pymc_ksd.arrays.ksd_test."
        )


def _with_stable_logits(graph: Any) -> Any:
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


def _log_density_terms(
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

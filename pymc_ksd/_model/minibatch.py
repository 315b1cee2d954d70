"""Take a density of random minibatches to its mean, which is what a fit to them aims at."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors, vectorize_graph

from pymc_ksd._model.graphs import UNCOMPILED
from pymc_ksd._model.internals import MinibatchOp
from pymc_ksd.errors import UnsupportedModelError


def on_all_batches(name: str, term: Any, point: Mapping[Any, Any]) -> Any:
    """Average the term over batches that cover the data. `point` is a place to try it."""
    if not _minibatches(term):
        return term
    in_order, shuffled = (_averaged(term, shuffle) for shuffle in (False, True))
    first, second = [
        g.eval(point, mode=UNCOMPILED, on_unused_input="ignore") for g in (in_order, shuffled)
    ]
    if not np.isclose(
        first, second, rtol=1e-4 if term.dtype == "float32" else 1e-9, equal_nan=True
    ):
        raise UnsupportedModelError(
            f"The log density of {name} is not a sum over the rows of one Minibatch, so the full "
            "data have no posterior that matches it. Pass a model that holds the full data."
        )
    return in_order


def _minibatches(term: Any) -> list[Any]:
    return [v for v in ancestors([term]) if v.owner and isinstance(v.owner.op, MinibatchOp)]


def _averaged(term: Any, shuffle: bool) -> Any:
    """A batch of the first row alone, with a negative weight, cancels the last batch's padding."""
    rng, orders, stacks, weights = np.random.default_rng(0), {}, {}, np.ones(1)
    for batch in _minibatches(term):
        data, stream = batch.owner.inputs[batch.index], batch.owner.inputs[-1]
        if stream not in orders:
            total, size = (int(v.shape[0].eval(mode=UNCOMPILED)) for v in (data, batch))
            rows, padding = rng.permutation(total) if shuffle else np.arange(total), -total % size
            orders[stream] = np.r_[rows, np.zeros(padding + size, int)].reshape(-1, size)
            weights = np.r_[np.ones(len(orders[stream]) - 1), -padding / size] * size / total
        stacks[batch] = data[orders[stream]]
    if len({order.shape for order in orders.values()}) > 1:
        raise UnsupportedModelError(
            "One term of the log density reads minibatches of unlike sizes. Give each its own "
            "variable or Potential, or pass a model that holds the full data."
        )
    return pt.dot(vectorize_graph(term, stacks), weights.astype(term.dtype))

"""Recover what a trace leaves out or leaves open, by asking the model."""

from collections.abc import Sequence

import numpy as np
import pymc as pm

from pymc_ksd._model.coding import Coding, Values
from pymc_ksd._model.graphs import OnDraws
from pymc_ksd._model.terms import log_density_terms
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._types import Array

N_TRIED = 32  # draws; a reading that is wrong enough to matter loses much density at each


@np.errstate(all="ignore")
def solved_from(stored: Array, graph: OnDraws, name: str, known: Values) -> Array | None:
    """Solve a Deterministic such as mu + tau * z for `name`. None if it is not of that form."""

    def at(rows: Array) -> Array:
        return graph({**known, name: rows})[0]

    start = at(np.zeros_like(stored))
    if start.shape != stored.shape:
        return None
    slope = at(np.ones_like(stored)) - start
    trial = np.random.default_rng(0).normal(size=stored.shape)
    error = np.abs(at(trial) - start - slope * trial)
    # NaN passes, so that it is reported as such.
    return (
        None if np.any(error > 1e-4 * (np.abs(start) + np.abs(slope))) else (stored - start) / slope
    )


@np.errstate(all="ignore")
def likeliest(model: pm.Model, readings: Sequence[Values]) -> int:
    """Choose among ways to read one trace the one to which the model gives most density."""
    codings = {rv.name: Coding(model, rv, None) for rv in model.free_RVs}
    shapes = {name: rows.shape[1:] for name, rows in readings[0].items()}
    total = sum(log_density_terms(model, codings, shapes).values())
    density = OnDraws(model, [total], *(coding.variable for coding in codings.values()))
    rows = spaced(len(next(iter(readings[0].values()))), N_TRIED)
    heights = [density({}, *(values[name][rows] for name in codings))[0] for values in readings]
    return int(np.argmax(np.median(np.nan_to_num(heights, nan=-np.inf), axis=1)))

"""Store a run's causes, and the points that show the first of them."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._chains.mixing import adrift
from pymc_ksd._check.causes.run import LOG_DENSITY, Cause, Run
from pymc_ksd._moves.walkers import N_WALKERS
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._types import Array

N_SHOWN = 1500  # draws; more only blot the plot


def described(run: Run, causes: list[Cause]) -> dict[str, Any]:
    """A cause that `stands` is given even for draws that are right, since the sampler laboured."""
    fields = "variables", "text", "remedy", "advice"
    return {
        "causes": [
            {name: getattr(cause, name) for name in fields}
            | {"stands": run.labours and cause.stands}
            for cause in causes
        ],
        "divergences": _divergences(run),
    }


def _divergences(run: Run) -> dict[str, Any]:
    """Count them, and name the element at one end of which they gather, if there is one."""
    rows, layout = run.record.diverging, run.case.target.layout
    if len(rows) < 2:
        return {"count": len(rows), "place": ""}
    diverged, middle = (
        layout.report(run.draws[rows[spaced(len(rows), N_SHOWN)]].values),
        np.median(layout.report(run.some.values), axis=0),
    )
    z = np.sign(diverged - middle).sum(axis=0) / np.sqrt(len(diverged))
    element = int(np.abs(z).argmax())
    gathered = abs(z[element]) > np.sqrt(2 * np.log(100 * len(z)))
    return {
        "count": len(rows),
        "place": f"{'high' if z[element] > 0 else 'low'} {run.label(element)}" * bool(gathered),
    }


def picture(run: Run, cause: Cause) -> xr.Dataset:
    diverging = run.record.diverging
    rows = np.union1d(
        spaced(run.draws.n_draws, N_SHOWN), diverging[spaced(len(diverging), N_SHOWN)]
    )

    def coordinates(values: Array, logp: Array) -> Array:
        return np.column_stack([run.case.target.layout.report(values), logp])[:, cause.axes]

    own, posterior = run.draws[rows], np.empty((0, 2))
    if run.case.has_walked:
        walked = run.case.walk.draws
        points = coordinates(walked.values, walked.logp)
        if not adrift(points.reshape(N_WALKERS, -1, 2)).any():
            posterior = points[spaced(len(points), N_SHOWN)]
    names = ["log density" if axis == LOG_DENSITY else run.label(axis) for axis in cause.axes]
    group = xr.Dataset(
        {
            "draws": (("point", "axis"), coordinates(own.values, own.logp)),
            "diverging": ("point", np.isin(rows, diverging).astype(np.int8)),
        },
        {"axis": np.array(names, dtype=object)},
    )
    return group.assign(posterior=(("walked", "axis"), posterior)) if len(posterior) else group

"""What a trace records of the sampler that made it."""

import importlib.util
import inspect
import re
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._check.causes.run import Record
from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import SAMPLE_DIMS, at_same_draws

NUTS_STATS = "n_steps", "diverging", "reached_max_treedepth", "maxdepth_reached"
STEP_STATS = "accept", "accepted", "nstep_in", "p_jump", "lp"


def sampler_stats(trace: Trace, posterior: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the statistics at the posterior's draws, without a ZarrTrace's prefixes."""
    stats = at_same_draws(get_group(trace, "sample_stats"), posterior)
    return {re.sub(r"^sampler_\d+__", "", str(name)): array for name, array in stats.items()}


def sampling_seconds(trace: Trace) -> float:
    """Return the time that the sampler stored, or NaN. Each has its own place for it."""
    stored = get_group(trace, "sample_stats").attrs | get_group(trace, "posterior").attrs
    pathfinder = get_group(trace, "pathfinder").get("compute_time", np.nan)
    return float(stored.get("sampling_time", stored.get("_t_sampling", pathfinder)))


def record_of(trace: Trace, posterior: xr.Dataset) -> Record:
    stats = {
        name: array.transpose(*SAMPLE_DIMS, ...).values.reshape(
            array.sizes["chain"] * array.sizes["draw"], -1
        )
        for name, array in sampler_stats(trace, posterior).items()
        if set(SAMPLE_DIMS) <= set(array.dims) and name in (*NUTS_STATS, *STEP_STATS)
    }
    kind: Any = "nuts" if "n_steps" in stats else "chain" if stats else "unknown"
    kind = "fit" if kind == "unknown" and {"fit", "pathfinder"} & set(trace) else kind
    unknown = np.full((1, 1), np.nan)
    saturated = stats.get("reached_max_treedepth", stats.get("maxdepth_reached", unknown))
    return Record(
        kind,
        np.flatnonzero(stats.get("diverging", np.zeros((1, 1))).any(axis=1)),
        float(stats.get("n_steps", unknown).sum(axis=1).mean()),
        float(saturated.mean()),
        float(posterior.attrs.get("tuning_steps", np.nan)),
        dense_call,
    )


def dense_call() -> str:
    """Spell the call for the installed PyMC and nutpie, which have each renamed the argument."""
    modern = not version("pymc").startswith("5.")
    if not importlib.util.find_spec("nutpie"):
        return 'pm.sample(nuts_sampler="pymc", init="jitter+adapt_full")'
    parameters = inspect.signature(importlib.import_module("nutpie").sample).parameters
    setting = (
        '"adaptation": "low_rank"'
        if "adaptation" in parameters
        else '"low_rank_modified_mass_matrix": True'
    )
    keyword = "nuts" if modern else "nuts_sampler_kwargs"
    return f'pm.sample(nuts_sampler="nutpie", {keyword}={{{setting}}})'

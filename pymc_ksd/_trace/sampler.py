"""What a trace records of the sampler that made it."""

import re

import numpy as np
import xarray as xr

from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import at_same_draws


def sampler_stats(trace: Trace, posterior: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the statistics at the posterior's draws, without a ZarrTrace's prefixes."""
    stats = at_same_draws(get_group(trace, "sample_stats"), posterior)
    return {re.sub(r"^sampler_\d+__", "", str(name)): array for name, array in stats.items()}


def sampling_seconds(trace: Trace) -> float:
    """Return the time that the sampler stored, or NaN. Each has its own place for it."""
    stored = get_group(trace, "sample_stats").attrs | get_group(trace, "posterior").attrs
    pathfinder = get_group(trace, "pathfinder").get("compute_time", np.nan)
    return float(stored.get("sampling_time", stored.get("_t_sampling", pathfinder)))

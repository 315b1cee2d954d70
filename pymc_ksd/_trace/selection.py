"""Make a new trace from some of a trace's draws."""

import re

import numpy as np
import xarray as xr

from pymc_ksd._trace.containers import Trace, from_groups, get_group
from pymc_ksd._trace.labels import SAMPLE_DIMS, at_same_draws, by_chain_and_draw
from pymc_ksd._trace.results import GROUPS, PICTURE, REFERENCE
from pymc_ksd._trace.scored import CHOSEN
from pymc_ksd._types import Array


def select_draws(trace: Trace, chosen: Array) -> Trace:
    """Keep these flattened draws, as one chain, in each group that goes with the posterior's."""
    posterior = by_chain_and_draw(get_group(trace, "posterior"))
    rows = np.divmod(chosen, posterior.sizes["draw"])
    indexers = {dim: xr.Variable("draw", row) for dim, row in zip(SAMPLE_DIMS, rows, strict=True)}
    sources = {
        name: ("draw", posterior.get_index(dim)[row])
        for name, dim, row in zip(("source_chain", CHOSEN), SAMPLE_DIMS, rows, strict=True)
    }
    groups = {}
    for name in trace:
        group = get_group(trace, name)
        # Data, prior draws and warm-up draws are not the posterior's, whatever their dims' names.
        unrelated = re.search("_data$|(?<!log_)prior|^warmup", name)
        matched = xr.Dataset() if unrelated else at_same_draws(group, posterior)
        if matched:
            kept = matched.drop_vars(SAMPLE_DIMS, errors="ignore").isel(indexers)
            kept = kept.transpose("draw", ...).expand_dims(chain=[0])
            groups[name] = kept.assign_coords({"draw": np.arange(len(chosen)), **sources})
        elif name not in (*GROUPS, REFERENCE, PICTURE):
            groups[name] = group
    return from_groups(groups, like=trace)

"""Why a run is wrong or wasteful. Each finder takes a Run, and yields the causes that it sees."""

import numpy as np

from pymc_ksd._check.causes import approximations, chains, geometry, hierarchies
from pymc_ksd._check.causes.run import Cause, Run
from pymc_ksd._runtime.blas import one_blas_thread

# The first that finds anything ends the search, since its fault makes the later ones' symptoms.
FINDERS = (
    chains.copies,
    approximations.collapse,
    approximations.limits,
    geometry.improper,
    geometry.correlation_of_a_random_walk,
    chains.warm_up,
    chains.modes,
    hierarchies.funnels,
    chains.stuck,
    geometry.ridge,
    geometry.correlation,
    chains.separation,
    chains.short_tuning,
    geometry.heavy_tails,
    chains.bias,
    chains.few_draws,
)


@np.errstate(all="ignore")
def causes_of(run: Run) -> list[Cause]:
    if not (run.faulty or run.labours) or run.case.chosen:
        return []
    with one_blas_thread(spare_scipy=run.case.target.much_data):
        return next(filter(None, (list(find(run)) for find in FINDERS)), [])

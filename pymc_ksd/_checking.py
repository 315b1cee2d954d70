"""Check scored draws, without blaming them for a fault of the model's."""

import numpy as np
import pymc as pm

from pymc_ksd._model.scored import Scored
from pymc_ksd._model.target import target_of
from pymc_ksd._model.validity import require_identity, require_no_break
from pymc_ksd._trace.results import CHOSEN
from pymc_ksd.arrays._check import SUSPICIOUS, Check
from pymc_ksd.arrays._types import Track
from pymc_ksd.kernels import Kernel

LONG_SEARCH = 2048  # segments


def check_scored(
    scored: Scored,
    model: pm.Model,
    kernel: Kernel,
    seed: int,
    search_budget: int | None,
    track: Track,
    measure: bool,
) -> Check:
    rng = np.random.default_rng(seed)
    (probe_rng,) = rng.spawn(1)
    target, chosen = target_of(scored, model, search_budget), CHOSEN in scored.posterior.coords
    with scored.density.blas_threads():
        require_identity(scored, probe_rng)
        check = Check(*scored.chains, target, kernel, rng, track, chosen)
        if check.p_value <= SUSPICIOUS:
            require_no_break(scored, LONG_SEARCH, probe_rng)
        if measure:
            check.measure()
    return check

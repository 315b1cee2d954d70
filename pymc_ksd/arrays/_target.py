"""What a check may know of the target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._discrete import Discrete
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._types import Array, LogDensity


@dataclass(frozen=True)
class Target:
    """What is known of the target beyond its scores at the draws. Each part allows more checks."""

    layout: Layout
    logp: Array | None = None
    log_density: LogDensity | None = None
    starts: Callable[[np.random.Generator], Array] | None = None
    search_budget: int = 0
    discrete: Discrete | None = None

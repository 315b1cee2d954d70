"""Refuse weights that leave draws further from the target than they were.

A small KSD does not bound the error in a mean: scores say little in a funnel's mouth, and nothing
of the modes' shares. So the weighted draws are held against walkers.
"""

import numpy as np

from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.refinement import Refinement, usual_budget
from pymc_ksd._check.sizes import Estimate
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

WALKERS_ESS = 2000
CHANCE = 3.0  # standard errors by which an element may seem worse


@np.errstate(all="ignore")
def harm(sample: Sample, target: Target, weights: Array, n_kept: float) -> tuple[int, bool] | None:
    """Return the element that is harmed most, and whether that is sure; or None if there is none.

    `n_kept` plain draws, which are the yardstick, would have an error of their own.
    """
    refinement = Refinement(sample, target, usual_budget(0), None, 0)
    settled, walk = refinement.until(WALKERS_ESS), refinement.walk
    hamiltonian, y = walk.walkers.hamiltonian, target.layout.report(sample[:].values)
    truth = Estimate.of_target(walk.draws, hamiltonian.covariance if hamiltonian else None, target)

    def errors(shares: Array) -> Array:
        mean = shares @ y
        log_sd = np.log(shares @ (y - mean) ** 2) / 2
        return np.nan_to_num([(mean - truth.mean) / np.exp(truth.log_sd), log_sd - truth.log_sd])

    se = np.nan_to_num([truth.mean_se, truth.log_sd_se])
    own, plain = (
        errors(weights),
        np.hypot(errors(sample.weights), np.array([[1], [0.5**0.5]]) / np.sqrt(n_kept)),
    )
    excess = np.abs(own) - plain - CHANCE * np.hypot(se, 0.5 / np.sqrt(n_kept))
    # The walkers' noise adds alike to both sums of squares, and so drops out of their difference.
    worse = np.mean(own**2 - plain**2) > 2 * np.sqrt(
        np.mean((2 * se * (np.abs(own) + plain)) ** 2) / se.size
    )
    if settled and not worse and excess.max() < np.abs(plain).mean():
        return None
    return int(excess.max(axis=0).argmax()), settled

"""Measure several samples of one target with one yardstick."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._accuracy import Features
from pymc_ksd.arrays._blas import one_blas_thread
from pymc_ksd.arrays._check import Check
from pymc_ksd.arrays._elements import N_FEATURES, Frame, Moments
from pymc_ksd.arrays._joint import whitened_sums
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._modes import Ellipsoid
from pymc_ksd.arrays._types import Track
from pymc_ksd.kernels import Kernel


@dataclass(frozen=True)
class Standing:
    bias: float
    """The squared KSD that endless draws would have, relative to that of one exact draw."""
    se: float
    stein_ess: float


@one_blas_thread()
def standings(
    checks: Sequence[Check], layout: Layout, kernel: Kernel, track: Track
) -> list[Standing]:
    """Take the yardstick from the most accurate sample, so that their order does not matter."""
    best = max(checks, key=lambda check: (not check.declined, np.nan_to_num(check.stein_ess)))
    assert best.joint is not None
    home = Ellipsoid.fit(best.sample, np.arange(len(best.sample.draws)))
    covariance = home.covariance
    kernel = kernel.fitted(
        covariance.whitened(best.sample.draws, best.sample.scores, home.centre)[0]
    )
    frame = Frame(covariance, layout.report(home.centre[None])[0], layout.sd(covariance))
    one_draw = N_FEATURES * Moments.of_elements(best.sample, covariance, layout).target_var_t

    results = []
    for check in checks:
        sample, blocks = check.sample, check.blocks
        joint = whitened_sums(sample, blocks, covariance, home.centre, kernel, track)
        features = Features(frame.sums(sample, slice(None), blocks, layout), one_draw)
        relative = (joint / best.joint.one_draw + features.relative_pair_sums) / 2
        # Pairs of distant blocks share no Monte Carlo error, so the number of draws drops out.
        pairs = np.outer(blocks.weights, blocks.weights) * blocks.apart
        total = np.nan if check.declined else pairs.sum()
        bias = (relative * blocks.apart).sum() / total
        noise = (relative * blocks.apart - bias * pairs) / total
        quadratic = 2 * (noise**2).sum()
        variance = max(4 * (noise.sum(axis=1) ** 2).sum() - quadratic, quadratic)
        # No kernel sees the modes' shares, so their squared total variation is added.
        misplaced = (
            sum(abs(mode.share_of_draws - mode.share_of_mass) for mode in check.regions.modes) / 2
        )
        modes = misplaced**2 if check.modes_p_value <= 0.01 else 0.0
        se = np.sqrt(variance * blocks.inflation)
        results.append(
            Standing(float(bias + modes), float(se), float(1 / (relative.sum() + modes)))
        )
    return results

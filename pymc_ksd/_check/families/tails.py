"""Too many draws far out in a tail, by Stein's identity with features that grow with distance.

In a heavy tail the score s is nearly zero, so bounded features see nothing there. But y s tends to
minus the tail's power, however far out y is. So the features are y times a ramp in log |y|.
"""

import numpy as np

from pymc_ksd._chains.blocks import block_totals
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Statistic
from pymc_ksd._types import Array

SHARE = 0.03  # little, since an error in a tail that matters is far past any threshold
RAMPS = np.array([3.0, 9.0])  # in sd; each rises from here to RAMP_WIDTH times as far out
RAMP_WIDTH = 3.0


def examine(case: Case) -> Evidence:
    if not case.target.has_scores:
        return Evidence()
    sample, count = case.sample, case.sample.draws.shape[1]
    centre, spread = (part[:count] for part in case.centre_and_spread)

    def features(run: slice) -> Array:
        offsets = sample.draws[run] - centre
        terms = np.zeros((len(offsets), 1 + len(RAMPS), count))
        terms[:, 0] = offsets * sample.scores[run] + 1  # this ramp is 1 everywhere
        rows, columns = np.nonzero(np.abs(offsets) > RAMPS[0] * spread)
        distance = np.abs(offsets[rows, columns] / spread[columns])[:, None]
        u = (np.log(distance / RAMPS) / np.log(RAMP_WIDTH)).clip(0, 1)
        ramp, slope = u * u * (3 - 2 * u), 6 * u * (1 - u) / np.log(RAMP_WIDTH)
        terms[rows, 1:, columns] = ramp * terms[rows, :1, columns] + slope
        return terms * sample.weights[run, None, None]

    tested = case.signs.test_deficit(block_totals(features, sample.draws, case.blocks.of_draw))
    return Evidence((Statistic("element", SHARE, tested, case.target.continuous.element_of),))

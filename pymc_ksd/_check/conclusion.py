"""Decide whether draws that no test condemns can be cleared."""

from collections.abc import Sequence

import numpy as np

from pymc_ksd._check.budget import SUSPICIOUS
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence
from pymc_ksd._check.report import CHOSEN_DRAWS, LEAST_ALPHA, Conclusion, Doubt
from pymc_ksd._types import Array

LEAST_ESS, MOST_RHAT = 100, 1.05  # past these, ArviZ's users would not trust the draws either
LEAST_STEIN_ESS = 8  # a shift of 0.35 sd leaves this, where chance gives 0.1 at the least ESS


def conclude(
    case: Case, evidence: Sequence[Evidence], p_value: float, errors: Array, wild: int | None
) -> Conclusion:
    """`errors` holds each element's 1 / ESS. `wild` is any column whose scores barred the signs."""
    skipped = tuple(reason for found in evidence for reason in found.skipped)
    if case.target.rough:
        skipped = (f"the KSD and all else that needs scores, since {case.target.rough}", *skipped)
    (doubt, reason), unchecked = _doubt(case, p_value, errors, wild), _unchecked(case, evidence)
    # A doubt bars an all-clear, and so a p-value that reads as one. It does not bar an alarm.
    alarm = LEAST_ALPHA if doubt == "coupled" else SUSPICIOUS  # their calibration is only rough
    if (doubt or not any(found.features for found in evidence)) and not p_value <= alarm:
        p_value = np.nan
    if unchecked and not doubt:
        doubt, reason = "untested", f"No test could cover {', '.join(unchecked)}."
    return Conclusion(p_value, doubt, reason, unchecked, skipped)


def looks_far(errors: Array) -> bool:
    return bool(np.any(errors > 1 / LEAST_STEIN_ESS))


def _unchecked(case: Case, evidence: Sequence[Evidence]) -> tuple[str, ...]:
    if len(case.blocks) < 2:  # then the draws are at fault, and not any variable
        return ()
    layout, tested = case.target.layout, np.full(case.target.layout.n_elements, np.nan)
    for features in (found.features for found in evidence if found.features):
        tested[features.covers] = 1
    in_part = {name for found in evidence for name in found.unchecked}
    pairs = zip(layout.variables, layout.totals(tested), strict=True)
    return tuple(v.name for v, count in pairs if np.isnan(count) or v.name in in_part)


def _doubt(case: Case, p_value: float, errors: Array, wild: int | None) -> tuple[Doubt, str]:
    blocks, mixing, layout = case.blocks, case.mixing, case.target.layout
    if case.chosen:
        return "chosen", CHOSEN_DRAWS
    if case.coupling:
        return "coupled", case.coupling
    reason, column = blocks.shortfall or blocks.imbalance, blocks.slowest_column
    if wild is not None:
        reason, column = "A few draws with extreme scores dominate the statistic.", wild
    if not reason and np.any(mixing.rhat > MOST_RHAT):
        column = int(np.nanargmax(mixing.rhat))
        reason = f"The chains disagree: R-hat is {mixing.rhat[column]:.2f}."
    if not reason and np.any(mixing.ess < LEAST_ESS):
        column = int(np.nanargmin(mixing.ess))
        reason = f"The least ESS is {int(mixing.ess[column])}, and {LEAST_ESS} is needed."
    if reason:
        return "few", f"{reason} {_culprit(case, column)}"
    if p_value > LEAST_ALPHA and looks_far(errors):
        element = int(np.nanargmax(errors))
        name = layout.variables[sum(run.stop <= element for run in layout.elements)].name
        return "far", f"By their own figures {name} is far off, but in too few draws to be sure."
    return "", ""


def _culprit(case: Case, column: int) -> str:
    sample, name = case.sample, case.target.layout.owner(column).name
    if len(sample.stuck_chains):
        return f"Look at chain {', '.join(map(str, sample.stuck_chains[:8]))}."
    steps = np.diff(sample.column(column))[np.diff(sample.chain) == 0]
    if column < sample.draws.shape[1] and len(steps) and not steps.any():
        return f"An element of {name} never moved."
    return f"Look at {name}."

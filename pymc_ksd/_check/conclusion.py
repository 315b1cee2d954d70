"""Decide whether draws that no test condemns can be cleared."""

from collections.abc import Sequence

import numpy as np

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence
from pymc_ksd._check.report import CHOSEN_DRAWS, LEAST_ALPHA, Conclusion, Doubt
from pymc_ksd._types import Array

SUSPICIOUS = 0.05  # the p-value at which more gradients are worth spending
LEAST_ESS, MOST_RHAT = 100, 1.05  # past these, ArviZ's users would not trust the draws either
LEAST_STEIN_ESS = 8  # a shift of 0.35 sd leaves this, where chance gives 0.1 at the least ESS


def conclude(
    case: Case,
    evidence: Sequence[Evidence],
    p_value: float,
    stein_ess: Array,
    obstacle: tuple[Doubt, str],
) -> Conclusion:
    """`obstacle` is a reason why the random signs were not used, if the pipeline found one."""
    layout, tested = case.target.layout, np.full(case.target.layout.n_elements, np.nan)
    for features in (found.features for found in evidence if found.features):
        tested[features.covers] = 1
    in_part = {name for found in evidence for name in found.unchecked}
    pairs = zip(layout.variables, layout.totals(tested), strict=True)
    unchecked = tuple(v.name for v, count in pairs if np.isnan(count) or v.name in in_part)
    skipped = tuple(reason for found in evidence for reason in found.skipped)
    if case.target.rough:
        skipped = (f"the KSD and all else that needs scores, since {case.target.rough}", *skipped)

    doubt, reason = obstacle if obstacle[0] else _doubt(case, p_value, stein_ess)
    # A doubt bars an all-clear, and so a p-value that reads as one. It does not bar an alarm.
    p_value = np.nan if doubt == "chosen" or (doubt and not p_value <= SUSPICIOUS) else p_value
    if len(case.blocks) < 2:
        unchecked = ()
    if unchecked and not doubt:
        doubt, reason = "untested", f"No test could cover {', '.join(unchecked)}."
        p_value = np.nan if np.isnan(tested).all() and not p_value <= SUSPICIOUS else p_value
    return Conclusion(
        p_value, doubt, CHOSEN_DRAWS if doubt == "chosen" else reason, unchecked, skipped
    )


def _doubt(case: Case, p_value: float, stein_ess: Array) -> tuple[Doubt, str]:
    blocks, mixing, layout = case.blocks, case.mixing, case.target.layout
    if case.coupling:
        return "coupled", case.coupling
    if reason := blocks.shortfall or blocks.imbalance:
        return "few", f"{reason} {culprit(case, blocks.slowest_column)}"
    if np.any(mixing.rhat > MOST_RHAT):
        column = int(np.nanargmax(mixing.rhat))
        return (
            "few",
            f"The chains disagree: R-hat is {mixing.rhat[column]:.2f}. {culprit(case, column)}",
        )
    if np.any(mixing.ess < LEAST_ESS):
        column = int(np.nanargmin(mixing.ess))
        reason = f"The least ESS is {int(mixing.ess[column])}, and {LEAST_ESS} is needed."
        return "few", f"{reason} {culprit(case, column)}"
    if p_value > LEAST_ALPHA and np.any(stein_ess < LEAST_STEIN_ESS):
        element = int(np.nanargmin(stein_ess))
        name = layout.variables[sum(run.stop <= element for run in layout.elements)].name
        return "far", f"Their own scores put {name} far off, through too few stretches to test."
    return "", ""


def culprit(case: Case, column: int) -> str:
    sample, name = case.sample, case.target.layout.owner(column).name
    if len(sample.stuck_chains):
        return f"Look at chain {', '.join(map(str, sample.stuck_chains[:8]))}."
    steps = np.diff(sample.column(column))[np.diff(sample.chain) == 0]
    if column < sample.draws.shape[1] and len(steps) and not steps.any():
        return f"An element of {name} never moved."
    return f"Look at {name}."

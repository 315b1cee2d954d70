"""The Report: all that a check found. Words, groups, plots and rankings only read it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from pymc_ksd._check.case import Case
from pymc_ksd._modes.mode import Mode
from pymc_ksd._types import Array

LEAST_ALPHA = 0.001  # twice the least p-value that the resamples can give
USUAL_ALPHA, MOST_ALPHA = 0.01, 0.5  # the default level, and the largest that users may ask for
USUAL_TOLERANCE, MOST_TOLERANCE = 0.1, 0.5
CHOSEN_DRAWS = "These draws were chosen to make the KSD small, so it cannot test them."

Outcome = Literal["clear", "negligible", "off", "undecided"]
Doubt = Literal["", "chosen", "coupled", "few", "far", "untested"]


@dataclass(frozen=True)
class Conclusion:
    """What decides the outcome. It is stored whole, so a saved trace gives the same one."""

    p_value: float
    doubt: Doubt  # the kind of reason why the draws cannot be cleared
    declined: str  # that reason, or ""
    unchecked: tuple[str, ...]  # the variables that no test covered
    skipped: tuple[str, ...]  # each check that did not run, with the reason

    least_tolerance: float = math.inf  # the least within which the error was shown to be

    def outcome(self, alpha: float, tolerance: float = 0.0) -> Outcome:
        if self.p_value <= alpha:
            within = self.least_tolerance < tolerance and not self.doubt
            return "negligible" if within else "off"
        return "undecided" if self.doubt else "clear"


@dataclass(frozen=True)
class Curves:
    """What only plots need. The running figures follow each chain, block by block."""

    marginals: Array
    """Quantiles of the draws and of the target, in shape (2, quantile, continuous element)."""
    running_chain: Array
    running_draws: Array
    running_ksd: Array
    running_variable_ksd: Array


@dataclass(frozen=True)
class Report:
    """Figures by element and by variable are in the order of `Target.layout`."""

    conclusion: Conclusion
    ksd: float
    stein_ess: float
    stein_ess_interval: tuple[float, float]
    known_error: float
    """The part of 1 / ESS that was measured without a kernel, and that more draws would keep."""
    discrepancies: Mapping[str, Array]  # as the families gave them, for `compare`
    elements: Mapping[str, Array]
    variables: Mapping[str, Array]
    pairs: Mapping[tuple[int, int], float]  # p-values of suspicious pairs of elements
    chain_p_values: Array
    modes: tuple[Mode, ...]
    modes_p_value: float
    search_budget: int
    reference: Array | None
    """The walkers' draws, if they measured the sizes, in shape (chain, draw, column)."""
    settled: bool  # whether those are ample draws from the target
    curves: Callable[[], Curves]  # computed on demand, since arrays have no plots
    case: Case  # as it was examined, for the search for causes

"""What the finders of causes read, and what they give back."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._check.budget import SUSPICIOUS
from pymc_ksd._check.case import Case
from pymc_ksd._check.report import Report
from pymc_ksd._check.sizes import ROUGH_ESS
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._types import Array

AMPLE_ESS = 400  # as ArviZ and PyMC ask
WASTEFUL = 150  # gradients for each effective draw; NUTS on a well-shaped target takes 5 to 50
N_READ, MOST_READ = 2000, 4_000_000  # draws, and values
LOG_DENSITY = -1  # stands for it among a cause's axes
REFINE = "pk.refine(idata)"

Remedy = Literal[
    "non_centre",
    "centre",
    "dense_mass_matrix",
    "identify",
    "tune_longer",
    "draw_more",
    "cross_modes",
    "refine",
    "reseed",
    "proper_prior",
]


@dataclass(frozen=True)
class Cause:
    text: str
    remedy: Remedy | None
    advice: str
    variables: tuple[str, ...]
    axes: tuple[int, int]  # the two elements that show it best
    stands: bool = True  # whether it matters to a sampler that laboured to right draws


@dataclass(frozen=True)
class Record:
    """What a trace says of its sampler. What it does not say is NaN."""

    kind: Literal["nuts", "chain", "fit", "unknown"]
    diverging: Array  # the rows of the draws that did
    steps: float  # gradients for each draw
    saturated: float  # the share of trees that were cut short
    tuning: float  # steps
    dense_call: Callable[[], str]  # how to ask for a dense mass matrix


@dataclass(frozen=True)
class Run:
    draws: Sample  # as they were drawn, with their repeats
    report: Report
    record: Record
    label: Callable[[int], str]  # of an element, on the scale that was tested

    @property
    def case(self) -> Case:
        return self.report.case

    @property
    def suspect(self) -> bool:
        return self.report.conclusion.p_value <= SUSPICIOUS

    @property
    def faulty(self) -> bool:
        return self.suspect or self.report.conclusion.doubt in ("few", "far", "coupled")

    @functools.cached_property
    def ess(self) -> Array:
        """For each column."""
        mixing = self.case.mixing
        return np.nan_to_num(np.fmin(1 / mixing.error, mixing.ess), nan=self.draws.n_draws)

    @property
    def slowest(self) -> int:
        return int(self.ess.argmin())

    @property
    def cost(self) -> float:
        """Gradients for each effective draw."""
        return self.record.steps * self.draws.n_draws / self.ess.min()

    @property
    def slow(self) -> Array:
        return self.ess < min(AMPLE_ESS, self.draws.n_draws / 10)

    @property
    def labours(self) -> bool:
        """Whether the sampler struggled, even if its draws are right."""
        return self.cost > WASTEFUL or len(self.record.diverging) > 1 or bool(self.slow.any())

    @functools.cached_property
    def is_fit(self) -> bool:
        """Whether the draws are from an approximation: by the record, or since they look so."""
        if self.record.kind != "unknown":
            return self.record.kind == "fit"
        x = self.some.points
        y = (x - x.mean(axis=0)) / x.std(axis=0)
        z = np.abs([(y**3).mean(axis=0) / 6**0.5, ((y**4).mean(axis=0) - 3) / 24**0.5])
        return bool(self.case.blocks.time < 1.5 and x.size and np.all(z * len(x) ** 0.5 < 8))

    @functools.cached_property
    def some(self) -> State:
        count, width = self.case.sample.values.shape
        return self.case.sample[spaced(count, min(N_READ, MOST_READ // width + 100))]

    @functools.cached_property
    def measured(self) -> Array:
        """Mark the columns in which the report's reference draws are enough to show a shape."""
        element_of = self.case.target.layout.element_of
        if self.report.reference is None or self.case.walk.convergence is None:
            return np.zeros(len(element_of), dtype=bool)
        return ~(self.case.walk.convergence.bulk_ess[element_of] < ROUGH_ESS)

    def name(self, column: Any) -> str:
        return self.case.target.layout.owner(column).name

    def column_label(self, column: Any) -> str:
        return self.label(self.case.target.layout.element_of[column])

    def cause(self, text: str, remedy: Remedy | None, advice: str, columns: Iterable[Any]) -> Cause:
        """The first two `columns` show it; the log density stands in for a second."""
        columns, element_of = list(map(int, columns)), self.case.target.layout.element_of
        axes = [*(int(element_of[column]) for column in columns[:2]), LOG_DENSITY]
        variables = tuple(dict.fromkeys(map(self.name, columns)))
        return Cause(text, remedy, advice, variables, (axes[0], axes[1]))

    def effort(self) -> str:
        """Say what the sampler spent, if it is known."""
        if np.isnan(self.cost):
            return ""
        deep = self.record.saturated
        depth = f", and {deep:.0%} of the trees hit the depth limit" if deep >= 0.01 else ""
        return f" An effective draw takes {rounded(self.cost)} gradients{depth}."


def rounded(number: float, digits: int = 2) -> str:
    return f"{float(f'{number:.{digits}g}'):,.0f}"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last

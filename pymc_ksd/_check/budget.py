"""Share one chance of a false alarm among all statistics.

Those with random signs are judged by their weighted maximum (Westfall and Young 1993), which pays
nothing for tests that are alike. The others each take their share, by Bonferroni's rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Statistic
from pymc_ksd._check.signs import N_RESAMPLES, Resampled
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

SUSPICIOUS = 0.05  # the p-value at which more gradients are worth spending
TIE = 1e-4  # resampling is in single precision, and ties must count against rejection


@dataclass(frozen=True)
class PValues:
    """The least p-value for each subject; NaN where there was no test."""

    overall: float
    elements: Array
    necks: Array
    variables: Array
    chains: Array
    modes: float
    pairs: dict[tuple[int, int], float]

    @classmethod
    def of(cls, statistics: Sequence[Statistic], case: Case, with_signs: bool) -> PValues:
        """Where random signs do not hold, only the statistics that need none count."""
        layout, pairs = case.target.layout, dict[tuple[int, int], float]()
        counts = dict.fromkeys(["element", "neck"], layout.n_elements) | {"joint": 1, "modes": 1}
        counts |= {"variable": len(layout.variables), "chain": len(case.sample.chain_labels)}
        p = {subject: np.full(count, np.nan) for subject, count in counts.items()}
        for statistic, values in zip(statistics, adjusted_p_values(statistics), strict=True):
            if isinstance(statistic.values, Resampled) and not with_signs:
                continue
            if statistic.subject == "pair":
                for (first, second), value in zip(
                    np.sort(np.asarray(statistic.covers)).tolist(), values, strict=True
                ):
                    pairs[first, second] = min(pairs.get((first, second), 1.0), float(value))
            else:
                least = p[statistic.subject]
                least[statistic.covers] = np.fmin(least[statistic.covers], values)
        overall = np.fmin.reduce(np.hstack([*p.values(), *pairs.values()]))
        found = cls(
            float(overall),
            p["element"],
            p["neck"],
            p["variable"],
            p["chain"],
            p["modes"].item(),
            pairs,
        )
        return found.blaming(slice(None), p["neck"], layout)

    def blaming(self, chosen: Array | slice, p_values: Array | float, layout: Layout) -> PValues:
        """Let another subject's p-values count against some elements, and so their variables."""
        elements = self.elements.copy()
        elements[chosen] = np.fmin(elements[chosen], p_values)
        least = np.fmin.reduceat(elements, [run.start for run in layout.elements])
        return replace(self, elements=elements, variables=np.fmin(self.variables, least))


def adjusted_p_values(statistics: Sequence[Statistic]) -> list[Array]:
    """Give each value of each statistic a p-value that is adjusted for all the others."""
    scaled = {
        index: _on_log_scale(statistic.values, statistic.share)
        for index, statistic in enumerate(statistics)
        if isinstance(statistic.values, Resampled)
    }
    largest = np.sort(np.max([v.largest for v in scaled.values()] or [np.zeros(1)], axis=0))
    whole = sum(statistic.share for statistic in statistics)
    count, p_values = N_RESAMPLES + 1, []  # the observed statistic counts among the resamples
    for index, statistic in enumerate(statistics):
        if isinstance(statistic.values, Resampled):
            p = (count - np.searchsorted(largest, scaled[index].observed - TIE)) / count
            share = sum(statistics[other].share for other in scaled)
        else:
            p, share = statistic.values * len(statistic.values), statistic.share
        p_values.append(np.clip(p * (whole / share), 1 / count, 1))
    return p_values


def _on_log_scale(values: Resampled, share: float) -> Resampled:
    """Rescale to about log(share / p), taking the top tenth of the resamples to be exponential."""
    tail = np.sort(values.largest)[-N_RESAMPLES // 10 :].astype(float)
    decay = tail.mean() - tail[0] or np.inf
    return Resampled(*((v - tail[0]) / decay + np.log(share) for v in vars(values).values()))

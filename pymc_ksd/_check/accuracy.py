"""The Stein ESS: the number of independent, exact draws that would come as close to the target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Features
from pymc_ksd._check.signs import Signs
from pymc_ksd._check.sizes import Sizes
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

N_REPLICATES = 200  # enough to give the width of an interval to 5%


@dataclass(frozen=True)
class Accuracy:
    """The KSD and the Stein ESS: jointly, by element and by variable."""

    ksd: float
    stein_ess: float
    margin: float  # the factor that gives a 90% interval for it
    known_error: float  # the part of 1 / ESS that the sizes account for
    parts: dict[str, Array]  # the families' discrepancies
    discrepancy: Array  # their mean
    elements: dict[str, Array]
    variables: dict[str, Array]

    @classmethod
    def of(cls, case: Case, evidence: Sequence[Evidence], sizes: Sizes) -> Accuracy:
        blocks, layout = case.blocks, case.target.layout
        # The joint kernel barely notices draws that are too narrow; the elements' kernels do.
        parts = {name: part for found in evidence for name, part in found.discrepancies.items()}
        discrepancy = np.mean([*parts.values()] or [np.full((len(blocks),) * 2, np.nan)], axis=0)
        # Kernels miss slow mixing, heavy tails and the modes' shares, so other figures bound them.
        least, most = sizes.error_range
        known, slowness = (float(np.nan_to_num(v).mean()) for v in (least, case.mixing.error))
        ess, margin = _joint(discrepancy, max(known, slowness), most.mean(), case.signs)

        allowed = np.array([np.fmax(least, layout.by_element(case.mixing.error)), most])
        features = [found.features for found in evidence if found.features]
        elements, variables = _by_part(features, allowed, blocks, layout)
        if case.target.rough:
            elements["ksd"][:], variables["ksd"][:] = np.nan, np.nan
        joint = (found.ksd for found in evidence if found.ksd is not None)
        ksd = next(joint, float(np.linalg.norm(variables["ksd"])))
        return cls(ksd, ess, margin, known, parts, discrepancy, elements, variables)


def _by_part(
    features: Sequence[Features], allowed: Array, blocks: Blocks, layout: Layout
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Give the KSD and the Stein ESS by element and by variable.

    `allowed` holds the least and the most 1 / ESS that other figures allow each element.
    """
    squared, one_draw, noise = np.full((3, layout.n_elements), np.nan)
    for part in features:
        squared[part.covers] = (part.sums.sum(axis=0) ** 2).sum(axis=0)
        one_draw[part.covers] = part.one_draw
        noise[part.covers] = np.linalg.norm(part.errors(blocks), axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.where(np.isnan(squared), np.nan, _within(squared / one_draw, *allowed))
        error[error == 0] = np.nan
        by_variable = layout.totals(error) / layout.totals(error * 0 + 1)
    elements = {"ksd": np.sqrt(squared), "stein_ess": 1 / error, "ksd_noise": noise}
    return elements, {"ksd": np.sqrt(layout.totals(squared)), "stein_ess": 1 / by_variable}


def _within(error: Array, least: Array | float, most: Array | float) -> Array:
    """Clip to limits that may be NaN. The lower one has the last word."""
    return np.fmax(np.fmin(error, most), least)


def _joint(discrepancy: Array, least: float, most: float, signs: Signs) -> tuple[float, float]:
    """Return the joint Stein ESS, with its inverse in these limits, and a 90% interval's factor."""
    halves = signs.values[:N_REPLICATES].clip(0)  # random halves of the blocks
    halves = halves[halves.any(axis=1)]
    halves = halves / (halves @ signs.blocks.weights)[:, None]
    replicates = np.einsum("ij,ij->i", halves @ discrepancy, halves)
    if not (discrepancy.sum() > 0 and (replicates > 0).any()):
        return np.nan, np.nan
    margin = np.exp(1.645 * np.log(replicates[replicates > 0]).std())
    return float(1 / _within(discrepancy.sum(), least, most)), float(margin)

"""Bring together the modes that the draws reached and those that they missed."""

from dataclasses import dataclass, field

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._layout import Layout
from pymc_ksd.arrays._modes import Home, find_clusters, weigh_modes
from pymc_ksd.arrays._rows import each_row
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._search import MAX_COLUMNS, MIN_BUDGET, Peak, Search
from pymc_ksd.arrays._signs import Family
from pymc_ksd.arrays._target import Target
from pymc_ksd.arrays._types import Array


@dataclass(frozen=True)
class Mode:
    """A mode of the target.

    Attributes
    ----------
    location, sd : ndarray
        Its centre and its width, with one value for each element.
    share_of_draws, share_of_mass : float
        Its share of the draws, and its estimated true share.
    relabelling : bool
        Whether it holds the first mode's values in another order, as a mixture's modes do.
    missed : bool
        Whether it was found by searching, and not among the draws.
    """

    location: Array
    sd: Array
    share_of_draws: float
    share_of_mass: float
    relabelling: bool
    missed: bool


@dataclass(frozen=True)
class Regions:
    """What the log density shows of the modes. The defaults stand for nothing found."""

    modes: tuple[Mode, ...] = ()
    families: dict[str, Family] = field(default_factory=dict)
    """The test of the modes' shares, where they could be weighed."""
    chance_of_missing: float = 1.0
    search_budget: int = 0

    @classmethod
    def find(
        cls, sample: Sample, blocks: Blocks, target: Target, signs: Array, rng: np.random.Generator
    ) -> "Regions":
        # Given discrete values, the density has other modes than the draws' own.
        if target.logp is None or target.discrete is not None:
            return cls()
        logp, clusters = target.logp[sample.index], find_clusters(sample)
        weighed = weigh_modes(clusters, sample, logp, blocks, signs) if len(clusters) > 1 else None
        searchable = sample.draws.shape[1] <= MAX_COLUMNS and target.search_budget >= MIN_BUDGET
        if not (weighed or searchable):
            return cls()

        homes, peaks, budget = [Home.fit(sample, logp, rows) for rows in clusters], [], 0
        if searchable and target.log_density and target.starts:
            budget = target.search_budget
            search = Search(homes, sample.draws[logp.argmax()], target.log_density, budget)
            peaks = search.peaks(target.starts(rng), rng)
        shares, families = (weighed[0], {"modes": weighed[1]}) if weighed else (None, {})
        modes = _list_modes(sample, target.layout, homes, shares, peaks)
        return cls(modes, families, _chance_of_missing(modes, blocks), budget)


def _list_modes(
    sample: Sample,
    layout: Layout,
    homes: list[Home],
    true_shares: Array | None,
    peaks: list[Peak],
) -> tuple[Mode, ...]:
    """Describe the modes, where there is more than one to compare."""
    if true_shares is None and not peaks:
        return ()
    reached = np.array([home.log_mass for home in homes])
    if true_shares is not None:
        reached = np.logaddexp.reduce(reached) + np.log(true_shares.clip(1e-300))
    masses = scipy.special.softmax([*reached, *(peak.log_mass for peak in peaks)])
    members = [home.rows for home in homes] + [each_row(p.holds, sample.draws) for p in peaks]
    locations = layout.report(
        np.array([h.ellipsoid.centre for h in homes] + [p.point for p in peaks])
    )
    roots = [np.linalg.inv(np.linalg.cholesky(peak.precision)) for peak in peaks]
    sds = [layout.sd(home.ellipsoid.covariance) for home in homes]
    sds += [np.linalg.norm(layout.report(root), axis=0) for root in roots]
    return tuple(
        Mode(
            location,
            sds[index],
            float(sample.weights[members[index]].sum()),
            float(masses[index]),
            bool(index and 1 / 4 < masses[index] / masses[0] < 4)
            and _is_permutation(location, locations[0], sds[0]),
            index >= len(homes),
        )
        for index, location in enumerate(locations)
    )


def _chance_of_missing(modes: tuple[Mode, ...], blocks: Blocks) -> float:
    """Bound the chance that exact draws would so neglect the missed modes, relabellings aside."""
    chances = [
        # Halving the mass allows for error in its estimate.
        scipy.special.bdtr(
            int(mode.share_of_draws * len(blocks)), len(blocks), mode.share_of_mass / 2
        )
        for mode in modes
        if mode.missed and not mode.relabelling and mode.share_of_draws < mode.share_of_mass / 10
    ]
    return min(chances, default=1.0)


def _is_permutation(location: Array, first: Array, sd: Array) -> bool:
    """Whether the values can be paired off, each within two sds of its partner."""
    mismatch = np.abs(location - first[:, None]) > 2 * sd[:, None]
    paired = not mismatch[scipy.optimize.linear_sum_assignment(mismatch)].any()
    return paired and bool(mismatch.diagonal().any())

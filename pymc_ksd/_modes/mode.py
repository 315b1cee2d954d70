"""Describe the modes that the draws reached beside those that they missed."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy  # loads each submodule on first use

from pymc_ksd._chains.sample import Sample
from pymc_ksd._modes.clusters import Cluster
from pymc_ksd._modes.search import Peak, Search
from pymc_ksd._moves.jumps import Jump
from pymc_ksd._runtime.rows import each_row
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array


@dataclass(frozen=True)
class Mode:
    """A mode of the target.

    Attributes
    ----------
    location, sd : ndarray
        Its centre and its width, with one value for each element.
    share_of_draws, share_of_mass : float
        Its share of the draws, and its estimated true share; NaN where that cannot be trusted.
    relabelling : bool
        Whether it holds the first mode's values in another order, at the same density, as a
        mixture's modes do.
    missed : bool
        Whether it was found by searching, and not among the draws.
    """

    location: Array
    sd: Array
    share_of_draws: float
    share_of_mass: float
    relabelling: bool
    missed: bool


def list_modes(
    sample: Sample,
    layout: Layout,
    homes: list[Cluster],
    shares: Array | None,
    peaks: list[Peak],
    search: Search | None,
) -> tuple[Mode, ...]:
    """Describe the modes, where there is more than one to compare."""
    if shares is None and not peaks:
        return ()
    if shares is None:
        shares = scipy.special.softmax([home.log_mass for home in homes])
    members = [home.rows for home in homes]
    if peaks and search:
        reached = search.log_reached + np.log(shares.clip(1e-300))
        shares = scipy.special.softmax([*reached, *(peak.log_mass for peak in peaks)])
        members += [each_row(functools.partial(search.holds, p), sample.draws) for p in peaks]
    centres = [home.ellipsoid.centre for home in homes] + [peak.point for peak in peaks]
    locations = layout.report(np.array(centres))
    sds = [layout.sd(home.ellipsoid.covariance) for home in homes]
    sds += [np.linalg.norm(layout.report(np.linalg.inv(peak.root)), axis=0) for peak in peaks]
    return tuple(
        Mode(
            location,
            sds[index],
            float(sample.weights[members[index]].sum()),
            float(shares[index]),
            bool(
                index
                and search
                and _is_permutation(location, locations[0], sds[0])
                and search.equally_high(centres[index], centres[0])
            ),
            index >= len(homes),
        )
        for index, location in enumerate(locations)
    )


def _is_permutation(location: Array, first: Array, sd: Array) -> bool:
    """Whether the values can be paired off, each within two sds of its partner."""
    mismatch = np.abs(location - first[:, None]) > 2 * sd[:, None]
    paired = not mismatch[scipy.optimize.linear_sum_assignment(mismatch)].any()
    return paired and bool(mismatch.diagonal().any())


def jump_among(homes: list[Cluster], peaks: list[Peak], modes: tuple[Mode, ...]) -> Jump | None:
    """Join the modes that the draws reached, and those they missed that are no relabelling."""
    gaussians: list[tuple[Array, Array]] = []
    for ellipsoid in (home.ellipsoid for home in homes):
        # Two clusters of misplaced draws can point to one mode.
        if all(ellipsoid.squared_radius(centre[None]) > 1 for centre, _ in gaussians):
            root = ellipsoid.covariance.colour(np.eye(len(ellipsoid.centre)))
            gaussians.append((ellipsoid.centre, root.T @ root))
    for peak, mode in zip(peaks, modes[len(homes) :], strict=True):
        if not mode.relabelling:
            gaussians.append((peak.point, np.linalg.inv(peak.root @ peak.root.T)))
    if len(gaussians) < 2:
        return None
    centres, covariances = map(np.array, zip(*gaussians, strict=True))
    return Jump.among(centres, covariances * (1 + 1e-9 * np.eye(centres.shape[1])))

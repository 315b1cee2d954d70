"""Calibration: hold every statistic against the same random signs on the blocks.

Flipping signs is exact for blocks that are independent and symmetric. Real blocks are slightly
correlated and often skewed, so an observed statistic is first discounted for both.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pymc_ksd.arrays._blocks import MAX_BLOCKS, Blocks
from pymc_ksd.arrays._rows import each_row
from pymc_ksd.arrays._threads import in_pieces
from pymc_ksd.arrays._types import Array

N_RESAMPLES = 1999
CAP = 6.0  # in median absolute block sums: 4 sd for a Gaussian
SKEW_MARGIN = 1.5
TINY = 1e-300


@dataclass(frozen=True)
class Family:
    """Statistics of one kind, and their maximum under each resampled set of signs."""

    observed: Array
    resampled: Array


def draw_signs(n_blocks: int, rng: np.random.Generator) -> Array:
    """Return ±1 in shape (resample, block)."""
    return 1 - 2 * rng.integers(2, size=(N_RESAMPLES, n_blocks), dtype=bool).astype(np.float32)


def mean_family(sums: Array, signs: Array, inflation: Array | float) -> Family:
    """Test that each column of block sums has mean zero."""
    inflation = np.broadcast_to(inflation, sums.shape[1])

    def tested(run: slice) -> tuple[Array, Array]:
        capped = _capped(sums[:, run], 1, 1)
        unit = (capped / np.linalg.norm(capped, axis=0).clip(TINY)).astype(np.float32)
        flipped = unit.T @ signs.T
        return evidence(sums[:, run], inflation[run]), np.abs(flipped, out=flipped).max(axis=0)

    observed, largest = [], np.zeros(len(signs))
    for part, resampled in in_pieces(tested, sums.shape[1], MAX_BLOCKS):
        observed.append(part)
        largest = np.maximum(largest, resampled)
    return Family(np.concatenate(observed), largest**2)


def evidence(sums: Array, inflation: Array | float) -> Array:
    """Return the squared z-score against a zero mean, for each column of block sums.

    Sums are capped on the side under test. That can only move their mean towards zero, and it keeps
    a few huge sums from hiding that the rest agree with them.
    """
    side = np.where(sums.sum(axis=0) < 0, -1.0, 1.0)
    return _discounted(_capped(sums * side, np.inf, 1), inflation)


def pair_family(views: list[Array], signs: Array, blocks: Blocks) -> Family:
    """Test that each view's sums of the Stein kernel between distant blocks have mean zero."""
    observed, resampled = zip(*(_pair_scores(sums, signs, blocks) for sums in views), strict=True)
    return Family(np.concatenate(observed), np.max(resampled, axis=0))


def _pair_scores(pair_sums: Array, signs: Array, blocks: Blocks) -> tuple[Array, Array]:
    between = pair_sums * blocks.apart
    between /= max(np.abs(between).max(), TINY)
    between /= max(np.linalg.norm(between), TINY)  # so that views share one scale
    single = between.astype(np.float32)
    resampled = each_row(lambda rows: np.einsum("ij,ij->i", rows @ single, rows), signs)
    # Each block's component along the observed discrepancy shows the skew that matters.
    along = between.sum(axis=1, keepdims=True)
    total = along.sum(axis=0)
    discounted = _discounted(along, blocks.inflation) * (along**2).sum()
    return np.where(total > 0, discounted / total.clip(TINY), total), resampled


def adjusted_p_values(
    families: Mapping[str, Family], shares: Mapping[str, float]
) -> dict[str, Array]:
    """Give each statistic a p-value that is adjusted for all the others.

    Each family gets its share of the chance of a false alarm. Ties count against rejection.
    """
    scaled = {name: _on_log_scale(family, shares[name]) for name, family in families.items()}
    largest = np.sort(np.max([family.resampled for family in scaled.values()], axis=0))
    total = len(largest) + 1  # the observed statistic counts among them
    return {
        name: (total - np.searchsorted(largest, family.observed - 1e-4)) / total
        for name, family in scaled.items()
    }


def _on_log_scale(family: Family, share: float) -> Family:
    """Rescale to about log(share / p), taking the upper tail to be exponential."""
    tail = np.sort(family.resampled)[-len(family.resampled) // 10 :].astype(float)
    decay = tail.mean() - tail[0] or np.inf
    observed, resampled = (
        (values - tail[0]) / decay + np.log(share) for values in (family.observed, family.resampled)
    )
    return Family(observed, resampled)


def _capped(sums: Array, below: float, above: float) -> Array:
    sizes = np.sort(np.abs(sums), axis=0)
    # The median of those that are not zero, as most sums of a rare move are.
    middle = (len(sizes) - 1 + (sizes == 0).sum(axis=0, keepdims=True)) // 2
    cap = (CAP * np.take_along_axis(sizes, middle, axis=0)[0]).clip(1e-12 * sizes[-1] + TINY)
    return (sums / cap).clip(-below, above)


def _discounted(sums: Array, inflation: Array | float) -> Array:
    """Return (Σg)²/Σg² where Σg is positive, less what skew and correlation could explain.

    A long lower tail that the draws happened to miss raises the mean and lowers the variance at
    once. Student's t is therefore replaced by the deviance of a gamma variable with that skew.
    """
    count = len(sums)
    deviations = sums - sums.mean(axis=0)
    norm = np.linalg.norm(deviations, axis=0).clip(1e-9 * np.abs(sums).max(axis=0) + TINY)
    deviations /= norm
    t = sums.sum(axis=0).clip(0) / norm
    skew = -np.einsum("ij,ij,ij->j", deviations, deviations, deviations).clip(-1, -1e-5)
    # The skew of the total; it grows without bound as one block comes to hold all the variance.
    skew = SKEW_MARGIN * skew / (1 - skew).clip(1e-3)
    ratio = t * skew / 2
    deviance = 8 / skew**2 * (np.log1p(ratio) - ratio / (1 + ratio)).clip(0) / inflation
    return count * deviance / (count + deviance)

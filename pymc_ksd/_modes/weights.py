"""Estimate the true shares of the clusters of draws, with block sums that have mean zero if right.

The first way needs only the draws' log densities, but a Gaussian must fit each mode. The second
needs the density, and only that the modes have like shapes.
"""

import numpy as np
from scipy import special

from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._modes.clusters import MIN_DRAWS, Ellipsoid
from pymc_ksd._moves.metropolis import attempt
from pymc_ksd._runtime.rows import each_row, spaced
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array

MAX_MISFIT = 1.0  # sd of log(q / p̃); beyond it, q may hold mass where no draw would go
N_JUMPS = 400  # in each direction; they give a share to about a tenth of itself
LEAST_OVERLAP = 10  # effective jumps; with fewer, a few lucky ones would decide
DIFFERENT = 5.0  # standard errors, for a column to count as differing between two modes


def by_gaussians(
    clusters: list[Array], sample: Sample, blocks: Blocks
) -> tuple[Array, Array] | None:
    """For any density q, the mean of q(x) / p̃(x) over exact draws is 1 / Z (Gelfand and Dey 1994).

    One q is fitted to each cluster, so these means must agree with each other.
    """
    log_ratios = np.full((len(sample.draws), len(clusters)), -np.inf)
    boundary = special.chdtri(sample.draws.shape[1], 0.5)  # q is the inner half of a Gaussian
    odd = blocks.of_draw % 2 == 1
    for index, rows in enumerate(clusters):
        for tested in (odd, ~odd):
            fitted = rows[~tested[rows]]
            if len(fitted) < MIN_DRAWS / 4:
                return None
            ellipsoid = Ellipsoid.fit(sample, fitted)
            radius = each_row(ellipsoid.squared_radius, sample.draws)
            inside = tested & (radius < boundary)
            log_ratios[inside, index] = (-radius / 2 - ellipsoid.log_volume - sample.logp)[inside]
            own = log_ratios[rows[inside[rows]], index]
            if len(own) < 5 or own.std() > MAX_MISFIT:
                return None

    ratios = np.exp(log_ratios - log_ratios.max()) * sample.weights[:, None]
    sums = np.add.reduceat(ratios, blocks.starts)
    others = (sums.sum(axis=1, keepdims=True) - sums) / (len(clusters) - 1)
    masses = np.array([sample.weights[rows].sum() for rows in clusters]) / sums.sum(axis=0).clip(
        1e-300
    )
    return masses / masses.sum(), sums - others


def by_jumps(
    clusters: list[Array], sample: Sample, blocks: Blocks, target: Target, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Jump to and from the first cluster. Exact draws flow alike both ways (Bennett 1976)."""
    tested, masses, sums = blocks.of_draw % 2 == 1, [1.0], []
    for other in clusters[1:]:
        fitted, held = (
            [rows[tested[rows] == side] for rows in (clusters[0], other)] for side in (0, 1)
        )
        if min(map(len, fitted + held)) < MIN_DRAWS / 4:
            return None
        jump = _Jump(
            [sample.values[rows[spaced(len(rows), 2000)]] for rows in fitted], sample, blocks
        )
        flows, rates = np.zeros(len(blocks)), []
        for direction, rows in zip((1, -1), held, strict=True):
            some = rows[spaced(len(rows), N_JUMPS)]
            chance = np.exp(attempt(jump, sample[some], target, rng)[1].clip(max=0))
            weights = sample.weights[some] / sample.weights[some].sum()
            if not chance.sum() ** 2 > LEAST_OVERLAP * (chance**2).sum():
                return None
            flows += blocks.totals(direction * chance * weights * sample.weights[rows].sum(), some)
            rates.append(weights @ chance)
        masses.append(rates[0] / rates[1])
        sums.append(flows)
    return np.array(masses) / sum(masses), np.transpose(sums)


class _Jump:
    """Shifts and stretches the columns in which two clusters differ, from each to the other."""

    def __init__(self, clusters: list[Array], sample: Sample, blocks: Blocks) -> None:
        mean, sd = (np.array([f(rows, axis=0) for rows in clusters]) for f in (np.mean, np.std))
        error = DIFFERENT * np.sqrt(blocks.time / np.array([[len(rows)] for rows in clusters]))
        shifted = np.abs(mean[1] - mean[0]) > np.linalg.norm(error * sd, axis=0)
        log_ratio = np.log(sd[1].clip(1e-300) / sd[0].clip(1e-300))
        log_ratio *= (np.abs(log_ratio) > np.linalg.norm(error)) | shifted
        self._shift = (mean[1] - mean[0]) * shifted
        whole = np.arange(len(shifted)) >= sample.draws.shape[1]
        self._shift[whole], log_ratio[whole] = self._shift[whole].round(), 0
        self._centre, self._log_ratio = mean[0], log_ratio
        self._across = np.where(whole, 0, self._shift / (sd**2).sum(axis=0).clip(1e-300))

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[Array, Array | float]:
        y, stretch = state.values - self._centre, np.exp(self._log_ratio)
        there = self._is_second(y)
        moved = np.where(there[:, None], (y - self._shift) / stretch, y * stretch + self._shift)
        jacobian = np.where(there, -1, 1) * self._log_ratio.sum()
        # The way back is open only from the other side.
        return moved + self._centre, np.where(self._is_second(moved) != there, jacobian, -np.inf)

    def _is_second(self, y: Array) -> Array:
        return (y - self._shift / 2) @ self._across > 0

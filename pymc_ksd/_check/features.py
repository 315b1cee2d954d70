"""Stein's identity for one element at a time, at a cost linear in the number of draws.

For an element y and its preconditioned score t, both in units of the target's sd,
t f(y) + f′(y) has mean zero for any f (Stein 1972). The f are four polynomials in a bounded
function of y. They respond to a wrong location, scale, skew and tail weight.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.blocks import Blocks, block_totals
from pymc_ksd._chains.sample import Sample, centre_and_spread
from pymc_ksd._runtime.rows import Mapped, Rows, by_rows, taken
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._target.layout import Layout
from pymc_ksd._types import Array

Linear = Callable[[Array], Array]
N_FEATURES = 4  # location, scale, skew and tails
BOUND = 2.0  # in sd; unbounded features are too skewed to test far into the tails


@dataclass(frozen=True)
class Frame:
    """Where each element's features stand, and the Σ that mixes the scores."""

    covariance: Preconditioner
    centre: Array
    spread: Array

    @classmethod
    def around(cls, covariance: Preconditioner, draws: Rows, layout: Layout) -> Frame:
        return cls(covariance, *centre_and_spread(Mapped(layout.report, draws)))

    def sums(self, sample: Sample, rows: slice, blocks: Blocks, layout: Layout) -> Array:
        """Sum each feature over each block among `rows`, to shape (block, feature, element)."""
        sd = layout.sd(self.covariance)
        x, s = taken(sample.draws, rows), taken(sample.scores, rows)
        weights = sample.weights[rows, None]

        def powers(run: slice) -> Array:
            y = (layout.report(x[run]) - self.centre) / self.spread
            t = layout.report(self.covariance.times(s[run])) / sd
            slope = weights[run] * (sd / self.spread)
            return np.stack(list(_stein_powers(y, weights[run] * t, slope)), axis=1)

        sums = _orthonormaliser() @ block_totals(powers, x, blocks.of_draw[rows])
        # Features of narrow draws are steep; this keeps their size bounded as the draws collapse.
        sums[:, 1:] *= np.minimum(self.spread / sd, 1.0)
        return sums


def feature_sums(sample: Sample, blocks: Blocks, layout: Layout) -> Array:
    """Sum the features over all blocks, each half of them in a frame fitted to the other half.

    A frame fitted to the draws under test would bias the sums where elements are many.
    """
    if len(blocks) < 2:
        return np.full((1, N_FEATURES, layout.elements[-1].stop), np.nan)
    halves = []
    for tested, fitted in blocks.halves:
        x, s = taken(sample.draws, fitted), taken(sample.scores, fitted)
        frame = Frame.around(Preconditioner.fit(x, s, sample.weights[fitted]), x, layout)
        halves.append(frame.sums(sample, tested, blocks, layout))
    return np.concatenate(halves)


def _stein_powers(y: Array, t: Array, slope: Array | float) -> Iterator[Array]:
    """Yield t vᵏ + slope · d(vᵏ)/dy for k = 0, 1, …, where v is y drawn in towards ±BOUND."""
    shrink = 1 / np.sqrt(1 + (y / BOUND) ** 2)
    v = y * shrink
    derivative = slope * shrink * shrink * shrink
    yield t
    for power in range(1, N_FEATURES):
        t = t * v
        yield t + power * derivative
        derivative *= v


@functools.cache
def _orthonormaliser() -> Array:
    """Return the mix of powers that is orthonormal for exact draws of a Gaussian."""
    y, weights = np.polynomial.hermite_e.hermegauss(101)
    powers = np.stack(list(_stein_powers(y, -y, 1.0)))
    return np.linalg.inv(np.linalg.cholesky(powers * weights @ powers.T / weights.sum()))


@dataclass(frozen=True)
class Moments:
    """First and second moments of each element y and its preconditioned score t."""

    mean_t: Array
    var_y: Array
    var_t: Array
    slope: Array  # −Cov(y, t): 1 for exact draws

    @classmethod
    def of(cls, sample: Sample, to_y: Linear, to_t: Linear) -> Moments:
        """Take them for linear maps of the draws and of the scores."""
        mean_x, mean_s = sample.mean(sample.draws), sample.mean(sample.scores)

        def sums(run: slice) -> Array:
            y, t = to_y(sample.draws[run] - mean_x), to_t(sample.scores[run] - mean_s)
            mean = functools.partial(np.einsum, "i,ij,ij->j", sample.weights[run])
            return np.array([mean(y, y), mean(t, t), -mean(y, t)])

        return cls(to_t(mean_s[None])[0], *np.asarray(sum(by_rows(sums, sample.draws))))

    @classmethod
    def of_elements(cls, sample: Sample, covariance: Preconditioner, layout: Layout) -> Moments:
        sd = layout.sd(covariance)
        return cls.of(
            sample,
            lambda x: layout.report(x) / sd,
            lambda s: layout.report(covariance.times(s)) / sd,
        )

    @property
    def target_var_t(self) -> Array:
        """Estimate Var(t) under the target: 1 for any Gaussian target, more for others.

        Draws that are too wide raise Var(t) and the slope alike, so the ratio is not flattered.
        """
        return np.maximum(self.var_t / np.maximum(self.slope, 1.0), 1.0)

    @property
    def linearity(self) -> Array:
        """−Corr(y, t): 1 for a Gaussian target."""
        return self.slope / np.sqrt(self.var_y * self.var_t).clip(1e-300)

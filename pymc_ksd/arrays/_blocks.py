"""Cut chains into blocks that are nearly independent of each other."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from pymc_ksd.arrays._types import Array

MIN_BLOCKS = 18  # with fewer, the sign test could pass draws that are plainly wrong
MAX_BLOCKS = 256
MIN_BLOCKS_IN_CHAIN = 3  # a shorter chain hides its autocorrelation, so it stays whole
MEMORIES_IN_BLOCK = 4
MAX_WEIGHT = 0.06
EXPECTED_MOVES = 30
VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Sample:
    """The distinct draws in order of first appearance, each weighted by its repeats."""

    draws: Array
    scores: Array
    weights: Array
    index: Array
    """Each one's place among the flattened draws."""
    chain: Array
    stuck_chains: Array
    """Chains that never moved, where the others' pace says that they should have."""

    @classmethod
    def merge_repeats(cls, draws: Array, scores: Array) -> "Sample":
        _, chain_length, n_elements = draws.shape
        x, s = draws.reshape(-1, n_elements), scores.reshape(-1, n_elements)
        first, counts = np.arange(len(x)), np.ones(len(x), dtype=np.intp)
        still = np.zeros(len(draws), dtype=bool)
        if len(np.unique(x[:, 0])) < len(x):
            rows = np.hstack([x, s])
            keys = rows.view(f"V{rows[0].nbytes}").ravel()
            _, first, counts = np.unique(keys, return_index=True, return_counts=True)
            first, counts = np.sort(first), counts[np.argsort(first)]
            x, s = x[first], s[first]
            if len(first) / len(draws) >= EXPECTED_MOVES:
                still = (draws == draws[:, :1]).all(axis=(1, 2))
        return cls(x, s, counts / counts.sum(), first, first // chain_length, np.flatnonzero(still))


@dataclass(frozen=True)
class Blocks:
    """Runs of consecutive draws."""

    of_draw: Array
    starts: Array
    chain: Array
    weights: Array
    inflation: float
    """How far the variance of a total exceeds the sum of its blocks' variances."""
    slowest_column: int
    shortfall: str
    """Why they cannot carry a test, or ""."""

    @classmethod
    def cut(cls, sample: Sample) -> "Blocks":
        lengths = np.unique(sample.chain, return_counts=True)[1]
        times = _element_times(sample, lengths)
        time = max(times.max(), 1.0)
        memory = time - 1 / time  # zero for independent draws

        length = max(MEMORIES_IN_BLOCK * memory, lengths.sum() / MAX_BLOCKS, 1.0)
        counts = (lengths / length).astype(int)
        counts[counts < MIN_BLOCKS_IN_CHAIN] = 1
        offsets = np.cumsum(counts) - counts
        of_draw = np.concatenate(
            [o + np.arange(n) * c // n for o, c, n in zip(offsets, counts, lengths, strict=True)]
        )
        if len(lengths) > MAX_BLOCKS:
            of_draw = of_draw * MAX_BLOCKS // counts.sum()

        # Exact for an AR(1) chain: each cut loses memory / 2 draws' worth of variance.
        cuts = (counts - 1).sum()
        inflation = 1 / (1 - cuts * memory / (2 * lengths.sum())) if cuts else 1.0
        starts = np.flatnonzero(np.diff(of_draw, prepend=-1))
        weights = np.bincount(of_draw, sample.weights)
        slowest = int(times[:-1].argmax())
        shortfall = _shortfall(sample, weights, time)
        return cls(of_draw, starts, sample.chain[starts], weights, inflation, slowest, shortfall)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def apart(self) -> Array:
        """Mark the pairs of blocks that are neither the same nor neighbours in a chain."""
        index = np.arange(len(self))
        return (np.abs(index - index[:, None]) > 1) | (self.chain != self.chain[:, None])


def _shortfall(sample: Sample, weights: Array, time: float) -> str:
    if len(sample.draws) < MIN_BLOCKS:
        return f"The test needs {MIN_BLOCKS} distinct draws, and there are {len(sample.draws)}."
    if len(sample.stuck_chains):
        return f"{len(sample.stuck_chains)} of the chains never moved."
    if len(weights) < MIN_BLOCKS:
        return (
            f"The test needs {MIN_BLOCKS} nearly independent stretches of draws, and with an "
            f"autocorrelation time of {time:,.0f} or more there are {len(weights)}."
        )
    # A few heavy blocks count for less than many even ones.
    if 1 / (weights @ weights) < MIN_BLOCKS * 2 / 3 or sample.weights.max() > MAX_WEIGHT:
        return f"Repeats of a few draws dominate: one makes up {sample.weights.max():.0%} of all."
    return ""


def _element_times(sample: Sample, lengths: Array) -> Array:
    """Return the longest autocorrelation time of each element, then that of the overall radius.

    Each element is watched through its value, its squared deviation and its score.
    """
    n_draws, n_elements = sample.draws.shape
    step = max(VALUES_AT_ONCE // (3 * n_draws), 1)
    times, radius = [], np.zeros(n_draws, dtype=np.float32)
    for start in range(0, n_elements, step):
        x = _squash(sample.draws[:, start : start + step])
        s = _squash(sample.scores[:, start : start + step])
        value, square, score = (_autocorrelation_times(v, lengths) for v in (x, x**2, s))
        # A constant score is no fault of the chain's, but a constant value is.
        times.append(np.fmax(np.nan_to_num(value, nan=n_draws), np.fmax(square, score)))
        radius += (x**2).sum(axis=0)
    times.append(np.nan_to_num(_autocorrelation_times(radius[None], lengths)))
    return np.concatenate(times)


def _squash(values: Array) -> Array:
    """Standardise and bound each column, so that outliers do not hide a slow drift."""
    centre, spread = centre_and_spread(values)
    return np.tanh(((values - centre) / (3 * spread)).clip(-9, 9).T.astype(np.float32, order="C"))


def centre_and_spread(values: Array) -> tuple[Array, Array]:
    """Estimate each column's mean and sd from quantiles, as if it were Gaussian."""
    ordered = np.sort(values[:: max(len(values) // 500, 1)], axis=0)
    margin = round(0.1587 * (len(ordered) - 1))
    spread = (ordered[-1 - margin] - ordered[margin]) / 2
    if not spread.all():
        spread = np.where(spread > 0, spread, np.ptp(values, axis=0))
    return ordered[len(ordered) // 2], np.where(spread > 0, spread, 1.0)


def _autocorrelation_times(series: Array, lengths: Array) -> Array:
    """Apply Geyer's initial monotone sequence to each row; NaN where no chain varies.

    Each chain is centred on its own mean. A chain that mixes well around the wrong place is then
    evidence of an error, not of slowness.
    """
    inside = np.arange(lengths.max()) < lengths[:, None]
    chains = np.zeros((len(series), *inside.shape), dtype=np.float32)
    starts = np.cumsum(lengths) - lengths
    chains[:, inside] = series - np.repeat(series[:, starts], lengths, axis=1)
    chains -= inside * (chains.sum(axis=2, keepdims=True) / lengths[:, None]).astype(np.float32)
    n_lags = 2 * (inside.shape[1] // 4 + 1)
    size = scipy.fft.next_fast_len(inside.shape[1] + n_lags, real=True)
    spectrum = scipy.fft.rfft(chains, size)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    covariance = scipy.fft.irfft(power, size)[:, :n_lags]
    pairs = np.minimum.accumulate(covariance[:, 0::2] + covariance[:, 1::2], axis=1).clip(0)
    with np.errstate(invalid="ignore"):
        return 2 * pairs.sum(axis=1, dtype=float) / covariance[:, 0] - 1

"""How long the chains remember where they were."""

import numpy as np
import scipy.fft

from pymc_ksd.arrays._sample import Sample, centre_and_spread
from pymc_ksd.arrays._types import Array

VALUES_AT_ONCE = 2_000_000


def longest_time(sample: Sample, lengths: Array) -> tuple[float, int]:
    """Return the longest autocorrelation time, and its column; discrete columns come last.

    Each column is watched through its value, its squared deviation and its score, and all of them
    through their overall radius.
    """
    n_draws, n_columns = sample.draws.shape
    step = max(VALUES_AT_ONCE // (3 * n_draws), 1)
    parts, radius = [], np.zeros(n_draws, dtype=np.float32)
    for start in range(0, n_columns, step):
        x = _squash(sample.draws[:, start : start + step])
        s = _squash(sample.scores[:, start : start + step])
        value, square, score = (_autocorrelation_times(v, lengths) for v in (x, x**2, s))
        # A constant score is no fault of the chain's, but a constant value is.
        parts.append([np.nan_to_num(value, nan=n_draws), square, score])
        radius += (x**2).sum(axis=0)
    for start in range(0, sample.discrete.shape[1], step):
        k = _squash(sample.discrete[:, start : start + step])
        parts.append([_autocorrelation_times(k, lengths)] * 3)
    times = np.nan_to_num(np.hstack(parts), nan=1.0)
    overall = np.nan_to_num(_autocorrelation_times(radius[None], lengths)[0])

    # Estimates run high by chance, even for independent draws, and the largest of many more so.
    chance = 2.5 / np.sqrt(n_draws)
    typical = max(np.quantile(times, 0.75, axis=1).max(), overall)
    longest = max(times.max() - chance * np.log(times.size), typical - chance, 1.0)
    return float(longest), int(times.max(axis=0).argmax())


def _squash(values: Array) -> Array:
    """Standardise and bound each column, so that outliers do not hide a slow drift."""
    centre, spread = centre_and_spread(values)
    return np.tanh(((values - centre) / (3 * spread)).clip(-9, 9).T.astype(np.float32, order="C"))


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

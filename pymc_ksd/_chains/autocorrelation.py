"""How long the chains remember where they were."""

import numpy as np
import scipy.fft

from pymc_ksd._chains.sample import Sample, centre_and_spread
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._types import Array

CHANCE = 2.5  # √n times the sd of a time that is estimated from n independent draws


def longest_time(sample: Sample, lengths: Array) -> tuple[float, int]:
    """Return the longest autocorrelation time, and its column; discrete columns come last.

    Each column is watched through its value, its squared deviation and its score, and all of them
    through their overall radius.
    """
    n_draws, n_columns = sample.draws.shape

    def of_continuous(columns: slice) -> tuple[list[Array], Array]:
        x, s = _squash(sample.draws[:, columns]), _squash(sample.scores[:, columns])
        value, square, score = np.split(autocorrelation_times(np.vstack([x, x**2, s]), lengths), 3)
        # A constant score is no fault of the chain's, but a constant value is.
        return [np.nan_to_num(value, nan=n_draws), square, score], (x**2).sum(axis=0)

    def of_discrete(columns: slice) -> list[Array]:
        return [autocorrelation_times(_squash(sample.discrete[:, columns]), lengths)] * 3

    parts, radius = [], np.zeros(n_draws, dtype=np.float32)
    for part, squares in in_pieces(of_continuous, n_columns, n_draws):
        parts.append(part)
        radius += squares
    parts += in_pieces(of_discrete, sample.discrete.shape[1], n_draws)
    times = np.nan_to_num(np.hstack(parts), nan=1.0)
    overall = np.nan_to_num(autocorrelation_times(radius[None], lengths)[0])

    # Estimates run high by chance, even for independent draws, and the largest of many more so.
    chance = CHANCE / np.sqrt(n_draws)
    typical = max(np.quantile(times, 0.75, axis=1).max(), overall)
    longest = max(times.max() - chance * np.log(times.size), typical - chance, 1.0)
    return float(longest), int(times.max(axis=0).argmax())


def _squash(values: Array) -> Array:
    """Standardise and bound each column, so that outliers do not hide a slow drift."""
    centre, spread = centre_and_spread(values)
    return np.tanh(((values - centre) / (3 * spread)).clip(-9, 9).T.astype(np.float32, order="C"))


def autocorrelation_times(series: Array, lengths: Array) -> Array:
    """Apply Geyer's (1992) initial monotone sequence to each row; NaN where no chain varies.

    Each chain is centred on its own mean. A chain that mixes well around the wrong place is then
    evidence of an error, not of slowness.
    """
    inside = np.arange(lengths.max()) < lengths[:, None]
    starts = (np.cumsum(lengths) - lengths)[:, None]
    chains = series.take(starts + np.arange(inside.shape[1]) * inside, axis=1) - series[:, starts]
    chains -= inside * (chains.sum(axis=2, keepdims=True) / lengths[:, None]).astype(np.float32)
    n_lags = 2 * (inside.shape[1] // 4 + 1)
    size = scipy.fft.next_fast_len(inside.shape[1] + n_lags, real=True)
    spectrum = scipy.fft.rfft(chains, size)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    covariance = scipy.fft.irfft(power, size)[:, :n_lags]
    pairs = np.minimum.accumulate(covariance[:, 0::2] + covariance[:, 1::2], axis=1).clip(0)
    with np.errstate(invalid="ignore"):
        return 2 * pairs.sum(axis=1, dtype=float) / covariance[:, 0] - 1

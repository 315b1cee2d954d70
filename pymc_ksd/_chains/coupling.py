"""Notice draws that depend on each other in ways that blocks of one chain do not cover."""

import numpy as np
import scipy.fft

from pymc_ksd._chains.sample import Sample
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._types import Array

MAX_CHAINS, MAX_DRAWS, MAX_COLUMNS = 16, 20_000, 16  # coupling is general, so a corner shows it
N_STRETCHES = 40  # within one, steps may be correlated in any way
SURE = 5.0  # a z-score that independent chains pass less than once in 100,000 times
LEAST_CORRELATION = 0.1  # less adds under a quarter to the variance of a mean


def corner_of(sample: Sample) -> Array:
    """Return some of the values, in shape (chain, draw, column), with repeats not merged."""
    values, n_chains = sample.values, len(sample.chain_labels)
    columns = spaced(values.shape[1], MAX_COLUMNS)
    rows = np.arange(len(values)).reshape(n_chains, -1)[:MAX_CHAINS, :MAX_DRAWS]
    return np.dstack([sample.column(column)[rows] for column in columns]).astype(float)


def chains_in_step(chains: Array) -> str:
    """Say so if two chains rise and fall together, as copies do, and chains with one seed."""
    length = min(chains.shape[1] - 1, 50 * N_STRETCHES) // N_STRETCHES * N_STRETCHES
    steps = np.sign(np.diff(chains[:, : length + 1], axis=1)).astype(np.float32)
    steps = steps.reshape(len(chains), N_STRETCHES, length // N_STRETCHES * chains.shape[2])
    products = steps.transpose(1, 0, 2) @ steps.transpose(1, 2, 0)
    total = products.sum(axis=0)
    moves = np.sqrt(total.diagonal().clip(1))
    correlation = np.triu(np.abs(total) / np.outer(moves, moves), 1)
    correlation[np.abs(total) <= SURE * np.linalg.norm(products, axis=0)] = 0
    if correlation.max() < LEAST_CORRELATION:
        return ""
    if correlation.max() > 0.999:
        return "Some of the chains are copies of each other."
    return "Some of the chains move in step, as chains with one random seed do."


def interleaved(chains: Array) -> str:
    """Say so if the autocorrelation has a lone peak, as when an ensemble is stored as one chain."""
    length = chains.shape[1]
    above = (chains > np.median(chains, axis=1, keepdims=True)).astype(np.float32)
    above -= above.mean(axis=1, keepdims=True)
    power = (np.abs(scipy.fft.rfft(above, 2 * length, axis=1)) ** 2).sum(axis=(0, 2))
    covariance = scipy.fft.irfft(power)[: length // 2]
    if len(covariance) < 4 or not covariance[0]:
        return ""
    correlation = covariance / covariance[0]
    # A chain that swings to and fro has troughs as deep as its peaks.
    beside = np.maximum(np.abs(correlation[1:-2]), np.abs(correlation[3:]))
    peaks = correlation[2:-1] - np.maximum(beside, -correlation.min())
    if peaks.max() < max(LEAST_CORRELATION, 1.2 * SURE / np.sqrt(len(chains) * length)):
        return ""
    lag = 2 + np.argmax(peaks > peaks.max() / 2)
    return f"Draws {lag} apart are alike, as when an ensemble's walkers are interleaved in a chain."

"""Targets with exact chains: Gaussian AR(1) series pushed through a map to the target.

Each target takes standard normal values, and returns draws, scores and log densities.
"""

import functools

import numpy as np
from scipy import signal, special, stats


def ar1(rng, shape, rho=0.0):
    """Standard normal chains of shape (chain, draw, element); `rho` may vary by element."""
    noise = rng.standard_normal(shape)
    rho = np.broadcast_to(rho, shape[-1:])
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    for value in np.unique(rho[rho != 0]):
        chosen = rho == value
        noise[..., chosen] = signal.lfilter([1], [1, -value], noise[..., chosen], axis=1)
    return noise


def slow_variance(rng, shape, rho):
    """Standard normal chains whose signs are independent and whose sizes change slowly."""
    return ar1(rng, shape, rho) * rng.choice([-1, 1], size=shape)


def _logp(z):
    return -(z**2).sum(axis=-1) / 2


@functools.cache
def _quantiles(distribution, parameter):
    grid = np.linspace(-7, 7, 20001)
    return grid, distribution(parameter).ppf(special.ndtr(grid))


def gaussian(z):
    return z, -z, _logp(z)


def ill_conditioned(z, condition):
    """A Gaussian whose covariance has this condition number, in a rotated basis."""
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal(z.shape[-1:] * 2))[0]
    sd = np.geomspace(1, condition**0.5, z.shape[-1])
    return z * sd @ rotation, -z / sd @ rotation, _logp(z)


def log_gamma(z, shape=1.0):
    """The log of a Gamma variable: skewed, and more so as `shape` falls."""
    x = np.interp(z, *_quantiles(stats.loggamma, shape))
    return x, shape - np.exp(x), (shape * x - np.exp(x)).sum(axis=-1)


def gamma(z, shape):
    """A Gamma variable on its own scale. For `shape` up to 2, its score has infinite variance."""
    x = np.exp(log_gamma(z, shape)[0])
    return x, (shape - 1) / x - 1, ((shape - 1) * np.log(x) - x).sum(axis=-1)


def student(z, df=3):
    x = np.interp(z, *_quantiles(stats.t, df))
    return x, -(df + 1) * x / (df + x**2), -(df + 1) / 2 * np.log(df + x**2).sum(axis=-1)


def banana(z):
    """Each odd element is normal around the square of the one before it."""
    x, s = z.copy(), -z
    x[..., 1::2] += z[..., ::2] ** 2 - 1
    s[..., ::2] += 2 * z[..., ::2] * z[..., 1::2]
    return x, s, _logp(z)


def funnel(z):
    """Neal's funnel: v ~ Normal(0, 3), and the rest ~ Normal(0, exp(v / 2))."""
    v, rest = 3 * z[..., :1], z[..., 1:]
    score_v = -v / 9 + (rest**2 - 1).sum(axis=-1, keepdims=True) / 2
    logp = _logp(z) - rest.shape[-1] * v[..., 0] / 2
    return np.dstack([v, rest * np.exp(v / 2)]), np.dstack([score_v, -rest * np.exp(-v / 2)]), logp


def mixture(x, centres, widths, weights):
    """Evaluate a mixture of round Gaussians at the points `x`."""
    z = (x[..., None, :] - centres) / widths[:, None]
    parts = np.log(weights) + _logp(z) - x.shape[-1] * np.log(widths)
    scores = -(special.softmax(parts, axis=-1)[..., None] * z / widths[:, None]).sum(axis=-2)
    return x, scores, special.logsumexp(parts, axis=-1)

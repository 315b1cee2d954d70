"""Targets with exact chains: Gaussian AR(1) series pushed through a map to the target."""

import numpy as np
from scipy import signal, special, stats


def ar1(rng, shape, rho=0.0):
    """Standard normal chains of shape (chain, draw, element); `rho` may vary by element."""
    noise = rng.standard_normal(shape)
    rho = np.broadcast_to(rho, shape[-1:])
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    for value in np.unique(rho[rho != 0]):
        noise[..., rho == value] = signal.lfilter(
            [1], [1, -value], noise[..., rho == value], axis=1
        )
    return noise


def slow_variance(rng, shape, rho):
    """Standard normal chains whose signs are independent and whose sizes change slowly."""
    return ar1(rng, shape, rho) * rng.choice([-1, 1], size=shape)


def gaussian(z):
    return z, -z


def ill_conditioned(z, condition):
    """A Gaussian whose covariance has this condition number, in a rotated basis."""
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal(z.shape[-1:] * 2))[0]
    sd = np.geomspace(1, condition**0.5, z.shape[-1])
    return z * sd @ rotation, -z / sd @ rotation


def log_gamma(z, shape=1.0):
    """The log of a Gamma variable: skewed, and more so as `shape` falls."""
    grid = np.linspace(-7, 7, 20001)
    x = np.interp(z, grid, stats.loggamma(shape).ppf(special.ndtr(grid)))
    return x, shape - np.exp(x)


def student(z, df=3):
    grid = np.linspace(-7, 7, 20001)
    x = np.interp(z, grid, stats.t(df).ppf(special.ndtr(grid)))
    return x, -(df + 1) * x / (df + x**2)


def banana(z):
    """Each odd element is normal around the square of the one before it."""
    x, s = z.copy(), -z
    x[..., 1::2] += z[..., ::2] ** 2 - 1
    s[..., ::2] += 2 * z[..., ::2] * z[..., 1::2]
    return x, s


def funnel(z):
    """Neal's funnel: v ~ Normal(0, 3), and the rest ~ Normal(0, exp(v / 2))."""
    v, rest = 3 * z[..., :1], z[..., 1:]
    score_v = -v / 9 + (rest**2 - 1).sum(axis=-1, keepdims=True) / 2
    return np.dstack([v, rest * np.exp(v / 2)]), np.dstack([score_v, -rest * np.exp(-v / 2)])

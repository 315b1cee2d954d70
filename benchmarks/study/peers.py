"""Other tests for independent draws, written from their papers."""

import numpy as np

RESAMPLES = 999


def p_values(draws, scores, rng, sizes=None, aggregate=True):
    """Return the p-values of Liu, Lee and Jordan's test and of KSDAgg, for each leading subset.

    The first has a Gaussian kernel of the median distance. KSDAgg (Schrab, Guedj and Gretton 2022)
    combines IMQ kernels, here of 2^i times that distance for i from -3 to 2. Both use random signs.
    """
    x, s = (np.float32(v.reshape(-1, v.shape[-1])) for v in (draws - draws.mean(), scores))
    sizes = sizes or [len(x)]
    norms, own = (x * x).sum(axis=1), (x * s).sum(axis=1)
    squared = (norms + norms[:, None] - 2 * x @ x.T).clip(0)
    products, cross = s @ s.T, x @ s.T
    drift = own + own[:, None] - cross - cross.T + x.shape[1]
    median = np.median(squared[:300, :300])
    signs = np.float32(rng.choice([-1, 1], (len(x), RESAMPLES + 1)))
    signs[:, 0] = 1

    def ranks(length, profile):
        q = squared / length
        value, slope, curve = profile(q)
        u = np.tril(value * products - 2 / length * (slope * drift + 2 * curve * q), -1)
        totals = np.cumsum(signs * (u @ signs), axis=0)[np.array(sizes) - 1]
        return (np.argsort(np.argsort(-totals)) + 1) / (RESAMPLES + 1)

    def gaussian(q):
        value = np.exp(-q / 2)
        return value, -value / 2, value / 4

    def imq(q):
        inverse = 1 / (1 + q)
        value = np.sqrt(inverse)
        return value, -value * inverse / 2, 0.75 * value * inverse * inverse

    if not aggregate:
        return ranks(median, gaussian)[:, 0], None
    least = np.min([ranks(median * 4.0**i, imq) for i in range(-3, 3)], axis=0)
    return ranks(median, gaussian)[:, 0], (least <= least[:, :1]).mean(axis=1)

"""The test of Liu, Lee and Jordan (2016, Algorithm 1), for independent draws."""

import numpy as np

from pymc_ksd._stein.formula import row_dots
from pymc_ksd._types import Array


def bootstrap_p_value(gram: Array, n_resamples: int, rng: np.random.Generator) -> float:
    np.fill_diagonal(gram, 0)
    count = len(gram)
    shares = (rng.multinomial(count, np.full(count, 1 / count), n_resamples) - 1) / count
    exceed = row_dots(shares @ gram, shares) >= gram.sum() / (count * (count - 1))
    return float((exceed.sum() + 1) / (n_resamples + 1))

"""exp and log as plain arithmetic. Unlike calls to the C library, these run on vector registers."""

from typing import Any

import numpy as np

_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))


def decay(x: Any) -> Any:
    """Return exp(−x) for x ≥ 0, to 10 digits or better."""
    small = np.minimum(x, 700.0) / -1024
    value = 1.0
    for order in (13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1):
        value = 1 + value * small * (1 / order)
    return value**1024.0


def logarithm(x: Any) -> Any:
    """Return log(x) for finite x ≥ 1, to 14 digits."""
    # Write x as m·2ᵏ with m near 1; then log m = 2 artanh((m − 1) / (m + 1)).
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    z, series = (m - 1) / (m + 1), 0.0
    for order in (17, 15, 13, 11, 9, 7, 5, 3, 1):
        series = series * z * z + 2 / order
    return np.int32(k) * np.log(2.0) + z * series

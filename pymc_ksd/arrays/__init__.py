"""The test and the tools on NumPy arrays. This imports without PyMC or ArviZ."""

from pymc_ksd._modes.mode import Mode
from pymc_ksd.arrays._diagnostics import KSDResult, ksd_test
from pymc_ksd.arrays._toolbox import (
    Spectrum,
    SteinMean,
    spectrum,
    stein_mean,
    stein_thin,
    stein_weights,
    witness,
)
from pymc_ksd.arrays._values import independent_test, ksd_squared

__all__ = [
    "KSDResult",
    "Mode",
    "Spectrum",
    "SteinMean",
    "independent_test",
    "ksd_squared",
    "ksd_test",
    "spectrum",
    "stein_mean",
    "stein_thin",
    "stein_weights",
    "witness",
]

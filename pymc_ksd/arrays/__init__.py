"""The mathematics, on NumPy arrays. This imports without PyMC or ArviZ."""

from pymc_ksd.arrays._discrepancy import independent_test, ksd_squared
from pymc_ksd.arrays._ksd_test import KSDResult, ksd_test
from pymc_ksd.arrays._means import SteinMean, stein_mean
from pymc_ksd.arrays._regions import Mode
from pymc_ksd.arrays._thinning import stein_thin, stein_weights
from pymc_ksd.arrays._witness import Spectrum, spectrum, witness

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

"""The mathematics, on NumPy arrays. This imports without PyMC or ArviZ."""

from pymc_ksd.arrays._check import KSDResult, ksd_test
from pymc_ksd.arrays._discrepancy import ksd_squared

__all__ = ["KSDResult", "ksd_squared", "ksd_test"]

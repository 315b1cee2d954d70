"""Check whether posterior draws agree with the PyMC model, by kernel Stein discrepancy."""

import importlib
from typing import TYPE_CHECKING, Any

from pymc_ksd import kernels
from pymc_ksd.errors import KSDError, TraceMismatchError, UnsupportedModelError

if TYPE_CHECKING:
    from pymc_ksd import arrays
    from pymc_ksd.diagnostics import compute_ksd, compute_scores, diagnose, summary

__version__ = "0.1.0"
__all__ = [
    "KSDError",
    "TraceMismatchError",
    "UnsupportedModelError",
    "arrays",
    "compute_ksd",
    "compute_scores",
    "diagnose",
    "kernels",
    "summary",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that pymc_ksd.arrays needs neither PyMC nor ArviZ.
    if name == "arrays":
        return importlib.import_module("pymc_ksd.arrays")
    if name in __all__:
        return getattr(importlib.import_module("pymc_ksd.diagnostics"), name)
    raise AttributeError(f"module 'pymc_ksd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

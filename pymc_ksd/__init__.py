"""Check whether posterior draws agree with the PyMC model, by kernel Stein discrepancy."""

import lazy_loader

__version__ = "0.1.0"

# Names load on first use, as __init__.pyi lists them, so pymc_ksd.arrays needs no PyMC or ArviZ.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

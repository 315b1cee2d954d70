"""From draws to unconstrained values, scores and log densities.

Only this package imports PyMC and PyTensor.
"""

"""Plots of results, drawn with arviz-plots."""

from pymc_ksd.plots._cause import plot_cause
from pymc_ksd.plots._compare import plot_compare
from pymc_ksd.plots._elements import plot_ksd
from pymc_ksd.plots._evolution import plot_ksd_evolution
from pymc_ksd.plots._impact import plot_impact
from pymc_ksd.plots._spectrum import plot_spectrum
from pymc_ksd.plots._witness import plot_witness

__all__ = [
    "plot_cause",
    "plot_compare",
    "plot_impact",
    "plot_ksd",
    "plot_ksd_evolution",
    "plot_spectrum",
    "plot_witness",
]

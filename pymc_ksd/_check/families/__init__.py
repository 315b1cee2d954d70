"""The checks. Each is one file, with a function `examine` from a Case to Evidence."""

from pymc_ksd._check.families import (
    dependence,
    elements,
    flows,
    funnels,
    joint,
    modes,
    outliers,
    tails,
)

FAMILIES = (joint, elements, tails, dependence, funnels, modes, flows, outliers)

"""The checks. Each is one file, with a function `examine` from a Case to Evidence."""

from pymc_ksd._check.families import discrete, elements, funnels, joint, modes

FAMILIES = (joint, elements, funnels, modes, discrete)

"""Mixtures whose modes are all visited, in the wrong shares or the right ones."""

import numpy as np

from benchmarks import targets
from benchmarks.study.common import generators, rates
from pymc_ksd.arrays import ksd_test

TWO = (0.8, 0.2)
# Separation in sd, elements, the modes' widths, and their shares of the draws.
LAYOUTS = {
    **{
        f"{gap} sd apart, {d} elements": (gap, d, (1, 1), TWO)
        for gap in (2, 3, 4, 6, 20)
        for d in (1, 5, 20)
    },
    "widths 1 and 3, 1 element": (12, 1, (1, 3), TWO),
    "widths 3 and 1, 20 elements": (12, 20, (3, 1), TWO),
    "3 modes, 2 elements": (8, 2, (1, 1, 2), (0.6, 0.2, 0.2)),
    "4 modes, 1 element": (8, 1, (1, 1, 1, 1), (0.4, 0.1, 0.4, 0.1)),
    "4 modes, 20 elements": (10, 20, (1, 2, 1, 1), (0.1, 0.4, 0.4, 0.1)),
}
CASES = list(LAYOUTS)


def draw(rng, gap, n_elements, widths, shares):
    """Chains that stay in a mode for about five draws."""
    widths, count = np.array(widths, dtype=float), len(widths)
    steps = rng.standard_normal((count, n_elements))
    steps = np.abs(steps) if n_elements == 1 else steps
    centres = gap * np.cumsum(steps / np.linalg.norm(steps, axis=1, keepdims=True), axis=0)
    visits = rng.choice(count, (4, 1000), p=shares)
    mode = np.take_along_axis(visits, np.cumsum(rng.uniform(size=(4, 1000)) < 0.2, axis=1), axis=1)
    x = centres[mode] + widths[mode, None] * targets.ar1(rng, (4, 1000, n_elements), 0.3)
    return targets.mixture(x, centres, widths, np.full(count, 1 / count))


def run(name, settings):
    *layout, shares = LAYOUTS[name]
    wrong, right, errors = [], [], []
    for rng in generators(name, settings, 60):
        for p_values, visited in ((right, None), (wrong, shares)):
            x, s, logp = draw(rng, *layout, visited)
            result = ksd_test(x, s, logp=logp, random_seed=rng)
            p_values.append(result.p_value)
        if len(result.modes) == len(shares):
            errors.append(max(abs(mode.share_of_mass - 1 / len(shares)) for mode in result.modes))
    return rates(wrong) | {
        "false_alarms": rates(right)["at_05"],
        "shares_given": len(errors) / len(wrong),
        "share_error": float(np.median(errors)) if errors else None,
    }

"""Draws needed for 90% power when one element among many is off."""

import numpy as np
from scipy import optimize, special

from benchmarks.study import peers
from benchmarks.study.common import generators
from pymc_ksd.arrays import ksd_test

# Elements, shift, scale, and roughly the draws that we and the peers need.
CASES = {
    "shift 0.2 sd, 1,000 elements": (1000, 0.2, 1, 850, 3400),
    "sd × 0.7, 1,000 elements": (1000, 0, 0.7, 220, 2400),
    "shift 0.2 sd, 300 elements": (300, 0.2, 1, 760, 2000),
    "sd × 0.7, 300 elements": (300, 0, 0.7, 200, 2400),
    "shift 0.2 sd, 30 elements": (30, 0.2, 1, 600, 800),
    "sd × 0.7, 30 elements": (30, 0, 0.7, 150, 2400),
}
MULTIPLES = (0.5, 0.75, 1.0, 1.25)


def run(name, settings):
    n_elements, shift, scale, ours, theirs = CASES[name]
    sizes = {
        "ours": [round(ours * m) for m in MULTIPLES],
        "peers": [round(theirs * m) for m in MULTIPLES],
    }
    hits = {"ours": [], "paper": [], "ksdagg": []}
    # The peers' matrices of all pairs are costly, so they get fewer runs.
    runs = (10, 5) if not shift else (80, 12) if theirs > 1000 else (200, 100)
    paper_runs, ksdagg_runs = settings.fraction * np.array(runs)
    for index, rng in enumerate(generators(name, settings, 200)):
        x = rng.standard_normal((sizes["peers"][-1], n_elements))
        x[:, 0] = shift + scale * x[:, 0]
        results = [ksd_test(x[:n], -x[:n], random_seed=rng) for n in sizes["ours"]]
        hits["ours"].append([result.element_p_values[0] <= 0.05 for result in results])
        if index < paper_runs:
            paper, aggregated = peers.p_values(x, -x, rng, sizes["peers"], index < ksdagg_runs)
            hits["paper"].append(paper <= 0.05)
            if aggregated is not None:
                hits["ksdagg"].append(aggregated <= 0.05)

    row, rng = {"sizes": sizes}, np.random.default_rng(settings.seed)
    for test, found in hits.items():
        n, found = sizes["ours" if test == "ours" else "peers"], np.array(found)
        again = [needed(n, rng.choice(found, len(found)).mean(axis=0)) for _ in range(100)]
        row[test] = {
            "runs": len(found),
            "power": found.mean(axis=0).round(3).tolist(),
            "needed": round(needed(n, found.mean(axis=0))),
            "se": round(np.std(again)),
        }
    return row


def needed(sizes, power):
    """Fit power = Φ(a + b √n), and return the n that gives 90%, up to twice the largest tried."""
    roots = np.sqrt(np.divide(sizes, sizes[-1]))

    def deviance(line):
        z = line[0] + line[1] * roots
        return -(power * special.log_ndtr(z) + (1 - power) * special.log_ndtr(-z)).sum()

    a, b = optimize.minimize(deviance, [0, 1], bounds=[(-20, 20), (0.01, 30)]).x
    return sizes[-1] * np.clip((special.ndtri(0.9) - a) / b, 0, 2**0.5) ** 2

"""The generator's traces: all-clears on gross errors, false alarms, and honest figures."""

from collections import Counter

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from benchmarks import generator
from benchmarks.study.common import generators
from pymc_ksd._trace.tables import stated_errors

CASES = [
    f"{group}: {name}: {kind}"
    for group, kinds in (
        ("exact", ["none"]),
        ("tuned on", generator.KINDS),
        ("unseen", generator.UNSEEN),
    )
    for name in generator.TARGETS
    for kind in kinds
]
RUNS = {"exact": 120, "tuned on": 20, "unseen": 40}
FEW = 60  # one run in four goes up to 1,000 elements, and the others up to this many


def run(case, settings):
    group, name, kind = case.split(": ")
    counts, misses = Counter(), []
    for index, rng in enumerate(generators(case, settings, RUNS[group])):
        most = (FEW if index % 4 else 1000) if name != "discrete" else (FEW if index % 20 else 1000)
        target, x, truth = generator.trace(name, None if group == "exact" else kind, rng, most)
        report = generator.report(target, x, index)
        outcome = report.conclusion.outcome(0.01)
        counts.update({"runs": 1, outcome: 1, "at_05": int(report.conclusion.p_value <= 0.05)})
        counts.update(_honesty(report, x, truth, outcome))
        if not (target.n_counts or target.n_flags) and target.size <= FEW and group != "exact":
            bare = generator.report(target, x, index, with_density=False).conclusion.outcome(0.01)
            counts.update({"bare_runs": 1, "bare_clear": int(bare == "clear")})
        if (outcome == "clear") != (group == "exact"):
            misses.append(f"run {index}, {target.size} elements: {outcome}")
    return dict(counts) | {"misses": misses}


def _honesty(report, x, truth, outcome):
    """An error that is small by luck says nothing of a sampler, so 1 / ESS is the least error."""
    shift = (x.mean(axis=(0, 1)) - truth.mean) / truth.sd
    ratio = x.std(axis=(0, 1)) / truth.sd
    error = np.maximum(shift**2, 2 * (ratio - 1) ** 2)
    watched = np.array([error.argmax(), len(error) // 2])
    ess = array_stats.ess(np.moveaxis(x[..., watched], -1, 0), method="mean")
    implied = np.append(np.fmax(error[watched], 1 / ess), max(error.mean(), 1 / ess[1]))
    found = np.append(report.elements["stein_ess"][watched], report.stein_ess)
    # Any Stein ESS under 1 is put in the same words.
    factor = found.clip(1) * implied.clip(max=1)
    within, high = np.abs(np.log(factor)) < np.log(3), factor >= 3
    stated = stated_errors(pd.DataFrame(report.elements), 0.01).to_numpy()
    stated = stated * (1 if outcome == "off" else np.nan)
    true = np.column_stack([shift, np.log(ratio.clip(1e-300))])
    right = np.sign(stated) == np.sign(true)
    stated[:, 1], true[:, 1] = stated[:, 1].clip(-25), true[:, 1].clip(-25)  # "never varies"
    far_off = np.abs(stated - true) > np.maximum(0.5, np.abs(true) / 2)
    names = "worst", "middle", "joint"
    return (
        {f"{name}_within": int(hit) for name, hit in zip(names, within, strict=True)}
        | {f"{name}_high": int(hit) for name, hit in zip(names, high, strict=True)}
        | {"stated": int(np.isfinite(stated).sum()), "right": int(right.sum())}
        | {"far_off": int(far_off.sum())}
    )

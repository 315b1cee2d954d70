"""False alarms on real samplers' runs and Stan's reference draws; then power on edits of them."""

import numpy as np

from benchmarks.study import fits, models
from benchmarks.study.common import ample, generators, rates
from pymc_ksd.arrays import ksd_test

SOUND = [name for name in models.MODELS if name != "centred_schools"]
CASES = {f"{name}, {method}": (name, method) for method in ("nuts", "metropolis") for name in SOUND}
CASES |= {f"{name}, stan": (name, "stan") for name in models.REFERENCES}
LENGTHS = {"nuts": 500, "metropolis": 2500, "stan": 250}


def run(case, settings):
    name, method = CASES[case]
    posterior = fits.reference(name) if method == "stan" else fits.draws(name, method, 1)
    scored = fits.score(posterior, fits.model_named(name))
    x, s = scored.chains
    logp = scored.sample.logp.reshape(x.shape[:2])
    length = min(LENGTHS[method], x.shape[1])
    sets = [(slice(0, 4), slice(i, i + length)) for i in range(0, x.shape[1] - length + 1, length)]
    if method == "stan":
        sets = [
            np.unravel_index(np.arange(i, i + 1000).reshape(4, -1), (10, 1000))
            for i in range(0, 10_000, 1000)
        ]
    (rng,) = generators(case, settings, 1)
    results = [ksd_test(x[rows], s[rows], logp=logp[rows], random_seed=rng) for rows in sets]
    owed = [
        not r.declined for r, rows in zip(results, sets, strict=True) if ample(x[rows], s[rows])
    ]
    row = rates([r.p_value for r in results]) | {"ample": len(owed), "ample_answered": sum(owed)}
    if method != "metropolis":
        row |= _edits(scored, rng)
    return row


def _edits(scored, rng):
    """Shift or narrow each element in turn, in 4 × 1,000 draws, and see if it is the one named."""
    x = scored.chains[0][:4, :1000]
    named = {"shifted": [], "narrowed": []}
    for element in rng.permutation(x.shape[-1])[:10]:
        column = x[..., element]
        edits = column + 0.2 * column.std(), column.mean() + 0.85 * (column - column.mean())
        for kind, edit in zip(named, edits, strict=True):
            edited = x.copy()
            edited[..., element] = edit
            named[kind].append(int(fits.worst_element(scored, edited) == element))
    return {"edits": len(named["shifted"])} | {kind: sum(hits) for kind, hits in named.items()}

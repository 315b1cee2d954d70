"""Wrong dependence between a continuous element and any other, with the pair named."""

import numpy as np

from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence
from pymc_ksd._check.residuals import pair_statistics
from pymc_ksd._runtime.rows import spaced, taken

MAX_COLUMNS = 3000  # the cost grows with their square, and here passes that of the KSD
MAX_DRAWS = 8000  # they find a correlation of 0.1; the kernels gain from any more


def examine(case: Case) -> Evidence:
    sample = case.sample
    if not case.target.has_scores:
        return Evidence()
    if sample.values.shape[1] > MAX_COLUMNS:
        return Evidence(skipped=(f"single pairs, since there are over {MAX_COLUMNS:,} elements",))
    rows = spaced(len(sample.draws), MAX_DRAWS)
    scores = taken(sample.scores, rows)
    return Evidence(pair_statistics(case, rows, scores, list(np.arange(scores.shape[1])[:, None])))

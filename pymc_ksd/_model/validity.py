"""Refuse a model under which exact draws would be rejected, and name the cause."""

import numpy as np

from pymc_ksd._model.scored import Scored
from pymc_ksd.arrays._smoothness import SMALLEST_JUMP, Flaw, Probe
from pymc_ksd.errors import UnsupportedModelError

QUICK_SEARCH = 128  # segments
REMEDIES = {
    "wall": (
        "falls abruptly to zero",
        "State the bound in the prior, with pm.Truncated or a transform, and not through a "
        "Potential, the data or pm.Censored. Where the cause is underflow, use a milder prior.",
    ),
    "jump": (
        "jumps",
        "Replace the step by a smooth function, such as a sigmoid, or make the variable discrete.",
    ),
}


def require_no_break(scored: Scored, n_segments: int, rng: np.random.Generator) -> None:
    flaw = _probe(scored).find_break(n_segments, rng) if scored.continuous else None
    if flaw is None:
        return
    discrete = scored.discrete_draws[flaw.origin]
    before, after = (scored.density.terms(point, discrete) for point in (flaw.start, flaw.end))
    terms = [name for name in before if not abs(after[name] - before[name]) < SMALLEST_JUMP]
    where = f" (in the term for {', '.join(terms)})" if terms else ""
    fault, remedy = REMEDIES[flaw.kind]
    raise UnsupportedModelError(
        f"The model's density {fault} as {', '.join(_crossing(flaw, scored))} varies{where}. "
        "Stein's identity fails there, so even exact draws would be rejected. "
        f"This says nothing against the sampler. {remedy}"
    )


def require_identity(scored: Scored, rng: np.random.Generator) -> None:
    """Make a quick search for a break, and hold the scores against finite differences."""
    require_no_break(scored, QUICK_SEARCH, rng)
    probe = _probe(scored)
    wrong = [name for name, run in scored.columns.items() if probe.has_wrong_gradient(run, rng)]
    if wrong:
        raise UnsupportedModelError(
            f"The gradient for {', '.join(wrong)} disagrees with finite differences of the log "
            "density, so even exact draws would be rejected. This says nothing against the "
            "sampler. Check any custom Op with pytensor.gradient.verify_grad."
        )


def _probe(scored: Scored) -> Probe:
    return Probe(
        scored.draws, scored.logp, scored.scores, scored.log_density, scored.density.epsilon
    )


def _crossing(flaw: Flaw, scored: Scored) -> list[str]:
    """Name the variables that can cross the break on their own."""
    names = []
    for name, run in scored.columns.items():
        points = np.tile(flaw.start, (3, 1))
        points[1:, run] += np.outer([1e3, -1e3], (flaw.end - flaw.start)[run])
        logp = scored.log_density(points, np.full(3, flaw.origin))[0]
        if not np.abs(logp[1:] - logp[0]).max() < SMALLEST_JUMP:
            names.append(name)
    return names or list(scored.continuous)

"""Hierarchies that are written in the form that does not suit their data.

Swapping the form adds to the scale's score the score for stretching the effects. So where one
nearly cancels the other, the scale would move freely in the other form (Papaspiliopoulos, Roberts
and Sköld 2007). The model's graph says which form it is in now.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_ksd._chains.sample import State
from pymc_ksd._check.budget import SUSPICIOUS
from pymc_ksd._check.causes.run import REFINE, WASTEFUL, Cause, Run
from pymc_ksd._check.sizes import ROUGH_ESS
from pymc_ksd._moves.funnels import MAX_FUNNELS
from pymc_ksd._runtime.rows import unit_columns
from pymc_ksd._target.layout import Variable
from pymc_ksd._types import Array

# The share of the variance of the scale's score that the swap would take away. At a half, the two
# forms are alike; and since a centred neck biases the draws, centring must promise more.
TO_NON_CENTRE, TO_CENTRE = 0.6, 0.85
PINNED = 1.8  # the scale's sd, over that which it has given the effects
INFORMED = 4.0  # an effect's precision from the data, over that from its prior
MAX_SLICES = 4  # as of intercepts and slopes, which each have a scale


@dataclass(frozen=True)
class _Pair:
    scale: int
    effects: Variable
    columns: Array
    centred: bool
    side: float  # +1 if the effects shrink as the scale's column falls
    gain: float


def funnels(run: Run) -> Iterator[Cause]:
    if not run.case.target.has_scores or len(run.some.logp) < 40:
        return
    best = {pair.effects.name: pair for pair in sorted(_pairs(run), key=lambda pair: pair.gain)}
    guilty = [pair for pair in best.values() if _troubles(run, pair)]
    for pair in sorted(guilty, key=lambda pair: run.ess[pair.scale])[:MAX_FUNNELS]:
        yield (_non_centre if pair.centred else _centre)(run, pair)


def _pairs(run: Run) -> Iterator[_Pair]:
    target, x, s = run.case.target, run.some.points, run.some.scores
    layout = target.continuous
    scales = layout.possible_scales()
    scales = scales[(x.std(axis=0) * s.std(axis=0))[scales] > PINNED]
    for effects, own in zip(layout.variables, layout.columns, strict=True):
        parents = target.parents.get(effects.name, [])
        groups = _groups(effects, own)
        for columns in groups:
            # A non-centred variable has a fixed prior, and the data must pin most of its elements.
            informed = (
                np.quantile((s[:, columns] ** 2).mean(axis=0), 0.25) * (x[:, columns] ** 2).mean()
            )
            free = not parents and len(columns) > 2 and informed > INFORMED
            fitting = [
                c
                for c in scales
                if run.name(c) in parents or (free and run.name(c) != effects.name)
            ]
            stretches = _stretches(run.some, columns, groups[1:], bool(parents)) if fitting else []
            for scale, stretch in ((c, each) for c in fitting for each in stretches):
                gain, slope = _cancelled(x[:, scale], s[:, scale], stretch, bool(parents))
                # The scale's column is the log of an sd, a variance or a precision.
                if gain > (TO_NON_CENTRE if parents else TO_CENTRE) and 0.3 < abs(slope) < 1.5:
                    yield _Pair(int(scale), effects, columns, bool(parents), -np.sign(slope), gain)


def _groups(effects: Variable, own: slice) -> list[Array]:
    columns = np.r_[own].reshape(effects.shape or 1)
    sliced = columns.ndim > 1 and 1 < columns.shape[-1] <= MAX_SLICES
    return [columns.ravel(), *(columns.reshape(-1, columns.shape[-1]).T if sliced else [])]


def _stretches(state: State, columns: Array, slices: list[Array], centred: bool) -> list[Array]:
    """Return the score for stretching the effects, about each point that could be their centre."""
    x, s = state.points[:, columns], state.scores[:, columns]
    centres = [np.median(x, axis=0), x.mean(axis=1, keepdims=True)] if centred else [0.0]
    # Slopes that are correlated with intercepts shrink towards a line.
    others = [state.points[:, part] for part in slices if not np.isin(part, columns).any()]
    if centred and others:
        design = np.dstack([np.ones(x.shape), *others])
        centres.append((design @ (np.linalg.pinv(design) @ x[..., None]))[..., 0])
    return [((x - centre) * s).sum(axis=1) for centre in centres]


def _cancelled(x: Array, score: Array, stretch: Array, centred: bool) -> tuple[float, float]:
    """Return R² and the slope. A centred form is judged in the half of the draws by its neck."""
    halves = [x <= np.median(x), x >= np.median(x)] if centred else [np.ones(len(x), dtype=bool)]
    fits = []
    for half in halves:
        unit = unit_columns(np.column_stack([score[half], stretch[half]]))
        r = unit[:, 0] @ unit[:, 1]
        fits.append((r**2, np.nan_to_num(r * score[half].std() / stretch[half].std())))
    return max(fits)


def _troubles(run: Run, pair: _Pair) -> bool:
    """Whether the sampler's symptoms lie in this hierarchy."""
    if run.slow[pair.scale] or (run.cost > WASTEFUL and not pair.centred):
        return True
    element = run.case.target.layout.element_of[pair.scale]
    flagged = run.report.elements["funnel_p_value"][element] <= SUSPICIOUS
    count = len(run.record.diverging)
    # Chance puts a quarter of the divergences in any quarter of the draws.
    crowded = count > 1 and _in_neck(run, pair) > count / 4 + 3 * np.sqrt(count * 3 / 16)
    return pair.centred and bool(flagged or crowded)


def _in_neck(run: Run, pair: _Pair) -> int:
    x = pair.side * run.draws.column(pair.scale)
    return int((x[run.record.diverging] <= np.quantile(x, 0.25)).sum())


def _non_centre(run: Run, pair: _Pair) -> Cause:
    name, scale, case = pair.effects.name, run.name(pair.scale), run.case
    text = f"{name} is centred on {scale} and has little data, which makes a funnel."
    if count := len(run.record.diverging):
        inside = _in_neck(run, pair)
        share = "All" if inside == count else f"{inside:,} of"
        text += f" {share} {count:,} divergences lie in its neck." * (count > 1)
    if run.faulty and case.can_walk and case.walk.until(ROUGH_ESS, "Exploring a funnel"):
        edge = (pair.side * run.draws.column(pair.scale)).min()
        missed = np.mean(pair.side * case.walk.draws.points[:, pair.scale] < edge)
        if missed >= 0.01:
            end = "lowest" if pair.side > 0 else "highest"
            text += f" The draws miss the {end} {missed:.0%} of {scale}."
    # A random walk, say, has no location and scale of its own: only its steps do.
    plain = any(pair.columns[0] in np.r_[each.columns] for each in case.target.hierarchies)
    form = "as its mean + its sd * z" if plain else "from steps or effects of the form sd * z"
    advice = f"write {name} non-centred, {form}, with z ~ Normal(0, 1). Or {REFINE}."
    return run.cause(text, "non_centre", advice, [pair.scale, pair.columns[0]])


def _centre(run: Run, pair: _Pair) -> Cause:
    name, scale = pair.effects.name, run.name(pair.scale)
    return run.cause(
        f"{name} is non-centred, but the data pin {scale} * {name}, so the two must move together "
        f"along a curve.{run.effort()}",
        "centre",
        f"write those effects centred: one variable, with {scale} setting the sd of its prior.",
        [pair.scale, pair.columns[np.abs(run.some.points[:, pair.columns].mean(axis=0)).argmax()]],
    )

"""Look near the draws for places where the log density breaks Stein's identity.

The identity is an integration by parts. It needs a density that has no jumps or walls, and a score
that is its gradient. Both faults show as a gap between the change in the log density along a
segment and the integral of the score.
"""

import numpy as np

from pymc_ksd._chains.sample import Sample, State
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._target.target import Target
from pymc_ksd._types import Array
from pymc_ksd.errors import UnsupportedModelError

STRIDE = 0.5  # times the difference between two draws, which makes a segment about 0.7 sd long
HALVINGS = 36  # over a segment 1e-11 sd long, no smooth density changes by SMALLEST_JUMP
SMALLEST_JUMP = 2e-3  # in log density; a smaller one is below the noise of a million draws
SEGMENTS_AT_ONCE = 128  # enough to cross a wall that cuts off 5% of a Gaussian
N_EDGES = 64  # draws at a column's least or greatest value that are tried for a point mass


def require_identity(sample: Sample, target: Target, rng: np.random.Generator) -> None:
    """Refuse a target whose scores cannot be used, for the tools that have nothing else."""
    if fault := target.rough or find_break(sample, target, SEGMENTS_AT_ONCE, rng):
        raise UnsupportedModelError(
            f"This needs Stein's identity, which fails here: {fault}. That says nothing against "
            "the sampler, and diagnose can still check the draws. State any bound in the prior, "
            "with pm.Truncated or a transform, and replace any step by a smooth function."
        )
    require_true_gradient(sample, target, rng)


def require_true_gradient(sample: Sample, target: Target, rng: np.random.Generator) -> None:
    runs = zip(target.continuous.variables, target.continuous.columns, strict=True)
    if wrong := [v.name for v, run in runs if _has_wrong_gradient(sample, target, run, rng)]:
        raise UnsupportedModelError(
            f"The gradient for {', '.join(wrong)} disagrees with finite differences of the log "
            "density, so even exact draws would be rejected. This says nothing against the "
            "sampler. Check any custom Op with pytensor.gradient.verify_grad."
        )


@np.errstate(all="ignore")
def require_no_point_mass(sample: Sample, target: Target) -> None:
    """Refuse a density that is apart from both its neighbours at the edge of the draws."""
    for column in spaced(sample.draws.shape[1], N_EDGES):
        x = sample.column(column)
        edges = sample[np.array([x.argmin(), x.argmax()]).repeat(2)]
        edges.points[:, column] += np.array([1, -1, 1, -1]) * np.ptp(x) * target.epsilon**0.6
        change = np.abs(target.at(edges.points, edges.discrete).logp - edges.logp).reshape(2, 2)
        smooth = change < 10 * SMALLEST_JUMP + 100 * target.epsilon * np.abs(edges.logp).max()
        if not smooth.any(axis=1).all():
            name = target.continuous.owner(column).name
            raise UnsupportedModelError(
                f"{name} has a point mass, or a constraint that no transform removes, and neither "
                "a score nor a move can weigh that. For a censored variable, sample it uncensored "
                "and clip it in a Deterministic. Otherwise give it a transform onto its support."
            )


@np.errstate(all="ignore")
def find_break(sample: Sample, target: Target, n_segments: int, rng: np.random.Generator) -> str:
    """Describe a jump or a wall. The more mass lies against one, the likelier it is found."""
    for _ in range(n_segments // SEGMENTS_AT_ONCE if target.has_scores else 0):
        if ends := _bisect(sample, target, *_segments(sample, SEGMENTS_AT_ONCE, rng)):
            return _described(target, *ends)
    return ""


@np.errstate(all="ignore")
def _has_wrong_gradient(
    sample: Sample, target: Target, columns: slice, rng: np.random.Generator
) -> bool:
    """Whether these columns' scores miss finite differences by over 1%, at every step size."""
    start, strides = _segments(sample, 7, rng)
    steps = np.zeros_like(strides)
    steps[:, columns] = strides[:, columns]
    for size in (1e-3, 1e-2, 1e-1, 1e-5, 1e-7):
        end = target.at(start.points + size * steps, start.discrete)
        rounding = 4 * target.epsilon * np.abs(start.logp) * (size > 1e-4)
        if not np.median(_gap(start, end) - 0.01 * np.abs(end.logp - start.logp) - rounding) > 0:
            return False
    return True


def _segments(sample: Sample, count: int, rng: np.random.Generator) -> tuple[State, Array]:
    origins, here, there = rng.integers(len(sample.draws), size=(3, count))
    return sample[origins], STRIDE * (sample.draws[here] - sample.draws[there])


def _gap(start: State, end: State) -> Array:
    """Return the trapezoid rule's error; infinite where the density has ended."""
    integral = ((start.scores + end.scores) * (end.points - start.points)).sum(axis=1) / 2
    return np.nan_to_num(np.abs(end.logp - start.logp - integral), nan=np.inf, posinf=np.inf)


def _bisect(sample: Sample, target: Target, start: State, strides: Array) -> list[State]:
    """Return the two sides of a break, if there is one on these segments.

    Each step keeps the worse half of a segment. A smooth one's gap shrinks; a jump's does not.
    """
    end = target.at(start.points + strides, start.discrete)
    # Far below the best draws, a break is an overflow that the posterior never meets.
    floor = sample.logp.max() - 2 * sample.draws.shape[1] - 20
    tolerance = SMALLEST_JUMP + 100 * target.epsilon * abs(floor)
    earlier = start.logp
    for halving in range(HALVINGS):
        suspect = _gap(start, end) > tolerance * (10 if halving == 0 else 1)
        if halving <= HALVINGS // 2:
            earlier = start.logp
        # Where the density falls to zero smoothly, its log keeps falling as the edge is neared.
        suspect &= np.abs(start.logp - earlier) < 1
        if not suspect.any():
            return []
        start, end, earlier = start[suspect], end[suspect], earlier[suspect]
        middle = target.at((start.points + end.points) / 2, start.discrete)
        nearer = _gap(start, middle) >= _gap(middle, end)
        start, end = start.where(nearer, middle), middle.where(nearer, end)

    # An endless score beside a finite density is a cusp or an overflow, and not a break.
    broken = (np.abs(end.logp - start.logp) > tolerance) | np.isnan(end.logp)
    found = np.flatnonzero(broken & (np.fmax(start.logp, end.logp) > floor))[:1]
    return [start[found], end[found]] if len(found) else []


def _described(target: Target, start: State, end: State) -> str:
    """Name the term that breaks, and the variables that can cross the break on their own."""
    before, after = (target.terms(side.points[0], side.discrete[0]) for side in (start, end))
    terms = [name for name in before if not abs(after[name] - before[name]) < SMALLEST_JUMP]
    names, crossing = [variable.name for variable in target.continuous.variables], []
    for name, run in zip(names, target.continuous.columns, strict=True):
        points = start.points.repeat(2, axis=0)
        points[:, run] += [[1e3], [-1e3]] * (end.points - start.points)[:, run]
        change = target.at(points, start.discrete.repeat(2, axis=0)).logp - start.logp
        crossing += [name] * (not np.abs(change).max() < SMALLEST_JUMP)
    where = f" (in the term for {', '.join(terms)})" if terms else ""
    fault = "jumps" if np.isfinite(end.logp[0]) else "falls abruptly to zero"
    return f"the density {fault} as {', '.join(crossing or names)} varies{where}"

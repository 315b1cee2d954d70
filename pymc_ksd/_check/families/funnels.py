"""Draws that stop short of a funnel's neck.

With the log density, copies of the draws slide along the funnel. Exact draws would stay exact, so
the copies' share beyond the edge of the draws is mass that the draws should have reached.

With scores alone, the scale's score is swamped by the noise of the elements that it scales.
Regressing that out leaves the score of a non-centred model, which says how the density should fall
off. Stein's identity with a ramp at the edge of the draws then shows if it ends too abruptly.
"""

import numpy as np
from scipy import special

from pymc_ksd._chains.autocorrelation import autocorrelation_times
from pymc_ksd._chains.mixing import normal_scores
from pymc_ksd._chains.sample import State
from pymc_ksd._check.case import Case
from pymc_ksd._check.evidence import Evidence, Statistic
from pymc_ksd._moves.funnels import MAX_SCALED, Funnel, Slide, find_funnels
from pymc_ksd._moves.metropolis import move
from pymc_ksd._runtime.rows import each_row, spaced
from pymc_ksd._types import Array

SHARE = 0.2  # large, since it runs only where there is a funnel, and funnels are often missed
N_COPIES, N_STEPS = 300, 8  # by then most copies have forgotten the scale that they began with
INCONCLUSIVE = 1e-4, 0.3  # p-values from slides, between which walkers are worth their cost
WALKERS_ESS, N_STRETCHES = 600, 48  # each stretch of their chains stands for one copy
DEPTHS = np.array([0, 0.02, 0.1])  # shares of the draws, from the neck, at which mass is compared
FORGIVEN = 0.005  # of the mass; sound runs of NUTS often miss the very end of a log scale's tail
CAUTION = 2.0  # a chain's tail may be this much slower than its bulk, and the chain still sound
LEAST_TIMES = 9  # in a chain's length. One that hardly moves still shows about five
SHORT_CHAIN_BIAS = 5.0  # an AR(1) chain of 1,000 draws with a time of 200 shows about 120
DRAWS_PER_SCALED = 30  # ten for each of the three coefficients that a scaled column needs
EDGE = 0.003  # the quantile at which the ramp stands: a dozen draws in 4,000
EDGE_CAUTION = 4.0  # draws are rare there, so the ramp's sums vary more than their blocks show


def examine(case: Case) -> Evidence:
    layout, x, s = case.target.continuous, case.sample.draws, case.sample.scores
    if not case.target.has_scores or len(x) < 2 * DRAWS_PER_SCALED or case.coupling:
        return Evidence()
    funnels = find_funnels(x, s, layout.possible_scales())
    test = _by_moves if case.target.log_density else _by_scores
    statistics, tested = test(case, funnels)
    rises = layout.report(np.ones((1, x.shape[1])))[0]
    necks = {
        layout.element_of[f.column]: f.side * rises[layout.element_of[f.column]] for f in tested
    }
    skipped = tuple(
        f"the funnel of {layout.owner(funnel.column).name}, which scales too many elements"
        for funnel in funnels
        if case.signs_hold and not any(funnel is other for other in tested)
    )
    return Evidence(statistics, skipped=skipped, necks=necks)


def _by_moves(case: Case, funnels: list[Funnel]) -> tuple[tuple[Statistic, ...], list[Funnel]]:
    sample, target, tested, p_values = case.sample, case.target, [], []

    for funnel in funnels:
        if slide := Slide.fit(funnel, sample[spaced(len(sample.draws), 5 * N_COPIES)], target):
            states = [sample[spaced(len(sample.draws), N_COPIES)]]
            for _ in range(N_STEPS):
                states.append(move(slide, states[-1], target, case.rng))
            p_value = _chance_of_stopping_short(case, funnel, states[N_STEPS // 2 :])
            # Where data pin the scaled elements, slides alone reach only a part of the neck.
            if INCONCLUSIVE[0] < p_value < INCONCLUSIVE[1] and case.can_walk:
                case.walk.until(WALKERS_ESS, "Exploring a funnel")
                walked = case.walk.draws
                length = len(walked.logp) // N_STRETCHES
                states = [walked[i : length * N_STRETCHES : length] for i in range(length)]
                p_value = _chance_of_stopping_short(case, funnel, states) if states else p_value
            p_values.append(p_value)
            tested.append(funnel)
    covers = target.continuous.element_of[[funnel.column for funnel in tested]]
    return (Statistic("neck", SHARE, np.array(p_values), covers),) if tested else (), tested


def _chance_of_stopping_short(case: Case, funnel: Funnel, copies: list[State]) -> float:
    """Return the chance that an exact chain, as slow as this one, would so neglect the neck."""
    draws = funnel.side * case.sample.column(funnel.column)
    reached = funnel.side * np.array([state.points[:, funnel.column] for state in copies])
    shares = (reached[..., None] < np.quantile(draws, DEPTHS)).mean(axis=0)
    mass = shares.mean(axis=0)
    # Each copy counts for more than one draw, as far as it came and went.
    count = len(shares) * np.maximum(mass * (1 - mass) / shares.var(axis=0).clip(1e-9), 1)
    mass = (mass - FORGIVEN).clip(1e-9)

    lengths = np.unique(case.sample.chain, return_counts=True)[1]
    time = np.fmax(autocorrelation_times(normal_scores(draws)[None], lengths)[0], 1.0)
    if lengths.mean() < LEAST_TIMES * max(time, case.blocks.time):
        return 1.0
    time *= 1 + SHORT_CHAIN_BIAS * time / lengths.mean()
    # A Gaussian AR(1) chain enters its tail beyond u > 1 at the rate 2uφ(u)/τ (Aldous 1989).
    u = np.maximum(-special.ndtri(mass), 1)
    stay = time * special.ndtr(-u) * np.exp(u**2 / 2) * np.sqrt(np.pi / 2) / u
    visits = len(draws) / np.maximum(CAUTION * stay, 1)
    # Both shares are counts, so given their sum the draws' part of it is binomial.
    chances = special.betainc(mass * count, DEPTHS * visits + 1, count / (count + visits))
    return float(chances.min() * len(DEPTHS))


def _by_scores(case: Case, funnels: list[Funnel]) -> tuple[tuple[Statistic, ...], list[Funnel]]:
    most = min(MAX_SCALED, len(case.sample.draws) // DRAWS_PER_SCALED)
    tested = [funnel for funnel in funnels if len(funnel.scaled) <= most and case.signs_hold]
    if not tested:
        return (), []
    sums = np.dstack([_feature_sums(funnel, case) for funnel in tested])
    lacking = case.signs.test_deficit(sums, np.array([[1.0], [EDGE_CAUTION]]))
    covers = case.target.continuous.element_of[[funnel.column for funnel in tested]]
    return (Statistic("neck", SHARE, lacking, covers),), tested


def _feature_sums(funnel: Funnel, case: Case) -> Array:
    """Return block sums of the non-centred score, and of its Stein feature for the ramp."""
    sample, blocks, columns = case.sample, case.blocks, np.append(funnel.scaled, funnel.column)
    x, s = (each_row(lambda rows: rows[:, columns], v) for v in (sample.draws, sample.scores))
    funnel = Funnel(len(funnel.scaled), funnel.side, np.arange(len(funnel.scaled)))
    halves = [
        funnel.flow(x, s, fitted).stein(x[tested], s[tested]) for tested, fitted in blocks.halves
    ]
    quiet, u = np.concatenate(halves), funnel.side * x[:, funnel.column]
    edge, low, median = np.quantile(u, [EDGE, 0.16, 0.5])
    width = ((median - low) or 1.0) / 1.5
    ramp = special.expit((edge - u) / width)
    features = np.column_stack([quiet, ramp * (quiet - (1 - ramp) / width)])
    return np.add.reduceat(features * sample.weights[:, None], blocks.starts)

"""Causes in how the chains were started and run."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_ksd._check.budget import SUSPICIOUS
from pymc_ksd._check.causes.run import AMPLE_ESS, REFINE, Cause, Run, listed, rounded
from pymc_ksd._check.conclusion import MOST_RHAT
from pymc_ksd._check.report import USUAL_ALPHA

LEAST_TUNING = 150  # steps; with fewer, NUTS has hardly begun to learn its mass matrix
APART = 10  # times the ESS within chains, over that of all; slowness alone leaves them alike
APART_RHAT = 1.3  # one chain's long stay in a tail gives less
CROSS = f"{REFINE}, which jumps between the modes; or pm.sample_smc."


def copies(run: Run) -> Iterator[Cause]:
    if coupling := run.case.coupling:
        advice = "give each chain its own seed, and each walker of an ensemble its own chain."
        yield run.cause(coupling[0].lower() + coupling[1:], "reseed", advice, [run.slowest])


def warm_up(run: Run) -> Iterator[Cause]:
    """A chain that is still on its way in starts far below the densities that it later keeps to."""
    labels = run.draws.chain_labels
    heights = run.draws.logp.reshape(len(labels), -1)
    late = heights[:, heights.shape[1] * 2 // 3 :]
    spread = np.maximum(late.std(axis=1), np.sqrt(run.draws.values.shape[1] / 2))
    floor = np.median(late, axis=1) - 5 * spread - 5
    lengths = (heights > floor[:, None]).argmax(axis=1)
    if lengths.any() and run.faulty:
        chain = lengths.argmax()
        values = run.draws.values[
            chain * heights.shape[1] + np.r_[0, heights.shape[1] - late.shape[1] : heights.shape[1]]
        ]
        column = np.nan_to_num(
            np.abs(values[0] - values[1:].mean(axis=0)) / values[1:].std(axis=0)
        ).argmax()
        steps = max(1000, 2 * (np.nan_to_num(run.record.tuning) + 2 * lengths.max()))
        yield run.cause(
            f"warm-up had not ended: chain {labels[chain]} is still on its way in for its first "
            f"{lengths.max():,} draws, furthest off in {run.name(column)}.",
            "tune_longer",
            f"tune for longer, such as tune={round(steps, -2):.0f}.",
            [column],
        )


def short_tuning(run: Run) -> Iterator[Cause]:
    if run.record.tuning < LEAST_TUNING:
        text = f"{run.record.tuning:.0f} steps of tuning were too few.{run.effort()}"
        yield run.cause(text, "tune_longer", "tune for longer, such as tune=1000.", [run.slowest])


def modes(run: Run) -> Iterator[Cause]:
    found, layout = run.report.modes, run.case.target.continuous
    wrong = run.report.modes_p_value <= USUAL_ALPHA
    reached = [mode for mode in found if not mode.missed]
    if not (wrong or (len(reached) > 1 and _disagree(run))):
        return
    gaps = np.ptp([mode.location for mode in found], axis=0) / found[0].sd
    gaps = gaps[layout.element_of]
    columns = np.argsort(-gaps)[: max((gaps > gaps.max() / 2).sum(), 1)]
    names = listed(dict.fromkeys(map(run.name, columns)))
    if all(mode.relabelling for mode in found[1:]):
        text = f"the chains have switched the labels of {names}."
        advice = "order the components, with transform=pm.distributions.transforms.ordered."
        yield run.cause(text, "identify", advice, columns)
    else:
        text = f"the posterior has separate modes in {names}, and the draws do not cross them."
        yield run.cause(text, "cross_modes", CROSS, columns)


def separation(run: Run) -> Iterator[Cause]:
    """Chains that each mix well, and yet disagree, gain nothing from more draws."""
    if _disagree(run) and np.nanmax(run.case.mixing.rhat) > APART_RHAT:
        column = np.nanargmax(run.case.mixing.rhat)
        text = f"each chain mixes well, but around its own value of {run.name(column)}."
        yield run.cause(text, "cross_modes", CROSS, [column])


def _disagree(run: Run) -> bool:
    within = len(run.case.sample.draws) / run.case.blocks.time
    return bool(np.any(run.case.mixing.rhat > MOST_RHAT) and within > APART * run.ess.min())


def stuck(run: Run) -> Iterator[Cause]:
    sample, labels = run.case.sample, run.draws.chain_labels
    apart = labels[run.report.chain_p_values <= USUAL_ALPHA]
    longest = sample.weights.argmax()
    if len(sample.stuck_chains):
        text = f"chain {listed(map(str, sample.stuck_chains[:8]))} never moved."
    elif sample.weights[longest] * len(labels) > 0.2 and len(sample.draws) > 100:
        count = round(sample.weights[longest] * sample.n_draws)
        text = f"chain {labels[sample.chain[longest]]} was stuck at one point for {count:,} draws."
    elif 0 < len(apart) <= len(labels) / 3:
        text = f"chain {listed(map(str, apart[:8]))} stayed where the others did not."
    else:
        return
    advice = f"{REFINE}; or sample again, with initvals from another chain."
    yield run.cause(text, "refine", advice, [run.slowest])


def bias(run: Run) -> Iterator[Cause]:
    """Say what was seen, where nothing in the model or the run explains an error."""
    conclusion = run.report.conclusion
    if not conclusion.p_value <= (USUAL_ALPHA if conclusion.doubt else SUSPICIOUS):
        return
    layout = run.case.target.layout
    p_values = run.report.elements["p_value"][layout.element_of]
    worst = np.lexsort([run.report.elements["stein_ess"][layout.element_of], p_values])[:2]
    flagged = worst[p_values[worst] <= USUAL_ALPHA]
    names = listed(dict.fromkeys(map(run.name, flagged))) if len(flagged) else "the variables"
    if len(run.record.diverging) > 1:
        text = f"the sampler diverged, and left part of the posterior of {names} unexplored."
    else:
        text = f"nothing in the model explains it, so check the method that drew {names}."
    cause = run.cause(text, "refine", f"{REFINE}.", flagged if len(flagged) else worst)
    yield replace(cause, stands=False)


def few_draws(run: Run) -> Iterator[Cause]:
    if run.report.conclusion.doubt != "few":
        return
    ess, name = min(run.ess.min(), len(run.case.sample.draws)), run.name(run.slowest)
    factor = max(AMPLE_ESS / max(ess, 1), 2)
    if run.record.kind == "fit" and run.draws.n_draws > AMPLE_ESS:  # more would be no better
        text = "the fit's draws repeat, or stand in order of weight, so the test cannot clear them."
        yield run.cause(text, "refine", f"{REFINE}.", [run.slowest])
        return
    # Under about five for each chain, an ESS only says that the chains are shorter than their lag.
    if ess < 5 * len(run.draws.chain_labels) and run.draws.n_draws > AMPLE_ESS:
        text = f"the chains have hardly begun to explore {name}.{run.effort()}"
        yield run.cause(text, "refine", f"{REFINE}.", [run.slowest])
        return
    text = f"too few draws: those of {name} are worth about {rounded(ess)} independent ones."
    advice = f"draw about {rounded(factor, 1 + (factor > 10))} times as many. Or {REFINE}."
    yield run.cause(text, "draw_more", advice, [run.slowest])

"""Put results into words."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_ksd._check.report import CHOSEN_DRAWS, NOTHING_TESTED, Conclusion
from pymc_ksd._trace.results import Results
from pymc_ksd._trace.tables import element_table, variable_table

MAX_LINES = 12  # so that a verdict fits on a screen
# A small error is within the Monte Carlo error of 100 draws, the least that users accept.
AMPLE_ESS, SMALL_SHIFT, SMALL_LOG_RATIO = 100, 0.1, np.log(1.1)
CLEARLY_NARROW = np.log(1.2)  # what a mean-field fit does at a correlation of 0.55


def verdict(results: Results, alpha: float) -> tuple[bool, str]:
    """Return whether there is a problem, and what to tell the user."""
    conclusion, attrs = results.conclusion, results.joint.attrs
    outcome, p_value = conclusion.outcome(alpha), conclusion.p_value
    if outcome == "undecided":
        lines = _undecided(conclusion)
    elif outcome == "clear":
        lines = [
            f"Nothing found: no sign that these draws differ from the posterior ({_p(p_value)}).",
            _accuracy(results),
            f"Checked {_count(attrs['n_elements'], 'element')} of "
            f"{_count(len(results.setting('checked')), 'variable')}, in the regions that the draws "
            f"{'and a search for other modes ' if attrs['search_budget'] else ''}reached.",
        ]
    elif results.joint["modes_p_value"].item() <= alpha:
        lines = _wrong_modes(results)
    else:
        lines = _wrong_elements(results, alpha)
    return outcome != "clear", "\n".join(lines + _notes(results))


def stated_errors(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Keep each element's shift and log sd ratio where chance cannot explain its direction."""
    # An element that the test singled out need not also stand out among all the others.
    level = np.where(table["p_value"] <= alpha, max(alpha, 0.0125), 0.005 / len(table))
    needed = -special.ndtri(level / 2)
    shift, log_ratio = table["mean_shift"], np.log(table["sd_ratio"])
    shift = shift.where(shift.abs() > needed * table["mean_shift_se"])
    log_ratio = log_ratio.where(log_ratio.abs() > needed * table["log_sd_ratio_se"])
    return pd.DataFrame({"shift": shift, "log_ratio": log_ratio})


def _undecided(conclusion: Conclusion) -> list[str]:
    if conclusion.declined == CHOSEN_DRAWS:
        return [CHOSEN_DRAWS, "Next: check the trace that they were chosen from."]
    if conclusion.declined in ("", NOTHING_TESTED):
        return [
            "These draws cannot be cleared, since not every variable could be tested.",
            "Next: marginalize the variables below, or judge them by R-hat and ESS.",
        ]
    return [
        "There are too few effective draws to tell whether they follow the posterior.",
        conclusion.declined,
        "Next: draw more, or reparametrize so that the chains mix faster.",
    ]


def _wrong_modes(results: Results) -> list[str]:
    """Sizes within one mode would mislead here, so the modes' shares take their place."""
    modes = results.setting("modes")
    missed = any(mode["missed"] and not mode["relabelling"] for mode in modes)
    rows = [
        (
            f"mode near {mode['element']} = {mode['value']:.3g}",
            f"{mode['share_of_draws']:.0%} of the draws, "
            f"about {mode['share_of_mass']:.0%} of the posterior",
        )
        for mode in modes
    ]
    return [
        _headline(results),
        "They miss a mode." if missed else "They visit its modes in the wrong shares.",
        *_columns(rows),
        "Next: a sampler that crosses between modes, such as pm.sample_smc.",
    ]


def _wrong_elements(results: Results, alpha: float) -> list[str]:
    joint, names = results.joint, results.setting("reported")
    table = element_table(results, names).reset_index(drop=True)
    stated = stated_errors(table, alpha)
    table = table.join(stated).assign(
        size=stated.abs().sum(axis=1),
        neck=table["funnel_p_value"] <= alpha,
        discrete=table["variable"].isin(results.setting("discrete")),
    )
    found = table[(table["size"] > 0) | (table["p_value"] <= alpha)]
    found = found.sort_values("size", ascending=False, kind="stable")
    # A missed neck or a wrong discrete value is a cause, and the other errors follow from it.
    found = found.sort_values(["discrete", "neck"], ascending=False, kind="stable")

    rows = [(row.tested, _error(row)) for row in found.head(MAX_LINES).itertuples()]
    if len(found) > MAX_LINES:
        rows.append(("...", f"and {len(found) - MAX_LINES:,} more; see summary()"))
    rest = variable_table(results, names)["p_value"].drop(found["variable"].unique())
    rows += [(name, "off as a whole, in no one element") for name in rest.index[rest <= alpha]]
    clear = list(rest.index[rest > alpha])
    if len(clear) > 2:
        clear = [f"{len(clear)} other variables" if rows else "each variable"]
    rows += [(name, "nothing found") for name in clear]

    chains = joint["chain"].values[joint["chain_p_value"].values <= alpha]
    elsewhere = joint["unreported_p_value"].item() <= alpha
    small = not elsewhere and joint["stein_ess"].item() >= AMPLE_ESS and _all_small(table, alpha)
    lines = [_headline(results, small), _accuracy(results), *_columns(rows)]
    if len(chains):
        lines.append(f"Chain {', '.join(map(str, chains))} is off, and differs from the others.")
    if elsewhere:
        lines.append("A variable outside var_names is off.")
    elif found.empty and not (rest <= alpha).any() and not len(chains):
        lines.append("The error shows only jointly, as a wrong correlation would.")
    return [*lines, f"Next: {_advice(found, small, len(chains) > 0)}"]


def _all_small(table: pd.DataFrame, alpha: float) -> bool:
    """Whether no stated error is large, and no unstated one could well be."""
    if table["neck"].any() or (table["discrete"] & (table["p_value"] <= alpha)).any():
        return False
    table = table[~table["discrete"]]
    shift = table["mean_shift"].abs() - table["mean_shift_se"]
    log_ratio = np.log(table["sd_ratio"]).abs() - table["log_sd_ratio_se"]
    return bool(
        not (table["shift"].abs() > SMALL_SHIFT).any()
        and not (table["log_ratio"].abs() > SMALL_LOG_RATIO).any()
        and (shift < 2 * SMALL_SHIFT).all()
        and (log_ratio < 2 * SMALL_LOG_RATIO).all()
    )


def _error(row: Any) -> str:
    if row.discrete:
        return "wrong probabilities, given the other variables"
    if np.isnan(row.mean_shift_se):
        return "off, by an amount that was not measured"
    parts = ["stops short of a funnel's neck"] if row.neck else []
    if not np.isnan(row.log_ratio):
        factor = np.exp(abs(row.log_ratio))
        digits = 2 if factor < 1.2 else 1 if factor < 10 else 0
        parts.append(f"{factor:,.{digits}f}x too {'wide' if row.log_ratio > 0 else 'narrow'}")
    if not np.isnan(row.shift):
        size = abs(row.shift)
        digits = 2 if size < 0.3 else 1 if size < 10 else 0
        parts.append(f"mean {size:,.{digits}f} sd too {'high' if row.shift > 0 else 'low'}")
    return ", ".join(parts) or "off in shape or dependence; no clear error in mean or sd"


def _advice(found: pd.DataFrame, small: bool, bad_chain: bool) -> str:
    if found["neck"].any():
        return "swap between the centred and non-centred forms; use NUTS with a high target_accept."
    if bad_chain:
        return "look at that chain's trace plot, then tune for longer or start it elsewhere."
    if small:
        return "means and sds are usable. For tail probabilities, use a more exact sampler."
    if found["discrete"].any():
        return "check the step that samples the discrete variables, or marginalize them."
    if (found["shift"].abs() > 1).any():
        return "fit or tune for longer. For an approximation that has converged, use NUTS."
    if (found["log_ratio"] < -CLEARLY_NARROW).any():
        return (
            "for a mean-field fit, a full-rank one or NUTS; for a custom sampler, check its steps."
        )
    return (
        "for an approximation, NUTS; for NUTS, a higher target_accept or another parametrization."
    )


def _headline(results: Results, small: bool = False) -> str:
    p = _p(results.joint["p_value"].item())
    if small:
        return f"These draws differ detectably from the posterior ({p}), but little in mean or sd."
    return f"These draws do not follow the model's posterior ({p})."


def _accuracy(results: Results) -> str:
    ess = results.joint["stein_ess"].item()
    draws = f"{results.joint.attrs['n_draws']:,} draws"
    if np.isnan(ess):
        return f"{draws} were tested."
    if ess < 1.5:
        return f"{draws} are no more accurate than a single independent one."
    return f"{draws} are as accurate as about {float(f'{ess:.2g}'):,.0f} independent ones."


def _notes(results: Results) -> list[str]:
    inputs = results.setting("deterministics")
    notes = [substitution(name, inputs[name]) for name in results.setting("substituted")]
    if copies := sum(mode["relabelling"] for mode in results.setting("modes")):
        notes.append(
            f"Only a relabelling: {_count(copies, 'other mode')} with the same values in another "
            "order, as a mixture's components give."
        )
    if unchecked := results.setting("unchecked"):
        notes.append(
            f"Not checked: {', '.join(unchecked)}. Their discrete elements are too many, or cannot "
            "change one at a time, so they are taken as drawn."
        )
    return notes


def substitution(name: str, inputs: list[str]) -> str:
    return f"{name} is a Deterministic, so its free variables are reported: {', '.join(inputs)}."


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return [f"  {name:<{width}}  {text}" for name, text in rows]


def _p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

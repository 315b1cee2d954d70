"""Put results into words."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_ksd._trace.results import Results
from pymc_ksd._trace.tables import element_table, variable_table

MAX_LINES = 12  # so that a verdict fits on a screen
# A small error is within the Monte Carlo error of 100 draws, the least that users accept.
AMPLE_ESS, SMALL_SHIFT, SMALL_LOG_RATIO = 100, 0.1, np.log(1.1)
CLEARLY_NARROW = np.log(1.2)  # what a mean-field fit does at a correlation of 0.55


DOUBTS = {
    "chosen": ("", "check the trace that they were chosen from."),
    "coupled": (
        "These draws cannot be cleared, since their chains are not independent.",
        "give each chain its own seed, and each walker of an ensemble its own chain.",
    ),
    "few": (
        "There are too few effective draws to tell whether they follow the posterior.",
        "draw more, or reparametrize so that the chains mix faster.",
    ),
    "far": ("These draws cannot be cleared.", "look at that variable's trace plot."),
    "untested": (
        "These draws cannot be cleared, since not every variable could be tested.",
        "marginalize what was not checked, or judge it by R-hat and ESS.",
    ),
}


def verdict(results: Results, alpha: float) -> tuple[bool, str]:
    """Return whether there is a problem, and what to tell the user."""
    conclusion, attrs = results.conclusion, results.joint.attrs
    outcome, p_value = conclusion.outcome(alpha), conclusion.p_value
    if outcome == "undecided":
        headline, advice = DOUBTS[conclusion.doubt]
        lines = [line for line in (headline, conclusion.declined, f"Next: {advice}") if line]
    elif outcome == "clear":
        lines = [
            f"Nothing found: no sign that these draws differ from the posterior ({_p(p_value)}).",
            _accuracy(results),
            f"Checked {_count(attrs['n_elements'], 'element')} of "
            f"{_count(len(results.setting('checked')), 'variable')}, in the regions that the draws "
            f"{'and a search for other modes ' if attrs['search_budget'] else ''}reached.",
        ]
    elif results.joint["modes_p_value"].item() <= alpha:
        lines = _wrong_modes(results, alpha)
    else:
        lines = _wrong_elements(results, alpha)
    return outcome != "clear", "\n".join(lines + _notes(results))


def stated_errors(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Keep each element's shift and log sd ratio where chance cannot explain its direction."""
    # An element that the test singled out need not also stand out among all the others.
    level = np.where(table["p_value"] <= alpha, max(alpha, 0.0125), 0.005 / len(table))
    needed = -special.ndtri(level / 2)
    shift, log_ratio = table["mean_shift"], np.log(table["sd_ratio"].clip(1e-300))
    shift = shift.where(shift.abs() > needed * table["mean_shift_se"])
    log_ratio = log_ratio.where(log_ratio.abs() > needed * table["log_sd_ratio_se"])
    return pd.DataFrame({"shift": shift, "log_ratio": log_ratio})


def _wrong_modes(results: Results, alpha: float) -> list[str]:
    """Where shares can be trusted they take the place of sizes, which hold within one mode."""
    modes = results.setting("modes")
    missed = any(mode["missed"] and not mode["relabelling"] for mode in modes)
    rows = []
    for mode in modes:
        mass = mode["share_of_mass"]
        shares = f"{mode['share_of_draws']:.0%} of the draws"
        shares += "" if np.isnan(mass) else f", about {mass:.0%} of the posterior"
        rows.append((f"mode near {mode['element']} = {mode['value']:.3g}", shares))
    lines = ["They miss a mode." if missed else "They visit its modes in the wrong shares."]
    lines += _columns(rows[:MAX_LINES])
    if np.isnan(modes[0]["share_of_mass"]):
        lines += [
            "They are also off within their own mode:",
            *_wrong_elements(results, alpha)[2:-1],
        ]
    return [
        _headline(results),
        *lines,
        "Next: order the components, so that there is one labelling."
        if all(mode["relabelling"] for mode in modes[1:])
        else "Next: a sampler that crosses between modes, such as pm.sample_smc.",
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
    found = table[((table["size"] > 0) & ~table["discrete"]) | (table["p_value"] <= alpha)]
    found = found.sort_values("size", ascending=False, kind="stable")
    # A missed neck or a wrong discrete value is a cause, and the other errors follow from it.
    found = found.sort_values(["discrete", "neck"], ascending=False, kind="stable")
    # An element of the wrong size makes its pairs look wrong too, so those are left out.
    sized = table["tested"][table["size"] > SMALL_SHIFT]
    pairs = [pair["elements"] for pair in results.setting("pairs") if pair["p_value"] <= alpha]
    pairs = [pair for pair in pairs if not set(pair) & set(sized)]

    rows = [(row.tested, _error(row)) for row in found.head(MAX_LINES).itertuples()]
    if len(found) > MAX_LINES:
        rows.append(("...", f"and {len(found) - MAX_LINES:,} more; see summary()"))
    rows += [(" and ".join(pair), "wrong dependence") for pair in pairs[:MAX_LINES]]
    paired = table["variable"][table["tested"].isin([name for pair in pairs for name in pair])]
    rest = variable_table(results, names)["p_value"].drop([*found["variable"], *paired])
    rows += [(name, "off as a whole, in no one element") for name in rest.index[rest <= alpha]]
    # Where only gross errors could be looked for, finding none says little.
    clear = [] if results.conclusion.doubt else list(rest.index[rest > alpha])
    if len(clear) > 2:
        clear = [f"{len(clear)} other variables" if rows else "each variable"]
    centred = {n for n, scales in results.setting("scales").items() if "centred(" in scales[0]}
    rows += [(f"centred({name})" if name in centred else name, "nothing found") for name in clear]

    chains = joint["chain"].values[joint["chain_p_value"].values <= alpha]
    elsewhere = joint["unreported_p_value"].item() <= alpha
    ample = joint["stein_ess"].item() >= AMPLE_ESS and not results.conclusion.doubt
    jointly = found.empty and not (rest <= alpha).any() and not len(chains) and not elsewhere
    # No size is taken of a dependence, and among discrete elements it is rarely a small matter.
    unsized = bool(pairs) or (jointly and table["discrete"].any())
    small = ample and not elsewhere and not unsized and _all_small(table, alpha)
    accuracy = (
        "In means and sds alone, "
        if jointly and results.marginals[results.own("ksd_measured")]
        else ""
    ) + _accuracy(results)
    lines = [_headline(results, small), accuracy, *_columns(rows)]
    if len(chains):
        lines.append(f"Chain {', '.join(map(str, chains))} is off, and differs from the others.")
    if elsewhere:
        lines.append("A variable outside var_names is off.")
    elif jointly and not pairs:
        lines.append("The error shows only jointly, as a wrong correlation would.")
    if results.conclusion.doubt in ("coupled", "few"):
        lines.append(results.conclusion.declined)
    blamed = table["discrete"] & (table["variable"].isin(paired) | (jointly and not pairs))
    discrete = found["discrete"].any() or (blamed.any() and not small)
    return [*lines, f"Next: {_advice(found, small, len(chains) > 0, unsized, discrete)}"]


def _all_small(table: pd.DataFrame, alpha: float) -> bool:
    """Whether no stated error is large, and no unstated one could well be."""
    if table["neck"].any() or (table["discrete"] & (table["p_value"] <= alpha)).any():
        return False
    table = table[~table["discrete"]]
    shift = table["mean_shift"].abs() - table["mean_shift_se"]
    log_ratio = np.log(table["sd_ratio"].clip(1e-300)).abs() - table["log_sd_ratio_se"]
    return bool(
        not (table["shift"].abs() > SMALL_SHIFT).any()
        and not (table["log_ratio"].abs() > SMALL_LOG_RATIO).any()
        and (shift < 2 * SMALL_SHIFT).all()
        and (log_ratio < 2 * SMALL_LOG_RATIO).all()
    )


def _error(row: Any) -> str:
    if np.isnan(row.mean_shift_se) and not row.discrete:
        return "off, by an amount that was not measured"
    parts = ["wrong probabilities"] * row.discrete + ["stops short of a funnel's neck"] * row.neck
    if not np.isnan(row.log_ratio):
        factor = np.exp(abs(row.log_ratio))
        digits = 2 if factor < 1.2 else 1 if factor < 10 else 0
        parts.append(f"{factor:,.{digits}f}x too {'wide' if row.log_ratio > 0 else 'narrow'}")
    if not np.isnan(row.shift):
        size = abs(row.shift)
        digits = 2 if size < 0.3 else 1 if size < 10 else 0
        parts.append(f"mean {size:,.{digits}f} sd too {'high' if row.shift > 0 else 'low'}")
    return ", ".join(parts) or "off in shape or dependence; no clear error in mean or sd"


def _advice(found: pd.DataFrame, small: bool, bad_chain: bool, paired: bool, discrete: bool) -> str:
    if found["neck"].any():
        return "swap between the centred and non-centred forms; use NUTS with a high target_accept."
    if bad_chain:
        return "look at that chain's trace plot, then tune for longer or start it elsewhere."
    if small:
        return "means and sds are usable. For tail probabilities, use a more exact sampler."
    if discrete:
        return "check the step that samples the discrete variables, or marginalize them."
    if (found["shift"].abs() > 1).any():
        return "fit or tune for longer. For an approximation that has converged, use NUTS."
    if paired or (found["log_ratio"] < -CLEARLY_NARROW).any():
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
            f"Not checked: {', '.join(unchecked)}. Their elements have no score, and are too many "
            "to move or cannot be moved, so they are taken as drawn."
        )
    notes += [f"Not run: {reason}." for reason in results.conclusion.skipped]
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

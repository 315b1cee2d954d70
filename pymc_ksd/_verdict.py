"""Put results into words."""

import numpy as np
import pandas as pd
from scipy import special

from pymc_ksd._trace.results import Results
from pymc_ksd._trace.tables import element_table, variable_table

MAX_LINES = 12
SMALL_SHIFT = 0.1  # in posterior sd
SMALL_RATIO = 1.1
AMPLE_ESS = 100


def verdict(results: Results, alpha: float) -> tuple[bool, str]:
    """Return whether there is a problem, and what to tell the user."""
    p_value = results.joint["p_value"].item()
    if np.isnan(p_value):
        lines = [
            "There are too few effective draws to tell whether they follow the posterior.",
            results.joint.attrs["declined"],
            "Next: draw more, or reparametrize so that the chains mix faster.",
        ]
    elif p_value > alpha:
        attrs = results.joint.attrs
        lines = [
            f"Nothing found: no sign that these draws differ from the posterior ({_p(p_value)}).",
            _accuracy(results),
            f"Checked {_count(attrs['n_elements'], 'element')} of "
            f"{_count(len(results.setting('checked')), 'variable')}, jointly and one by one, "
            "in the regions that the draws reached.",
        ]
    else:
        lines = _rejection(results, alpha)
    return not p_value > alpha, "\n".join(lines + _notes(results))


def stated_errors(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Keep each element's shift and log sd ratio where chance cannot explain its direction."""
    # An element that the test singled out need not also stand out among all the others.
    needed = np.where(table["p_value"] <= alpha, 2.5, -special.ndtri(0.0025 / len(table)))
    shift, log_ratio = table["mean_shift"], np.log(table["sd_ratio"])
    return pd.DataFrame(
        {
            "shift": shift.where(shift.abs() > needed * table["mean_shift_se"]),
            "log_ratio": log_ratio.where(log_ratio.abs() > needed * table["log_sd_ratio_se"]),
        }
    )


def _rejection(results: Results, alpha: float) -> list[str]:
    joint, names = results.joint, results.setting("reported")
    table = element_table(results, names).reset_index(drop=True)
    stated = stated_errors(table, alpha)
    table = table.join(stated).assign(size=stated.abs().sum(axis=1))
    found = table[(table["size"] > 0) | (table["p_value"] <= alpha)]
    found = found.sort_values("size", ascending=False, kind="stable")

    rows = [(row.tested, _error(row)) for row in found.head(MAX_LINES).itertuples()]
    if len(found) > MAX_LINES:
        rows.append(("...", f"and {len(found) - MAX_LINES:,} more; see summary()"))
    rest = variable_table(results, names)["p_value"].drop(found["variable"].unique())
    rows += [(name, "off as a whole, in no one element") for name in rest.index[rest <= alpha]]
    clear = list(rest.index[rest > alpha])
    if len(clear) > 4:
        clear = [f"{len(clear)} other variables" if rows else "each variable"]
    rows += [(name, "nothing found") for name in clear]
    width = max(len(name) for name, _ in rows)

    small = (
        joint["stein_ess"].item() >= AMPLE_ESS
        and not joint["unreported_p_value"].item() <= alpha
        and table["mean_shift_se"].notna().all()
        and not (stated["shift"].abs() > SMALL_SHIFT).any()
        and not (stated["log_ratio"].abs() > np.log(SMALL_RATIO)).any()
        and (table["mean_shift"].abs() - table["mean_shift_se"] < 2 * SMALL_SHIFT).all()
        and (np.abs(np.log(table["sd_ratio"])) < 2 * np.log(SMALL_RATIO)).all()
    )
    p = _p(joint["p_value"].item())
    lines = [
        f"These draws differ detectably from the model's posterior ({p}), but little in mean or sd."
        if small
        else f"These draws do not follow the model's posterior ({p}).",
        _accuracy(results),
        *(f"  {name:<{width}}  {text}" for name, text in rows),
    ]
    chains = joint["chain"].values[joint["chain_p_value"].values <= alpha]
    if len(chains):
        lines.append(f"Chain {', '.join(map(str, chains))} is off, and differs from the others.")
    if joint["unreported_p_value"].item() <= alpha:
        lines.append("A variable outside var_names is off.")
    elif found.empty and not (rest <= alpha).any() and not len(chains):
        lines.append("The error shows only jointly, as a wrong correlation would.")
    return [*lines, f"Next: {_advice(found, small, len(chains) > 0, joint.sizes['chain'])}"]


def _error(row: tuple) -> str:
    shift, log_ratio = row.shift, row.log_ratio  # type: ignore[attr-defined]
    parts = []
    if not np.isnan(log_ratio):
        factor = np.exp(abs(log_ratio))
        digits = 2 if factor < 1.2 else 1 if factor < 10 else 0
        parts.append(f"{factor:,.{digits}f}x too {'wide' if log_ratio > 0 else 'narrow'}")
    if not np.isnan(shift):
        digits = 2 if abs(shift) < 0.3 else 1 if abs(shift) < 10 else 0
        parts.append(f"mean {abs(shift):,.{digits}f} sd too {'high' if shift > 0 else 'low'}")
    return ", ".join(parts) or "off in shape or dependence; no clear error in mean or sd"


def _advice(found: pd.DataFrame, small: bool, bad_chain: bool, n_chains: int) -> str:
    if bad_chain:
        return "look at that chain's trace plot, then tune for longer or start it elsewhere."
    if small:
        return "means and sds are usable. For tail probabilities, use a more exact sampler."
    if n_chains > 1:
        return (
            "raise target_accept or reparametrize; with a custom step or edited draws, check those."
        )
    if (found["shift"].abs() > 1).any():
        return "fit for longer, or use NUTS."
    if (found["log_ratio"] < 0).any():
        return "for a mean-field fit, a full-rank approximation; otherwise NUTS."
    return "use NUTS; if these are NUTS draws, raise target_accept or reparametrize."


def _accuracy(results: Results) -> str:
    ess = results.joint["stein_ess"].item()
    draws = f"{results.joint.attrs['n_draws']:,} draws"
    if ess < 1.5:
        return f"{draws} are no more accurate than a single independent one."
    return f"{draws} are as accurate as about {float(f'{ess:.2g}'):,.0f} independent ones."


def _notes(results: Results) -> list[str]:
    inputs = results.setting("deterministics")
    notes = [substitution(name, inputs[name]) for name in results.setting("substituted")]
    if discrete := results.setting("discrete"):
        notes.append(f"Not checked: {', '.join(discrete)}. Discrete variables are taken as drawn.")
    return notes


def substitution(name: str, inputs: list[str]) -> str:
    return f"{name} is a Deterministic, so its free variables are reported: {', '.join(inputs)}."


def _p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.00099 else f"p = {p_value:.2g}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

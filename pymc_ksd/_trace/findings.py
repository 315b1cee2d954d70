"""The verdict's lines on where the draws are off, and by how much."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_ksd._check.causes.run import listed
from pymc_ksd._trace.labels import without_midnight
from pymc_ksd._trace.results import Results
from pymc_ksd._trace.tables import element_table, stated_errors, variable_table, worst_first

MAX_LINES = 8  # so that a verdict fits on a screen
MAX_PAIRS = 3
SMALL_SHIFT = 0.1  # an element that is further off makes its pairs look wrong too


def wrong_modes(results: Results, alpha: float) -> list[str]:
    """Where shares can be trusted they take the place of sizes."""
    modes = results.setting("modes")
    missed = any(mode["missed"] and not mode["relabelling"] for mode in modes)
    rows = []
    for mode in modes:
        mass = mode["share_of_mass"]
        shares = f"{mode['share_of_draws']:.0%} of the draws"
        shares += "" if np.isnan(mass) else f", about {mass:.0%} of the posterior"
        rows.append((f"mode near {mode['element']} = {mode['value']:.3g}", shares))
    lines = ["They miss a mode." if missed else "They visit its modes in the wrong shares."]
    lines += _columns(rows[: MAX_LINES // 2])
    if np.isnan(modes[0]["share_of_mass"]):
        lines += ["They are also off within their own mode:", *wrong_elements(results, alpha)]
    return lines


def wrong_elements(results: Results, alpha: float) -> list[str]:
    """Speak of each variable on its own scale, or failing that on the scale that was tested."""
    joint, impact = (
        results.joint,
        results.setting("impact") or {"rows": [], "count": 0, "variables": []},
    )
    asked, names = results.setting("asked"), results.setting("reported")
    unmeasured = impact.get("unmeasured", [])
    table = element_table(results, names).reset_index(drop=True)
    stated = stated_errors(table, alpha)
    table = table.join(stated).assign(
        size=stated.abs().sum(axis=1),
        neck=table["funnel_p_value"] <= alpha,
        discrete=table["variable"].isin(results.setting("discrete")),
    )
    found = table[((table["size"] > 0) & ~table["discrete"]) | (table["p_value"] <= alpha)]
    without_rows = found["variable"].isin(set(asked) - set(impact["variables"]))
    others = found[without_rows | (found["variable"].isin(unmeasured) & found["mean_shift"].isna())]
    others = others.iloc[worst_first(others, (others["size"] + 1e3 * others["neck"]).to_numpy())]

    # A wrong discrete value is a cause, and the other errors follow from it.
    tested = [
        (row.discrete, (row.tested, _error(row))) for row in others.head(MAX_LINES).itertuples()
    ]
    first = [line for discrete, line in tested if discrete][
        : MAX_LINES // (1 + bool(impact["rows"]))
    ]
    last = [line for discrete, line in tested if not discrete]
    room = MAX_LINES - len(first)
    n_own = min(len(impact["rows"]), max(room - min(len(last), 2), 0))
    last = last[: room - n_own]
    if more := len(others) + impact["count"] - len(first) - n_own - len(last):
        last.append(("...", f"and {more:,} more; see {'impact' if n_own else 'summary'}()"))

    sized = set(table["tested"][table["size"] > SMALL_SHIFT])
    pairs = [pair["elements"] for pair in results.setting("pairs") if pair["p_value"] <= alpha]
    pairs = [pair for pair in pairs if not set(pair) & sized]
    last += [(" and ".join(pair), "wrong dependence") for pair in pairs[:MAX_PAIRS]]
    if len(pairs) > MAX_PAIRS:
        last.append(("...", f"and {len(pairs) - MAX_PAIRS:,} more pairs"))
    paired = table["variable"][table["tested"].isin([name for pair in pairs for name in pair])]
    rest = variable_table(results, names)["p_value"].reindex(asked)
    rest = rest.drop([*found["variable"], *paired, *impact["variables"]], errors="ignore")
    last += [
        (name, "off as a whole, in no one element")
        for name in rest.index[rest <= alpha][:MAX_PAIRS]
    ]
    # Where only gross errors could be looked for, finding none says little.
    compared = rest.notna() | rest.index.isin(impact.get("compared", []))
    compared &= ~rest.index.isin(unmeasured)
    clear = [] if results.conclusion.doubt else list(rest.index[compared & ~(rest <= alpha)])
    if len(clear) > max(min(room - n_own - len(last), 4), 1):
        clear = [f"{len(clear)} other variables" if first or last or n_own else "each variable"]
    centred = {
        n
        for n, scales in results.setting("scales").items()
        if "centred(" in scales[0] and n not in impact.get("compared", [])
    }
    last += [(f"centred({name})" if name in centred else name, "nothing found") for name in clear]

    lines = _columns([*first, *_intervals(impact, n_own), *last])
    chains = joint["chain"].values[joint["chain_p_value"].values <= alpha]
    if len(chains):
        words = (
            "Chains {} are off, and differ" if len(chains) > 1 else "Chain {} is off, and differs"
        )
        lines.append(f"{words.format(listed(map(str, chains)))} from the others.")
    if joint["unreported_p_value"].item() <= alpha:
        lines.append("A variable outside var_names is off.")
    elif found.empty and not (rest <= alpha).any() and not (len(chains) or pairs or n_own):
        lines.append("The error shows only jointly, as a wrong correlation would.")
    return lines


def _intervals(impact: dict[str, Any], count: int) -> list[tuple[str, str]]:
    if not count:
        return []
    rows = list(pd.DataFrame(impact["rows"][:count]).itertuples())
    cells = [(f"your {impact['prob']:.0%} interval", "the posterior's", "")]
    for row in rows:
        words = ", ".join(_sizes(row.log_ratio, row.shift, "median" if row.by_median else "mean"))
        ends = (row.lower, row.upper), (row.posterior_lower, row.posterior_upper)
        cells.append(
            (interval(*ends[0]), interval(*ends[1]), f"{words}; it holds {row.coverage:.0%}")
        )
    widths = [max(len(cell[column]) for cell in cells) for column in (0, 1)]
    texts = [
        f"{own:<{widths[0]}}  {true:<{widths[1]}}  {words}".rstrip() for own, true, words in cells
    ]
    return list(zip(["", *(row.label for row in rows)], texts, strict=True))


def interval(lower: float, upper: float) -> str:
    """Give two digits of the width."""
    width, size = upper - lower, max(abs(lower), abs(upper))
    if not 1e-4 < size < 1e7 or not width > 1e-7 * size:
        return f"{lower:.3g} to {upper:.3g}"
    digits = max(1 - int(np.floor(np.log10(width))), 0)
    # A positive end near zero should not read as zero.
    ends = (
        f"{end:,.{digits}f}" if abs(end) >= 10**-digits or lower <= 0 else f"{end:.1g}"
        for end in (lower, upper)
    )
    return " to ".join(ends)


def _error(row: Any) -> str:
    parts = ["wrong probabilities"] * row.discrete + ["stops short of a funnel's neck"] * row.neck
    if np.isnan(row.mean_shift_se) and not parts:
        return "off, by an amount that was not measured"
    parts += _sizes(row.log_ratio, row.shift, "mean")
    return ", ".join(parts) or "off slightly, or in shape; no clear error in mean or sd"


def _sizes(log_ratio: float, shift: float, centre: str) -> list[str]:
    parts = []
    if not np.isnan(log_ratio):
        factor = np.exp(abs(log_ratio))
        digits = 2 if factor < 1.2 else 1 if factor < 10 else 0
        wording = f"{factor:,.{digits}f}x too {'wide' if log_ratio > 0 else 'narrow'}"
        parts.append("never varies" if log_ratio < -25 else wording)
    if not np.isnan(shift):
        digits = 2 if abs(shift) < 0.3 else 1 if abs(shift) < 10 else 0
        parts.append(f"{centre} {abs(shift):,.{digits}f} sd too {'high' if shift > 0 else 'low'}")
    return parts


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    rows = [(without_midnight(name), text) for name, text in rows]
    width = max((len(name) for name, _ in rows), default=0)
    return [f"  {name:<{width}}  {text}" for name, text in rows]

"""Put results into words."""

from typing import Any, TypedDict

import numpy as np

from pymc_ksd._check.report import Outcome
from pymc_ksd._trace.findings import wrong_elements, wrong_modes
from pymc_ksd._trace.results import Results

MAX_CAUSES = 3  # that are printed
DOUBTS = {
    "chosen": ("", "check the trace that they were chosen from."),
    "coupled": (
        "These draws cannot be cleared, since their chains are not independent.",
        "give each chain its own seed, and each walker of an ensemble its own chain.",
    ),
    "few": (
        "There are too few effective draws to tell whether they follow the posterior.",
        "draw more, or pk.refine(idata).",
    ),
    "far": ("These draws cannot be cleared.", "look at that variable's trace plot."),
    "untested": (
        "These draws cannot be cleared, since not every variable could be tested.",
        "marginalize what was not checked, or judge it by R-hat and ESS.",
    ),
}


class Verdict(TypedDict):
    outcome: Outcome
    p_value: float
    text: str
    skipped: list[str]
    causes: list[dict[str, Any]]


def is_problem(outcome: Outcome) -> bool:
    return outcome in ("off", "undecided")


def causes_for(results: Results, outcome: Outcome) -> list[dict[str, Any]]:
    return [cause for cause in results.setting("causes") if cause["stands"] or is_problem(outcome)]


def verdict(results: Results, alpha: float, tolerance: float) -> Verdict:
    conclusion, attrs = results.conclusion, results.joint.attrs
    outcome, p, advice = conclusion.outcome(alpha, tolerance), _p(conclusion.p_value), ""
    causes = causes_for(results, outcome)
    if outcome == "undecided":
        headline, advice = DOUBTS[conclusion.doubt]
        lines = [headline]
    elif outcome == "clear":
        lines = [
            f"Nothing found: no sign that these draws differ from the posterior ({p}).",
            _accuracy(results),
            f"Checked {_count(attrs['n_elements'], 'element')} of "
            f"{_count(len(results.setting('checked')), 'variable')}, in the regions that the draws "
            f"{'and a search for other modes ' if attrs['search_budget'] else ''}reached.",
        ]
    elif outcome == "negligible":
        lines = [
            f"These draws differ detectably from the posterior ({p}), but the error is negligible.",
            _accuracy(results),
            f"Means, sds, intervals and correlations are within the tolerance of {tolerance:g}.",
        ]
    else:
        lines, advice = (
            [f"These draws do not follow the model's posterior ({p})."],
            "pk.refine(idata).",
        )
        if results.joint["modes_p_value"].item() <= alpha:
            lines += wrong_modes(results, alpha)
        else:
            lines += [_accuracy(results), *wrong_elements(results, alpha)]
    if outcome == "undecided" or conclusion.doubt in ("coupled", "few"):
        lines += [conclusion.declined] * all(cause["remedy"] != "reseed" for cause in causes)
    if not any("divergences" in cause["text"] for cause in causes):
        lines.append(_divergences(results, outcome))
    lines += [f"Cause: {cause['text']}" for cause in causes[:MAX_CAUSES]]
    if advice := causes[0]["advice"] if causes else advice:
        lines.append(f"Next: {advice}")
    return {
        "outcome": outcome,
        "p_value": conclusion.p_value,
        "text": "\n".join(filter(None, lines + _notes(results))),
        "skipped": list(conclusion.skipped),
        "causes": [{key: cause[key] for key in cause if key != "stands"} for cause in causes],
    }


def _accuracy(results: Results) -> str:
    ess = results.joint["stein_ess"].item()
    draws = f"{results.joint.attrs['n_draws']:,} draws"
    if np.isnan(ess):
        return f"{draws} were tested."
    if ess < 1.5:
        return f"{draws} are no more accurate than a single independent one."
    return f"{draws} are as accurate as about {float(f'{ess:.2g}'):,.0f} independent ones."


def _divergences(results: Results, outcome: Outcome) -> str:
    count, place = results.setting("divergences").values()
    effects = {"clear": "; no bias was found", "negligible": "; any bias is negligible"}
    where = place and f", mostly at {place}"
    return (
        f"The sampler had {_count(count, 'divergence')}{where}{effects.get(outcome, '')}."
        * bool(count)
    )


def _notes(results: Results) -> list[str]:
    notes = []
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
    if large := (results.setting("impact") or {}).get("too_large"):
        notes.append(f"Too large to compare here: {', '.join(large)}. Ask impact().")
    return notes + [f"Not run: {reason}." for reason in results.conclusion.skipped]


def _p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

"""Choose variables by name, and turn result groups into tables."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ksd._trace.labels import as_text
from pymc_ksd._trace.results import STAT, Results
from pymc_ksd.errors import KSDError

VarNames = str | Sequence[str] | None


def match_names(var_names: VarNames, filter_vars: str | None, names: Sequence[str]) -> list[str]:
    """Apply ArviZ's rules: a leading ~ excludes, and `filter_vars` is None, "like" or "regex"."""
    if filter_vars not in (None, "like", "regex"):
        raise KSDError(f"filter_vars is {filter_vars!r}. Give None, 'like' or 'regex'.")
    if var_names is None:
        return list(names)
    patterns = [var_names] if isinstance(var_names, str) else list(var_names)
    included: list[str] = []
    excluded: list[str] = []
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise KSDError(f"var_names holds {pattern!r}. Give each variable's name as a string.")
        negated = pattern.startswith("~") and pattern not in names
        text = pattern[1:] if negated else pattern
        regex = {None: rf"\A{re.escape(text)}\Z", "like": re.escape(text), "regex": text}
        try:
            found = [name for name in names if re.search(regex[filter_vars], name)]
        except re.error as error:
            raise KSDError(f"{text!r} is not a regular expression: {error}.") from error
        if not found and not negated and (filter_vars is None or len(patterns) == 1):
            raise KSDError(f"No variable matches {text!r}. Choose from {list(names)}.")
        (excluded if negated else included).extend(found)
    only_exclusions = all(pattern.startswith("~") for pattern in patterns) and not included
    start = names if patterns and only_exclusions else dict.fromkeys(included)
    chosen = [name for name in start if name not in excluded]
    if not chosen:
        raise KSDError(f"var_names={var_names!r} leaves nothing. Choose from {list(names)}.")
    return chosen


def reported_names(
    results: Results, var_names: VarNames, filter_vars: str | None
) -> tuple[list[str], list[str]]:
    """Choose among the reported variables. A Deterministic stands for its free variables."""
    reported = results.setting("reported")
    sources = {name: [name] for name in reported} | {
        name: inputs
        for name, inputs in results.setting("deterministics").items()
        if inputs and set(inputs) <= set(reported)
    }
    return select(sources, var_names, filter_vars)


def select(
    sources: dict[str, list[str]], var_names: VarNames, filter_vars: str | None
) -> tuple[list[str], list[str]]:
    """Return the free variables that `var_names` asks for, and the Deterministics that it names.

    `sources` maps a free variable to itself, and a Deterministic to what it is computed from.
    """
    chosen = match_names(var_names, filter_vars, list(sources))
    patterns = [var_names] if isinstance(var_names, str) else var_names or []
    # Excluding a variable must not bring it back through a Deterministic that nobody named.
    named = not all(pattern.startswith("~") for pattern in patterns)
    derived = [name for name in chosen if sources[name] != [name] and named]
    free = [
        source
        for name in chosen
        if name in derived or sources[name] == [name]
        for source in sources[name]
    ]
    if not free:
        raise KSDError(
            f"var_names={var_names!r} leaves no continuous free variable. "
            f"Choose from {[name for name in sources if sources[name]]}."
        )
    return list(dict.fromkeys(free)), derived


def element_labels(array: xr.DataArray) -> list[str]:
    """Spell each element as ArviZ does: `theta[Choate]`."""
    indexes = [as_text(array.get_index(dim)) for dim in array.dims if dim != STAT]
    if not indexes:
        return [str(array.name)]
    return [f"{array.name}[{', '.join(labels)}]" for labels in itertools.product(*indexes)]


def element_table(results: Results, names: Sequence[str]) -> pd.DataFrame:
    """One row for each element: its statistics, its variable, and its name as it was tested."""
    labels, tested, variables, rows = [], [], [], []
    for name in names:
        array = results.elements[name].transpose(..., STAT)
        own = element_labels(array)
        scales = results.setting("scales")[name]
        codes = array.sel({STAT: "scale"}).values.ravel().astype(int)
        labels += own
        tested += [scales[c].replace("{}", label) for c, label in zip(codes, own, strict=True)]
        variables += [name] * len(own)
        rows.append(array.values.reshape(len(own), -1))
    table = pd.DataFrame(np.vstack(rows), labels, as_text(results.elements.get_index(STAT)))
    return table.assign(variable=variables, tested=tested)


def variable_table(results: Results, names: Sequence[str]) -> pd.DataFrame:
    rows = [results.variables[name].values for name in names]
    return pd.DataFrame(rows, list(names), as_text(results.variables.get_index(STAT)))

"""Choose variables by name, and turn result groups into tables."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pymc_ksd._check.sizes import ROUGH_ESS
from pymc_ksd._trace.labels import as_text
from pymc_ksd._trace.results import Results
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError

VarNames = str | Sequence[str] | None
WORTH_WORDS = 0.04  # in sd, or in log sd


def select(
    sources: Mapping[str, list[str]], var_names: VarNames, filter_vars: str | None
) -> tuple[list[str], list[str]]:
    """Return the free variables that `var_names` asks for, and the Deterministics that it names.

    `sources` maps a free variable to itself, and a Deterministic to what it is computed from.
    """
    free = [name for name in sources if sources[name] == [name]]
    asked = named(list(sources), var_names, filter_vars)
    patterns = _patterns(var_names)
    if all(pattern.startswith("~") for pattern in patterns):
        asked = [name for name in asked if name in free]
    excluded = _matches([p[1:] for p in patterns if p.startswith("~")], filter_vars, sources)
    chosen = [source for name in asked for source in sources[name] if source not in excluded]
    if not chosen:
        raise KSDError(f"var_names={var_names!r} leaves nothing to report. Choose from {free}.")
    return list(dict.fromkeys(chosen)), [name for name in asked if name not in free]


def named(names: list[str], var_names: VarNames, filter_vars: str | None) -> list[str]:
    """Return those of the names that `var_names` asks for. As in ArviZ, a leading ~ excludes."""
    if filter_vars not in (None, "like", "regex"):
        raise KSDError(f"filter_vars is {filter_vars!r}. Give None, 'like' or 'regex'.")
    patterns = _patterns(var_names)
    wanted = [pattern for pattern in patterns if not pattern.startswith("~")]
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("~")]
    if filter_vars is None and (unknown := [name for name in wanted if name not in names]):
        raise KSDError(f"No variable matches {unknown[0]!r}. Choose from {names}.")
    everything = var_names is None or (unwanted and not wanted)
    excluded = _matches(unwanted, filter_vars, names)
    chosen = names if everything else _matches(wanted, filter_vars, names)
    return [name for name in chosen if name not in excluded]


def _patterns(var_names: VarNames) -> list[str]:
    patterns = [] if var_names is None else list(np.atleast_1d(np.array(var_names, dtype=object)))
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise KSDError(f"var_names is {var_names!r}. Give each variable's name as a string.")
    return patterns


def _matches(patterns: list[str], filter_vars: str | None, names: Iterable[str]) -> list[str]:
    search = re.search if filter_vars else re.fullmatch
    regexes = patterns if filter_vars == "regex" else map(re.escape, patterns)
    try:
        return list(
            dict.fromkeys(name for regex in regexes for name in names if search(regex, name))
        )
    except re.error as error:
        raise KSDError(f"{error.pattern!r} is not a regular expression: {error}.") from error


def select_reported(
    results: Results, var_names: VarNames, filter_vars: str | None
) -> tuple[list[str], list[str]]:
    """Apply `select` to the variables that the results hold."""
    reported = results.setting("reported")
    sources = {name: [name] for name in reported} | {
        name: inputs
        for name, inputs in results.setting("deterministics").items()
        if set(inputs) <= set(reported)
    }
    return select(sources, var_names, filter_vars)


def element_labels(array: xr.DataArray, labeller: Any = None) -> list[str]:
    """Spell each element as ArviZ does, `theta[Choate]`; or as one of its labellers does."""
    if labeller is not None:
        places = itertools.product(*(enumerate(array.get_index(dim)) for dim in array.dims))
        return [
            labeller.make_label_flat(
                array.name,
                {dim: label for dim, (_, label) in zip(array.dims, place, strict=True)},
                {dim: index for dim, (index, _) in zip(array.dims, place, strict=True)},
            )
            for place in places
        ]
    indexes = [as_text(array.get_index(dim)) for dim in array.dims]
    if not indexes:
        return [str(array.name)]
    return [f"{array.name}[{', '.join(labels)}]" for labels in itertools.product(*indexes)]


def tested_labels(array: xr.DataArray, scales: Iterable[str], labeller: Any = None) -> list[str]:
    """Spell each element on the scale that was tested: `log(tau)`."""
    pairs = zip(scales, element_labels(array, labeller), strict=True)
    return [scale.replace("{}", label) for scale, label in pairs]


def element_table(results: Results, names: Sequence[str], labeller: Any = None) -> pd.DataFrame:
    """One row for each element: its statistics, its variable, and its name as it was tested."""
    labels, tested, variables, rows = [], [], [], []
    all_scales = results.setting("scales")
    for name in names:
        array = results.elements[name].transpose(..., results.stat)
        own, scales = element_labels(array[..., 0]), all_scales[name]
        codes = array.sel({results.stat: "scale"}).values.ravel().astype(int)
        labels += own
        tested += tested_labels(array[..., 0], (scales[code] for code in codes), labeller)
        variables += [name] * len(own)
        rows.append(array.values.reshape(len(own), -1))
    table = pd.DataFrame(np.vstack(rows), labels, as_text(results.elements.get_index(results.stat)))
    return table.assign(variable=variables, tested=tested)


def variable_table(results: Results, names: Sequence[str]) -> pd.DataFrame:
    rows = [results.variables[name].values for name in names]
    return pd.DataFrame(rows, list(names), as_text(results.variables.get_index(results.stat)))


def stated_errors(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Keep each shift and log sd ratio that is worth words, and beyond what chance explains."""
    # An element that the test singled out need not also stand out among all the others.
    singled_out = table["p_value"] <= alpha
    level = np.where(singled_out, max(alpha, 0.0125), 0.005 / max(len(table), 1))
    # The others rest on the walk alone. One that missed a tail understates its own error too,
    # so it gets no credit for more than the ESS that it was run to.
    least_se = np.where(singled_out, 0, ROUGH_ESS**-0.5)

    def beyond_chance(size: pd.Series, se: pd.Series) -> pd.Series:
        needed = -special.ndtri(level / 2) * np.maximum(se, least_se)
        return size.where(size.abs() > needed.clip(WORTH_WORDS))

    shift = beyond_chance(table["mean_shift"], table["mean_shift_se"])
    log_ratio = beyond_chance(np.log(table["sd_ratio"].clip(1e-300)), table["log_sd_ratio_se"])
    return pd.DataFrame({"shift": shift, "log_ratio": log_ratio})


def worst_first(table: pd.DataFrame, size: Array) -> Array:
    """Order the rows by size, with each variable's worst element before any variable's second."""
    order = np.argsort(-np.nan_to_num(size), kind="stable")
    turns = table.iloc[order].groupby("variable", sort=False).cumcount().to_numpy()
    return order[np.argsort(turns, kind="stable")]

"""Put the model's labels on a Report, to make the groups that are stored in the trace."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._check.report import Curves, Report
from pymc_ksd._trace.labels import unused
from pymc_ksd._trace.results import FORMAT_VERSION, NO_IMPACT, OWN_NAMES, Results, storable
from pymc_ksd._trace.scored import Scored
from pymc_ksd._trace.tables import tested_labels
from pymc_ksd._types import Array

VARIABLE_STATS = ("ksd", "stein_ess", "mean_shift", "sd_ratio", "p_value")
ELEMENT_STATS = (*VARIABLE_STATS, "mean_shift_se", "log_sd_ratio_se", "ksd_noise", "funnel_p_value")


def score_groups(scored: Scored) -> dict[str, xr.Dataset]:
    return {
        name: scored.by_column(chains).assign_attrs(format_version=FORMAT_VERSION)
        for name, chains in zip(("unconstrained_draws", "scores"), scored.chains, strict=True)
    }


def labeller(scored: Scored) -> Callable[[int], str]:
    """Return a function that names an element, on the scale that was tested."""

    @functools.cache
    def labels() -> list[str]:
        layout = scored.target.layout
        arrays = scored.by_element(layout, np.zeros(layout.n_elements), {})
        return [
            text
            for name, array in arrays.items()
            for text in tested_labels(array, scored.namings[str(name)].scales.ravel())
        ]

    return lambda element: labels()[element]


def result_groups(
    scored: Scored, report: Report, reported: Sequence[str], settings: Mapping[str, Any]
) -> Results:
    target, curves, unchecked = scored.target, report.curves(), report.conclusion.unchecked
    templates = {v.name: scored.namings[v.name].scales.ravel() for v in target.layout.variables}
    taken = {*templates, *(dim for naming in scored.namings.values() for dim in naming.draws.dims)}
    own_names = {name: unused(name, taken) for name in OWN_NAMES}
    stat, source, quantile, measured = own_names.values()
    reported = [name for name in reported if name in templates]
    scales = {name: sorted(set(own.tolist())) for name, own in templates.items()}
    codes = np.hstack([np.searchsorted(scales[name], own) for name, own in templates.items()])
    table = np.array([*(report.elements[name] for name in ELEMENT_STATS), codes])
    elements = scored.by_element(target.layout, table, {stat: _text([*ELEMENT_STATS, "scale"])})
    rows = np.transpose([report.variables[name] for name in VARIABLE_STATS])
    by_name = {name: (stat, row) for name, row in zip(templates, rows, strict=True)}
    variables = xr.Dataset(by_name, {stat: _text(VARIABLE_STATS)})
    levels = (np.arange(curves.marginals.shape[1]) + 0.5) / curves.marginals.shape[1]
    leading = {source: _text(["draws", "posterior"]), quantile: levels}
    marginals = scored.by_element(target.continuous, curves.marginals, leading)
    marginals[measured] = int(report.reference is not None)

    label = labeller(scored)
    shared = {"format_version": FORMAT_VERSION, "trace_fingerprint": settings["trace_fingerprint"]}
    checked = [name for name in templates if name not in unchecked]
    facts = {
        "n_draws": scored.sample.n_draws,
        "n_elements": sum(len(templates[name]) for name in checked),
        "own_names": own_names,
        "checked": checked,
        "unchecked": unchecked,
        "discrete": [variable.name for variable in target.discrete.variables],
        "reported": reported,
        "scales": {name: scales[name] for name in reported},
        "modes": _described_modes(report, label),
        "pairs": [
            {"elements": [label(first), label(second)], "p_value": p_value}
            for (first, second), p_value in sorted(report.pairs.items(), key=lambda item: item[1])
        ],
        "skipped": report.conclusion.skipped,
        "doubt": report.conclusion.doubt,
        "search_budget": report.search_budget,
        "declined": report.conclusion.declined,
        **NO_IMPACT,
    }
    unreported = [name for name in templates if name not in reported]
    joint = _joint(report, curves).assign(
        unreported_p_value=np.fmin.reduce([np.nan, *(by_name[name][1][-1] for name in unreported)])
    )
    joint = joint.assign_coords(chain=scored.sample.chain_labels, ksd_variable=_text(templates))
    return Results(
        joint.assign_attrs(storable({**shared, **settings, **facts})),
        *(
            group.drop_vars(unreported, errors="ignore").assign_attrs(shared)
            for group in (variables, elements, marginals)
        ),
    )


def _joint(report: Report, curves: Curves) -> xr.Dataset:
    return xr.Dataset(
        {
            "ksd": report.ksd,
            "stein_ess": report.stein_ess,
            "stein_ess_lower": report.stein_ess_interval[0],
            "stein_ess_upper": report.stein_ess_interval[1],
            "p_value": report.conclusion.p_value,
            "modes_p_value": report.modes_p_value,
            "chain_p_value": ("chain", report.chain_p_values),
            "running_chain": ("block", curves.running_chain),
            "running_draws": ("block", curves.running_draws),
            "running_ksd": ("block", curves.running_ksd),
            "running_variable_ksd": (("block", "ksd_variable"), curves.running_variable_ksd),
        }
    )


def _described_modes(report: Report, label: Callable[[int], str]) -> list[dict[str, Any]]:
    """Place each mode by the element that best tells the modes apart."""
    if not report.modes:
        return []
    spread = np.ptp([mode.location for mode in report.modes], axis=0)
    where = int(np.argmax(spread / report.modes[0].sd))
    digits = 3 - int(np.log10(report.modes[0].sd[where]))  # so that rounding error is not shown
    return [
        {"element": label(where), "value": round(float(mode.location[where]), digits) + 0.0}
        | {name: value for name, value in vars(mode).items() if name not in ("location", "sd")}
        for mode in report.modes
    ]


def _text(names: Iterable[str]) -> Array:
    return np.array(list(names), dtype=object)

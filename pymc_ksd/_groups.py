"""Put the model's labels on the arrays that scoring and checking return."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._model.scored import Free, Scored, layout_of
from pymc_ksd._trace.labels import SAMPLE_DIMS
from pymc_ksd._trace.results import FORMAT_VERSION, STAT, Results, labelled_like, storable
from pymc_ksd._trace.tables import tested_labels
from pymc_ksd.arrays._check import CHOSEN_DRAWS, Check, Part
from pymc_ksd.arrays._regions import Mode
from pymc_ksd.arrays._types import Array

VARIABLE_STATS = ("ksd", "stein_ess", "mean_shift", "sd_ratio", "p_value")
ELEMENT_STATS = (*VARIABLE_STATS, "mean_shift_se", "log_sd_ratio_se", "ksd_noise", "funnel_p_value")


def by_column(scored: Scored, values: Array, leading: Mapping[str, Any]) -> xr.Dataset:
    """Split the last axis into PyMC's value variables, such as `sigma_log__`."""
    arrays = {}
    for free, run in zip(scored.continuous.values(), scored.layout.columns, strict=True):
        shaped = values[..., run].reshape((*values.shape[:-1], *free.tested.variable.shape))
        arrays[free.value_name] = labelled_like(free.labelled, shaped, leading, free.value_name)
    return xr.Dataset(arrays)


def by_element(variables: dict[str, Free], values: Array, leading: Mapping[str, Any]) -> xr.Dataset:
    """Split the last axis into the model's variables."""
    arrays = {}
    for (name, free), run in zip(variables.items(), layout_of(variables).elements, strict=True):
        shaped = values[..., run].reshape((*values.shape[:-1], *free.tested.scales.shape))
        arrays[name] = labelled_like(free.labelled, shaped, leading, free.value_name)
    return xr.Dataset(arrays)


def sample_coords(scored: Scored) -> dict[str, Any]:
    return {dim: scored.posterior.get_index(dim) for dim in SAMPLE_DIMS}


def score_groups(scored: Scored) -> dict[str, xr.Dataset]:
    return {
        name: by_column(scored, scored.by_chain(rows), sample_coords(scored)).assign_attrs(
            format_version=FORMAT_VERSION
        )
        for name, rows in (("unconstrained_draws", scored.draws), ("scores", scored.scores))
    }


def result_groups(
    scored: Scored, check: Check, reported: Sequence[str], settings: Mapping[str, Any]
) -> Results:
    frees = scored.continuous | scored.discrete
    reported = [name for name in reported if name in frees]
    scales = {
        name: sorted(set(free.tested.scales.ravel().tolist())) for name, free in frees.items()
    }
    kinds = ((scored.continuous, check.continuous), (scored.discrete, check.discrete))
    pairs = [_part_groups(variables, part, scales) for variables, part in kinds if variables]
    variables, elements = (xr.merge(groups, join="exact") for groups in zip(*pairs, strict=True))
    p_values = {name: variables[name].values[-1] for name in frees}
    unreported = [p for name, p in p_values.items() if name not in reported]
    unchecked = [
        name for name in scored.discrete if np.isnan(p_values[name]) and not check.declined
    ]

    marginals = xr.Dataset()
    if scored.continuous:
        quantiles = check.marginals
        levels = (np.arange(quantiles.shape[1]) + 0.5) / quantiles.shape[1]
        leading = {"ksd_source": _text(["draws", "posterior"]), "ksd_quantile": levels}
        marginals = by_element(scored.continuous, quantiles, leading)
    marginals["ksd_measured"] = int(check.measured)

    shared = {"format_version": FORMAT_VERSION, "trace_fingerprint": settings["trace_fingerprint"]}
    facts = {
        "n_draws": len(scored.draws),
        "n_elements": sum(
            free.tested.scales.size for n, free in frees.items() if n not in unchecked
        ),
        "checked": [name for name in frees if name not in unchecked],
        "unchecked": unchecked,
        "discrete": list(scored.discrete),
        "reported": reported,
        "scales": {name: scales[name] for name in reported},
        "modes": [
            _described(mode, check.regions.modes, scored, elements) for mode in check.regions.modes
        ],
        "declined": _reason(scored, check),
    }
    joint = _joint(scored, check).assign(unreported_p_value=np.fmin.reduce([np.nan, *unreported]))
    return Results(
        joint.assign_attrs(storable({**shared, **settings, **facts})),
        *(
            group.drop_vars(set(frees) - set(reported), errors="ignore").assign_attrs(shared)
            for group in (variables, elements, marginals)
        ),
    )


def _part_groups(
    frees: dict[str, Free], part: Part, scales: Mapping[str, list[str]]
) -> tuple[xr.Dataset, xr.Dataset]:
    runs = layout_of(frees).elements
    stats = {
        name: part.elements.get(name, np.full(runs[-1].stop, np.nan)) for name in ELEMENT_STATS
    }
    codes = [
        np.searchsorted(scales[name], free.tested.scales.ravel()) for name, free in frees.items()
    ]
    stats["scale"] = np.concatenate(codes)
    whole = part.variables | {
        "mean_shift": np.array([_furthest(stats["mean_shift"][run]) for run in runs]),
        "sd_ratio": np.exp([_furthest(np.log(stats["sd_ratio"][run])) for run in runs]),
    }
    table = np.array([whole.get(name, np.full(len(runs), np.nan)) for name in VARIABLE_STATS])
    return (
        xr.Dataset(
            {name: (STAT, column) for name, column in zip(frees, table.T, strict=True)},
            {STAT: _text(VARIABLE_STATS)},
        ),
        by_element(frees, np.array(list(stats.values())), {STAT: _text(stats)}),
    )


def _joint(scored: Scored, check: Check) -> xr.Dataset:
    chains = scored.posterior.get_index("chain").to_numpy()
    joint = xr.Dataset(
        {
            "ksd": check.ksd,
            "stein_ess": check.stein_ess,
            "stein_ess_lower": check.stein_ess_interval[0],
            "stein_ess_upper": check.stein_ess_interval[1],
            "p_value": check.p_value,
            "modes_p_value": check.modes_p_value,
            "chain_p_value": ("chain", check.chain_p_values),
        },
        {"chain": chains},
    )
    weights, means = check.blocks.running_means
    kinds = ((scored.continuous, check.continuous), (scored.discrete, check.discrete))
    by_variable = [
        part.features.running(means, layout_of(frees).elements)
        for frees, part in kinds
        if part.features
    ]
    return joint.assign(
        running_chain=("block", check.blocks.chain),
        running_draws=("block", np.round(weights * len(scored.draws))),
        running_ksd=("block", np.sqrt(((means @ check.relative) * means).sum(axis=1).clip(0))),
        running_variable_ksd=(("block", "ksd_variable"), np.hstack(by_variable)),
    ).assign_coords(
        ksd_variable=_text(name for frees, part in kinds if part.features for name in frees)
    )


def _described(
    mode: Mode, modes: Sequence[Mode], scored: Scored, elements: xr.Dataset
) -> dict[str, Any]:
    """Place a mode by the element that best tells the modes apart."""
    names = [
        label
        for name, free in scored.continuous.items()
        for label in tested_labels(elements[name], free.tested.scales.ravel())
    ]
    spread = np.ptp([other.location for other in modes], axis=0)
    where = int(np.argmax(spread / modes[0].sd))
    place = {"element": names[where], "value": float(mode.location[where])}
    return place | {k: v for k, v in vars(mode).items() if k not in ("location", "sd")}


def _reason(scored: Scored, check: Check) -> str:
    """Say why the test declined, and which chains or variable to look at."""
    if check.declined in ("", CHOSEN_DRAWS):
        return check.declined
    stuck = scored.posterior.get_index("chain")[check.sample.stuck_chains]
    if len(stuck):
        return f"{check.declined} Look at chain {', '.join(map(str, stuck[:8]))}."
    frees = scored.continuous | scored.discrete
    runs = zip(frees, layout_of(frees).columns, strict=True)
    name = next(name for name, run in runs if check.culprit < run.stop)
    if name in scored.continuous and scored.posterior.sizes["draw"] > 1:
        column = scored.by_chain(scored.draws[:, check.culprit])
        if not np.ptp(column, axis=1).any():
            return f"{check.declined} An element of {name} never moved."
    return f"{check.declined} Look at {name}."


def _text(names: Iterable[str]) -> Array:
    return np.array(list(names), dtype=object)


def _furthest(values: Array) -> float:
    return float(values[np.nan_to_num(np.abs(values), nan=-1).argmax()])

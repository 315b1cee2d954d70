"""Put the model's labels on the arrays that scoring and checking return."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._model.scoring import Scored
from pymc_ksd._trace.labels import SAMPLE_DIMS
from pymc_ksd._trace.results import FORMAT_VERSION, STAT, Results, labelled_like, storable
from pymc_ksd.arrays._check import Check
from pymc_ksd.arrays._types import Array


def score_groups(scored: Scored) -> dict[str, xr.Dataset]:
    leading = {dim: scored.posterior.get_index(dim) for dim in SAMPLE_DIMS}

    def labelled(rows: Array) -> xr.Dataset:
        arrays = {}
        for column, run in zip(scored.variables.values(), scored.layout.columns, strict=True):
            shape = (*map(len, leading.values()), *column.tested.variable.shape)
            values = rows[:, run].reshape(shape)
            name = column.value_name
            arrays[name] = labelled_like(column.labelled, values, leading, name)
        return xr.Dataset(arrays, attrs={"format_version": FORMAT_VERSION})

    return {
        "unconstrained_draws": labelled(scored.density.draws),
        "scores": labelled(scored.scores),
    }


def result_groups(
    scored: Scored, check: Check, reported: Sequence[str], settings: Mapping[str, Any]
) -> Results:
    result = check.result
    by_element = {
        **vars(check.elements),
        "mean_shift": result.mean_shift,
        "sd_ratio": result.sd_ratio,
        "p_value": result.element_p_values,
        "mean_shift_se": result.mean_shift_se,
        "log_sd_ratio_se": result.log_sd_ratio_se,
    }
    variables, elements, scales, others = {}, {}, {}, []
    for index, (name, column) in enumerate(scored.variables.items()):
        run = scored.layout.elements[index]
        templates, codes = np.unique(column.tested.scales.ravel(), return_inverse=True)
        stats = {stat: values[run] for stat, values in by_element.items()} | {"scale": codes}
        values = np.reshape(list(stats.values()), (len(stats), *column.tested.scales.shape))
        elements[name] = labelled_like(
            column.labelled, values, {STAT: _text(stats)}, column.value_name
        )
        scales[name] = templates.tolist()
        whole = {stat: values[index] for stat, values in vars(check.variables).items()} | {
            "mean_shift": _furthest(stats["mean_shift"]),
            "sd_ratio": np.exp(_furthest(np.log(stats["sd_ratio"]))),
            "p_value": check.variable_p_values[index],
        }
        variables[name] = xr.DataArray(list(whole.values()), {STAT: _text(whole)})
        if name not in reported:
            others.append(whole["p_value"])

    shared = {"format_version": FORMAT_VERSION, "trace_fingerprint": settings["trace_fingerprint"]}
    joint = xr.Dataset(
        {
            "ksd": result.ksd,
            "stein_ess": result.stein_ess,
            "stein_ess_lower": result.stein_ess_interval[0],
            "stein_ess_upper": result.stein_ess_interval[1],
            "p_value": result.p_value,
            "unreported_p_value": min(others, default=np.nan),
            "chain_p_value": ("chain", result.chain_p_values),
        },
        {"chain": scored.posterior.get_index("chain").to_numpy()},
        storable(
            shared
            | dict(settings)
            | {
                "n_draws": len(scored.scores),
                "n_elements": len(result.element_p_values),
                "checked": list(scored.variables),
                "reported": list(reported),
                "scales": {name: scales[name] for name in reported},
                "declined": result.declined and f"{result.declined} {_culprit(scored, check)}",
            }
        ),
    )
    return Results(
        joint,
        *(
            xr.Dataset({name: group[name] for name in reported}, attrs=shared)
            for group in (variables, elements)
        ),
    )


def _text(names: Mapping[str, Any]) -> Any:
    return np.array(list(names), dtype=object)


def _furthest(values: Array) -> float:
    return float(values[np.nan_to_num(np.abs(values), nan=-1).argmax()])


def _culprit(scored: Scored, check: Check) -> str:
    """Say which chains are stuck, or else which variable is most to blame."""
    draws = scored.by_chain(scored.density.draws)
    stuck = scored.posterior.get_index("chain")[check.stuck_chains]
    if len(stuck):
        return f"Look at chain {', '.join(map(str, stuck[:8]))}."
    name = next(name for name, run in scored.columns.items() if check.culprit < run.stop)
    if np.ptp(draws[..., check.culprit], axis=1).max() == 0 and draws.shape[1] > 1:
        return f"An element of {name} never moved."
    return f"Look at {name}."

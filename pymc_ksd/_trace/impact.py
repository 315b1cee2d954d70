"""Tables of what the draws' error does to each element, on its own scale."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ksd._arguments import is_number
from pymc_ksd._chains.mixing import adrift
from pymc_ksd._check import tolerance
from pymc_ksd._check.impact import impact_of
from pymc_ksd._check.report import MOST_TOLERANCE, USUAL_ALPHA, Report
from pymc_ksd._runtime.rows import each_row
from pymc_ksd._trace.labels import SAMPLE_DIMS
from pymc_ksd._trace.results import Results
from pymc_ksd._trace.scored import Scored
from pymc_ksd._trace.tables import element_labels, element_table, stated_errors, worst_first
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError

SUMMARY = "mean", "sd", "lower", "upper"
ERRORS = "mean_shift", "sd_ratio", "coverage"
COLUMNS = [*SUMMARY, *(f"posterior_{c}" for c in SUMMARY), *ERRORS, *(f"{c}_se" for c in ERRORS)]
BY_QUANTILES = {
    "median_shift": "mean_shift",
    "median_shift_se": "mean_shift_se",
    "width_ratio": "sd_ratio",
    "log_width_ratio_se": "log_sd_ratio_se",
}
N_STORED = 12  # rows for the verdict


def as_probability(ci_prob: float | None) -> float:
    from arviz_base import rcParams  # slow to import, and draws that are right never need it

    ci_prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    if not (is_number(ci_prob) and 0 < ci_prob < 1):
        raise KSDError(f"ci_prob is {ci_prob!r}. Give a probability between 0 and 1, such as 0.9.")
    return float(ci_prob)


def as_rows(array: xr.DataArray) -> Array:
    values = array.transpose(*SAMPLE_DIMS, ...).values
    return values.reshape(values.shape[0] * values.shape[1], -1)


def impact_table(
    draws: xr.Dataset, reference: xr.Dataset, prob: float, results: Results | None
) -> pd.DataFrame:
    """`results` of the same walk lend their sharper sizes to elements without a transform."""
    tables = []
    for name, array in draws.items():
        if array.size:
            labels = element_labels(array.isel(chain=0, draw=0))
            true = as_rows(reference[name])
            if not reference.attrs["settled"]:
                chains = true.reshape(reference.sizes["chain"], -1, true.shape[1])
                true = np.where(adrift(chains), np.nan, true)
            figures = impact_of(as_rows(array), true, prob)
            tables.append(
                table := pd.DataFrame(figures, labels).assign(variable=name, p_value=np.nan)
            )
            if results and name in results.setting("reported"):
                _sharpen(table, element_table(results, [str(name)]))
    return pd.concat(tables)


def _sharpen(table: pd.DataFrame, tested: pd.DataFrame) -> None:
    if not tested.index.equals(table.index):
        return
    table["p_value"] = tested["p_value"].to_numpy()
    same = (
        (tested["tested"] == tested.index) & tested["mean_shift"].notna() & (tested["sd_ratio"] > 0)
    )
    shift, ratio = tested["mean_shift"].to_numpy(), tested["sd_ratio"].to_numpy()
    sd = table["sd"].to_numpy() / np.where(same, ratio, np.nan)
    sharp = {
        "posterior_mean": table["mean"].to_numpy() - shift * sd,
        "posterior_sd": sd,
        "mean_shift": shift,
        "sd_ratio": ratio,
        "mean_shift_se": np.hypot(tested["mean_shift_se"], shift * tested["log_sd_ratio_se"]),
        "sd_ratio_se": ratio * tested["log_sd_ratio_se"].to_numpy(),
    }
    same = same.to_numpy() & table["coverage"].notna().to_numpy()
    for name, values in sharp.items():
        table[name] = np.where(same, values, table[name])


@np.errstate(all="ignore")
def stated_rows(table: pd.DataFrame, skipped: Collection[str]) -> dict[str, Any]:
    """Choose the verdict's rows: each variable's worst element comes before any one's second."""
    table = table[~table["variable"].isin(skipped)].rename_axis("label").reset_index()
    unmeasured = table["variable"][table["coverage"].isna()].unique()
    moments = table.assign(log_sd_ratio_se=table["sd_ratio_se"] / table["sd_ratio"].clip(1e-300))
    quantiles = table[[*BY_QUANTILES, "p_value"]].rename(columns=BY_QUANTILES)
    by_moments, by_quantiles = (stated_errors(each, USUAL_ALPHA) for each in (moments, quantiles))
    # The words must agree with the intervals that stand beside them.
    agreed = by_moments.where(~(by_moments * by_quantiles < 0))
    # Where the sharper measure sees nothing, the other would only give chance a second try.
    sizes, errors = ["mean_shift", "sd_ratio"], ["mean_shift_se", "log_sd_ratio_se"]
    sharper = (moments[errors] <= quantiles[errors]) & moments[sizes].notna().to_numpy()
    stated = agreed.fillna(by_quantiles.mask(by_moments.isna() & sharper.to_numpy()))
    table = table.join(stated).assign(
        size=stated.abs().sum(axis=1), by_median=agreed["shift"].isna()
    )
    table = table[table["size"] > 0]
    table = table.iloc[worst_first(table, table["size"].to_numpy())]
    kept = ["label", "lower", "upper", "posterior_lower", "posterior_upper", "coverage", *stated]
    return {
        "rows": table[[*kept, "by_median"]].head(N_STORED).to_dict("records"),
        "count": len(table),
        "variables": list(table["variable"].unique()),
        "unmeasured": list(unmeasured),
    }


def least_tolerance(
    scored: Scored, report: Report, draws: xr.Dataset, reference: xr.Dataset
) -> float:
    """It must hold on the scale that was tested, and on that of each variable in `draws`."""
    elements, layout = report.elements, scored.target.layout
    if report.modes_p_value <= USUAL_ALPHA:
        return np.inf
    sizes = np.abs([elements["mean_shift"], elements["sd_ratio"] - 1])
    if report.reference is None or not report.settled or np.any(sizes > 2 * MOST_TOLERANCE):
        return np.inf
    own = each_row(layout.report, scored.sample.values)
    true = layout.report(np.vstack(list(report.reference)))
    transformed = {name for name, naming in scored.namings.items() if np.any(naming.scales != "{}")}
    others = [
        name
        for name, array in draws.items()
        if array.size and (name in transformed or name not in scored.namings)
    ]
    count = own.shape[1] + sum(draws[name][0, 0].size for name in others)
    return max(
        tolerance.of_marginals(own, true, count, elements["p_value"] <= USUAL_ALPHA),
        tolerance.of_correlations(own, true),
        *(tolerance.of_marginals(as_rows(draws[n]), as_rows(reference[n]), count) for n in others),
    )

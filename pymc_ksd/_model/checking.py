"""One whole check of a trace against its model, from reading it to the groups that it gains."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from pymc_ksd._check.case import Case
from pymc_ksd._check.causes import causes_of
from pymc_ksd._check.causes.run import Run
from pymc_ksd._check.pipeline import check
from pymc_ksd._check.report import Report
from pymc_ksd._model.posteriors import Posteriors
from pymc_ksd._model.reading import Reading
from pymc_ksd._model.structure import model_fingerprint, pymc_model
from pymc_ksd._trace.causes import described, picture
from pymc_ksd._trace.containers import Trace
from pymc_ksd._trace.groups import labeller, result_groups
from pymc_ksd._trace.impact import as_probability, impact_table, least_tolerance, stated_rows
from pymc_ksd._trace.reference import reference_group
from pymc_ksd._trace.results import PICTURE, REFERENCE, Results, trace_fingerprint
from pymc_ksd._trace.sampler import record_of
from pymc_ksd._trace.scored import Scored

MAX_COMPARED = 20_000_000  # values of one Deterministic; more would take longer than the check


def identity_of(
    trace: Trace, model: Any, reading: Reading, spot_logp: Sequence[float]
) -> dict[str, Any]:
    """Return what shows later whether results are for these draws and this model."""
    return {
        "trace_variables": reading.sources,
        "trace_fingerprint": trace_fingerprint(trace, reading.sources),
        "model_fingerprint": model_fingerprint(pymc_model(model)),
        "spot_logp": list(spot_logp),
    }


def checked_groups(
    trace: Trace,
    scored: Scored,
    posteriors: Posteriors,
    case: Case,
    identity: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> dict[str, xr.Dataset]:
    report = check(replace(case, chosen=scored.chosen))
    results, groups = (
        result_groups(scored, report, settings["reported"], {**identity, **settings}),
        {},
    )
    if report.reference is not None:
        results, reference = _with_impact(results, scored, report, posteriors)
        facts = {**identity, "walked_by": "check"}
        groups[REFERENCE] = reference_group(reference, facts)

    run = Run(scored.sample, report, record_of(trace, scored.posterior), labeller(scored))
    causes = causes_of(run)
    groups[PICTURE] = (
        picture(run, causes[0]).assign_attrs(results.variables.attrs) if causes else xr.Dataset()
    )
    return results.with_settings(described(run, causes)).groups | groups


def storable_names(posteriors: Posteriors) -> list[str]:
    """Name the free variables, and the Deterministics that are not too large."""
    reading = posteriors.reading
    return [
        name
        for name, size in posteriors.sizes.items()
        if name in reading.values or size * reading.n_draws <= MAX_COMPARED
    ]


def _with_impact(
    results: Results, scored: Scored, report: Report, posteriors: Posteriors
) -> tuple[Results, xr.Dataset]:
    assert report.reference is not None
    names, prob, asked = storable_names(posteriors), as_probability(None), results.setting("asked")
    draws, reference = posteriors.of_user(names), posteriors.of_chains(report.reference, names)
    reference.attrs["settled"] = int(report.settled)
    compared = [name for name in names if name in asked and draws[name].size]
    impact = None
    if compared:
        table = impact_table(draws[compared], reference, prob, results)
        impact = stated_rows(table, results.setting("discrete")) | {
            "prob": prob,
            "compared": compared,
            "too_large": [name for name in posteriors.sizes if name in asked and name not in names],
        }
    tolerance = least_tolerance(scored, report, draws, reference)
    return results.with_settings({"impact": impact, "least_tolerance": tolerance}), reference

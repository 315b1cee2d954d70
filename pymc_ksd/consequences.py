"""What an error in the draws does to the numbers that users report."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import pandas as pd
import xarray as xr

from pymc_ksd._arguments import as_seed
from pymc_ksd._check.refinement import Refinement, usual_budget
from pymc_ksd._model.checking import identity_of, storable_names
from pymc_ksd._model.posteriors import Posteriors
from pymc_ksd._model.reading import read
from pymc_ksd._model.scoring import Scorer, spots
from pymc_ksd._model.structure import given_or_active, model_fingerprint, pymc_model
from pymc_ksd._runtime.executors import using
from pymc_ksd._runtime.progress import showing_progress
from pymc_ksd._trace.containers import Trace, as_trace, get_group, with_groups
from pymc_ksd._trace.impact import COLUMNS, as_probability, impact_table
from pymc_ksd._trace.labels import (
    SAMPLE_DIMS,
    Coords,
    Labels,
    aligned,
    at_coords,
    by_chain_and_draw,
)
from pymc_ksd._trace.reference import find_reference, reference_group
from pymc_ksd._trace.results import REFERENCE, find_results
from pymc_ksd._trace.tables import VarNames, element_labels, named
from pymc_ksd._types import Seed
from pymc_ksd.errors import KSDError

WALKERS_ESS = 800  # an sd to 3%, and a coverage to 0.02


def impact(
    idata: Trace,
    *,
    model: Any = None,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    func: Callable[[xr.Dataset], Any] | None = None,
    ci_prob: float | None = None,
    coords: Coords = None,
    random_seed: Seed = 0,
    check_model: bool = True,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Set the draws' mean, sd and interval of each element beside the posterior's.

    The posterior's come from chains like those of `refine`. They are kept in the trace, as the
    group ``ksd_reference``, and those that `diagnose` left there serve too.

    Parameters
    ----------
    idata : InferenceData or DataTree
    model : pymc.Model, optional
        Needed unless the trace holds such chains, with all the variables that are asked for.
    var_names : str or list of str, optional
        Free variables, Deterministics, or names that `func` returns. The default is all.
    func : callable, optional
        Takes a posterior Dataset, and returns further quantities by chain and draw: a DataArray,
        a Dataset or a dict of DataArrays. It is called for the draws and for the posterior's.
    ci_prob : float, optional
        The probability of the equal-tailed intervals. The default is ArviZ's
        ``rcParams["stats.ci_prob"]``.
    coords : dict, optional
        Labels to select, by dim.
    filter_vars, random_seed, check_model, progressbar, compile_kwargs, executor
        As for `compute_ksd`.

    Returns
    -------
    pandas.DataFrame
        A row for each element, on its own scale: the draws' ``mean``, ``sd``, ``lower`` and
        ``upper``; the same with ``posterior_`` in front; ``mean_shift`` in posterior sds;
        ``sd_ratio``; ``coverage``, the posterior's mass between ``lower`` and ``upper``; and the
        standard errors of those three, which end in ``_se``. What cannot be estimated is NaN.
    """
    trace, model, prob = as_trace(idata), given_or_active(model), as_probability(ci_prob)
    if not (func is None or callable(func)):
        raise KSDError(f"func is {func!r}. Give a function of a posterior Dataset.")

    def wanted(names: list[str]) -> list[str]:
        return names if func else named(names, var_names, filter_vars)

    with using(executor), showing_progress(progressbar):
        if model is None:
            draws, reference = _stored(trace)
        else:
            settings = as_seed(random_seed), check_model, compile_kwargs
            draws, reference = _from_model(trace, model, wanted, *settings)
    results = find_results(trace) if reference.attrs["walked_by"] == "check" else None
    if results and results.joint.attrs["spot_logp"] != reference.attrs["spot_logp"]:
        results = None
    if func:
        plain = draws
        draws, reference = (_with_quantities(side, func) for side in (draws, reference))
        # The check's sizes go by name, and func may have given a name a new meaning.
        results = results if draws[list(plain)].equals(plain) else None
    names = named(list(map(str, draws)), var_names, filter_vars)
    if not any(draws[name].size for name in names):
        raise KSDError(
            f"var_names={var_names!r} leaves nothing to report. Choose from {list(draws)}."
        )
    table = impact_table(draws[names], reference, prob, results)[COLUMNS]
    if coords:
        chosen = at_coords(draws[names].isel(chain=0, draw=0), coords).values()
        table = table.loc[[label for array in chosen for label in element_labels(array)]]
    table.attrs["ci_prob"] = prob
    return table


def _stored(trace: Trace) -> tuple[xr.Dataset, xr.Dataset]:
    if (reference := find_reference(trace)) is None:
        raise KSDError("No model was given. Pass model=, or call this inside `with model:`.")
    posterior, draws = by_chain_and_draw(get_group(trace, "posterior")), {}
    for name, array in reference.items():
        if name in posterior:
            dims = tuple(map(str, array.dims[2:]))
            labels = Labels(
                str(name), array.shape[2:], dims, {d: list(array.get_index(d)) for d in dims}
            )
            draws[name] = aligned(posterior[name], labels, SAMPLE_DIMS)
    return xr.Dataset(draws), reference[list(draws)]


def _from_model(
    trace: Trace,
    model: Any,
    wanted: Callable[[list[str]], list[str]],
    seed: int,
    check_model: bool,
    compile_kwargs: Mapping[str, Any] | None,
) -> tuple[xr.Dataset, xr.Dataset]:
    reading = read(trace, model, check_model)
    scorer = Scorer(model, [reading], compile_kwargs)
    given = scorer.unscored(reading)
    posteriors = scorer.posteriors(reading, given.target)
    names, stored = wanted(list(posteriors.sizes)), find_reference(trace)
    if not (
        stored is not None
        and (stored.attrs["settled"] or stored.attrs["walked_by"] == "impact")
        and stored.attrs["model_fingerprint"] == model_fingerprint(pymc_model(model))
        and scorer.gives(reading, json.loads(stored.attrs["spot_logp"]))
    ):
        refinement = Refinement(given.sample, given.target, usual_budget(0), None, seed)
        settled = refinement.until(WALKERS_ESS)
        if refinement.walk.convergence is None:
            raise KSDError(
                "The chains that measure the impact never settled. Check with diagnose that the "
                "posterior is proper."
            )
        logp = given.target.at_values(spots(given.sample.values)).logp
        facts = identity_of(trace, model, reading, logp.tolist())
        walked = posteriors.of_chains(refinement.walk.chains, storable_names(posteriors))
        group = reference_group(walked, facts | {"walked_by": "impact", "settled": int(settled)})
        stored = find_reference(with_groups(trace, {REFERENCE: group}, in_place=True))
    assert stored is not None
    return posteriors.of_user(names), _afresh(stored, posteriors, names)


def _afresh(stored: xr.Dataset, posteriors: Posteriors, names: list[str]) -> xr.Dataset:
    """Compute the Deterministics again, since data that only they read may have changed."""
    form = "modeling_interface" if posteriors.reading.centred else "inference_library"
    reading = read(as_trace(stored.assign_attrs({form: "bambi"})), posteriors.model, False)
    shape = stored.sizes["chain"], stored.sizes["draw"]
    return posteriors.of_values(reading.values, shape, names).assign_attrs(stored.attrs)


def _with_quantities(posterior: xr.Dataset, func: Callable[[xr.Dataset], Any]) -> xr.Dataset:
    found = func(posterior.copy(deep=True))
    if isinstance(found, xr.DataArray):
        # Arithmetic on one variable keeps that variable's name.
        found = {"func" if found.name is None or found.name in posterior else found.name: found}
    if not isinstance(found, Mapping) or not all(
        isinstance(array, xr.DataArray) and set(SAMPLE_DIMS) <= set(array.dims)
        for array in found.values()
    ):
        raise KSDError(
            "func must return a DataArray, a Dataset or a dict of DataArrays, each with the dims "
            "chain and draw. Compute it from the Dataset with xarray, and do not reduce over those."
        )
    own = {}
    for name, array in found.items():
        array = array.transpose(*SAMPLE_DIMS, ...).reset_coords(drop=True)
        # A part of a dim would otherwise be padded out to the whole of it.
        own[name] = array.rename({dim: f"{name}_{dim}" for dim in array.dims[2:]})
    return posterior.assign(own)

"""Turn any draws into chains from the posterior."""

import contextlib
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd import __version__
from pymc_ksd._arguments import as_budget, as_count, as_seed
from pymc_ksd._chains.mixing import Convergence
from pymc_ksd._check.refinement import Refinement, usual_budget
from pymc_ksd._model.mismatch import data_groups
from pymc_ksd._model.reading import read
from pymc_ksd._model.scoring import Scorer
from pymc_ksd._model.structure import given_or_active, is_bambi, pymc_model
from pymc_ksd._runtime.executors import using
from pymc_ksd._runtime.progress import showing_progress
from pymc_ksd._runtime.rows import spaced
from pymc_ksd._target.target import Exhausted
from pymc_ksd._trace.containers import Trace, as_trace, from_groups, get_group
from pymc_ksd._trace.groups import labeller
from pymc_ksd._trace.labels import SAMPLE_DIMS
from pymc_ksd._trace.scored import Scored
from pymc_ksd._types import Seed
from pymc_ksd.errors import KSDError

MAX_WATCHED = 2000  # elements of a Deterministic whose ESS is held to the target as well


def refine(
    idata: Trace,
    *,
    model: Any = None,
    ess: int = 400,
    max_gradients: int | None = None,
    random_seed: Seed = 0,
    search_budget: int | None = None,
    check_model: bool = True,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
) -> Trace:
    """Start Markov chains at a trace's draws, and run them until they are draws of the posterior.

    Parameters
    ----------
    idata : InferenceData or DataTree
        An approximation's draws, or a short or biased run. It is left as it is.
    ess : int, default 400
        The least bulk ESS that every element must reach.
    max_gradients : int, optional
        The most evaluations of the model to spend. The default is 2,500 times `ess`, and at least
        a million.
    search_budget : int, optional
        How many of them to spend on looking for modes that the draws missed. The default is 1,000
        plus two for each element. 0 turns the search off.
    model, random_seed, check_model, progressbar, compile_kwargs, executor
        As for `compute_ksd`.

    Returns
    -------
    InferenceData or DataTree
        A new trace of eight chains, with Deterministics and data.
        ``posterior.attrs["n_gradients"]`` counts the evaluations.

    Raises
    ------
    KSDError
        The chains did not get there within `max_gradients`.
    """
    started, trace, model = time.perf_counter(), as_trace(idata), given_or_active(model)
    ess, seed, search_budget = as_count(ess, "ess"), as_seed(random_seed), as_budget(search_budget)
    budget = (
        usual_budget(ess) if max_gradients is None else as_count(max_gradients, "max_gradients")
    )
    with using(executor), showing_progress(progressbar):
        reading = read(trace, model, check_model)
        scorer = Scorer(model, [reading], compile_kwargs)
        given = scorer.unscored(reading)
        posteriors, goal, refinement = scorer.posteriors(reading, given.target), float(ess), None
        with contextlib.suppress(Exhausted):
            left = budget - scorer.n_evaluations
            refinement = Refinement(given.sample, given.target, left, search_budget, seed)
        while refinement and refinement.until(goal):
            chains = refinement.walk.chains
            posterior = posteriors.of_chains(chains, posteriors.sizes, tidy=True)
            if (least := _least_ess(posterior)) >= ess:
                break
            goal = max(goal * 1.05, refinement.walk.least_ess * min(ess / least, 2))
        else:
            raise KSDError(_shortfall(refinement, given, scorer.n_evaluations, ess))

    attrs = {
        "inference_library": "pymc_ksd",
        "inference_library_version": __version__,
        "n_gradients": scorer.n_evaluations,
        "sampling_time": time.perf_counter() - started,
    } | ({"modeling_interface": "bambi"} if is_bambi(model) else {})
    groups = {"posterior": posterior.assign_attrs(attrs)}
    if scorer.keeps_transforms:  # otherwise these are not the values that PyMC would compute
        logp = refinement.walk.draws.logp.reshape(chains.shape[:2])
        coords = {dim: posterior[dim] for dim in SAMPLE_DIMS}
        groups["sample_stats"] = xr.Dataset({"lp": (SAMPLE_DIMS, logp)}, coords)
        groups["unconstrained_posterior"] = posteriors.unrounded(chains).assign_coords(coords)
    for name, group in data_groups(pymc_model(model)).items():
        groups[name] = (
            group
            if reading.changed or name not in trace
            else get_group(trace, name).copy(deep=True)
        )
    return from_groups({name: group for name, group in groups.items() if group}, like=trace)


def _least_ess(posterior: xr.Dataset) -> float:
    flat = (array.values.reshape(*array.shape[:2], -1) for array in posterior.values())
    chains = np.dstack([each[..., spaced(each.shape[2], MAX_WATCHED)] for each in flat])
    # A Deterministic that is constant but for rounding has no ESS to speak of.
    varies = np.ptp(chains, axis=(0, 1)) > 1e-12 * np.abs(chains).max(axis=(0, 1))
    return (
        float(np.nanmin(Convergence.of(chains[..., varies]).bulk_ess)) if varies.any() else np.inf
    )


def _shortfall(refinement: Refinement | None, given: Scored, spent: int, ess: int) -> str:
    convergence = refinement and refinement.walk.convergence
    if not (refinement and convergence):
        return (
            f"After {spent:,} gradients the chains were still warming up, so their ESS is 0 of the "
            f"{ess:,} that were asked for. Raise max_gradients."
        )
    slowest = int(np.nan_to_num(convergence.bulk_ess, nan=np.inf).argmin())
    needed = spent / min(refinement.walk.progress(ess), 0.9)
    return (
        f"After {spent:,} gradients the chains have not converged: the least ESS is "
        f"{convergence.bulk_ess[slowest]:,.0f} of the {ess:,} that were asked for, in "
        f"{labeller(given)(slowest)}, and R-hat is {np.nanmax(convergence.rhat):.2f}. Raise "
        f"max_gradients, to {float(f'{needed:.1g}'):,.0f} or more, or rewrite the model as "
        "diagnose suggests for a run of NUTS."
    )

"""Check a trace against its model."""

import logging
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
import pandas as pd

from pymc_ksd import __version__
from pymc_ksd._arguments import as_alpha, as_budget, as_kernel, as_seed, as_tolerance
from pymc_ksd._check.case import Case
from pymc_ksd._model import structure
from pymc_ksd._model.checking import checked_groups, identity_of
from pymc_ksd._model.reading import read
from pymc_ksd._model.scoring import Scorer, score_traces, spots
from pymc_ksd._model.structure import given_or_active, model_fingerprint, pymc_model
from pymc_ksd._runtime.executors import using
from pymc_ksd._runtime.progress import showing_progress
from pymc_ksd._trace.containers import Trace, as_trace, with_groups
from pymc_ksd._trace.groups import VARIABLE_STATS, score_groups
from pymc_ksd._trace.labels import unused
from pymc_ksd._trace.results import (
    FORMAT_VERSION,
    Results,
    find_results,
    require_results,
)
from pymc_ksd._trace.tables import (
    VarNames,
    element_table,
    named,
    select,
    select_reported,
    variable_table,
)
from pymc_ksd._trace.verdict import Verdict, is_problem, verdict
from pymc_ksd._types import Seed
from pymc_ksd.errors import KSDError, UnsupportedModelError
from pymc_ksd.kernels import Kernel

_log = logging.getLogger("pymc.ksd")  # under PyMC's logger, which shows notes by default


def compute_scores(
    idata: Trace,
    *,
    model: Any = None,
    check_model: bool = True,
    extend_inferencedata: bool = True,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
) -> Trace:
    """Compute the gradient of the log density at each draw, in unconstrained space.

    The parameters are those of `compute_ksd`.

    Returns
    -------
    InferenceData or DataTree
        The trace, with the groups ``unconstrained_draws`` and ``scores``. Their variables have the
        names of PyMC's value variables, such as ``sigma_log__``.
    """
    trace, model = as_trace(idata), given_or_active(model)
    structure.require_continuous(pymc_model(model))
    with using(executor), showing_progress(progressbar):
        (scored,) = score_traces([trace], model, check_model, compile_kwargs)
    if scored.target.rough:
        raise UnsupportedModelError(
            f"There is no score, since {scored.target.rough}. Give the Op a gradient. diagnose can "
            "check the draws without one."
        )
    return with_groups(trace, score_groups(scored), extend_inferencedata)


def compute_ksd(
    idata: Trace,
    *,
    model: Any = None,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    kernel: Kernel | None = None,
    random_seed: Seed = 0,
    search_budget: int | None = None,
    check_model: bool = True,
    extend_inferencedata: bool = True,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
) -> Trace:
    """Test whether a trace's draws follow the model's posterior.

    Parameters
    ----------
    idata : InferenceData or DataTree
        Draws from any sampler or approximation. A bare posterior is wrapped in a new trace.
    model : pymc.Model, optional
        Or any object that holds one, such as a Bambi model. The default is the model of the
        enclosing ``with`` block.
    var_names : str or list of str, optional
        The variables to report. The joint verdict always covers all of them. A Deterministic
        gets its own lines in the verdict, and in the groups its free variables stand for it. A
        leading ``~`` excludes a name.
    filter_vars : {None, "like", "regex"}
        Whether `var_names` holds whole names, substrings or regular expressions.
    kernel : Kernel, optional
        The kernel of the joint statistic. The default is ``IMQ()``.
    random_seed : int, numpy.random.Generator or None, default 0
        It is fixed by default, so that one trace always gets one verdict.
    search_budget : int, optional
        How many gradients to spend on looking for missed modes. The default is one for each
        draw, and at least 400 plus two for each element. 0 turns the search off.
    check_model : bool, default True
        Whether to hold the trace's stored data and log densities against the model.
    extend_inferencedata : bool, default True
        Whether to add the groups to `idata` itself, or to a shallow copy.
    progressbar : bool, default True
        Whether to show a bar for steps that take long.
    compile_kwargs : dict, optional
        Passed to `pymc.compile`. Without any, the model is compiled only where that saves time.
    executor : concurrent.futures.Executor, optional
        Where to evaluate the model, and run the pass over pairs. For Dask,
        ``client.get_executor()``.

    Returns
    -------
    InferenceData or DataTree
        The trace, with the groups ``ksd``, ``ksd_variables``, ``ksd_elements`` and
        ``ksd_marginals``; and where there is an error or a cause, ``ksd_reference`` and
        ``ksd_cause``.

    Raises
    ------
    TraceMismatchError
        The trace does not belong to this model or its data.
    UnsupportedModelError
        Neither scores nor moves can test this model.
    KSDError
        The draws cannot be scored.
    """
    trace, model = as_trace(idata), given_or_active(model)
    kernel, seed, backend = as_kernel(kernel), as_seed(random_seed), pymc_model(model)
    search_budget = as_budget(search_budget)
    deterministics = {v.name: structure.free_inputs(backend, [v]) for v in backend.deterministics}
    sources = {rv.name: [rv.name] for rv in backend.free_RVs} | deterministics
    reported, substituted = select(sources, var_names, filter_vars)
    settings = {
        "pymc_ksd_version": __version__,
        "kernel": repr(kernel),
        "random_seed": seed,
        "check_model": bool(check_model),
        "deterministics": deterministics,
        "substituted": substituted,
        "reported": reported,
        "asked": named(list(sources), var_names, filter_vars),
    }
    with using(executor), showing_progress(progressbar):
        reading = read(trace, model, check_model)
        scorer = Scorer(model, [reading], compile_kwargs)
        scored = scorer.score(reading)
        identity = identity_of(trace, model, reading, spots(scored.sample.logp).tolist())
        case = Case.of(scored.sample, scored.target, kernel, seed, search_budget)
        posteriors = scorer.posteriors(reading, scored.target)
        groups = checked_groups(trace, scored, posteriors, case, identity, settings)
    return with_groups(trace, groups, extend_inferencedata)


def diagnose(
    idata: Trace,
    *,
    model: Any = None,
    alpha: float = 0.01,
    tolerance: float = 0.1,
    show_diagnostics: bool = True,
    return_diagnostics: bool = False,
    check_model: bool = True,
    progressbar: bool = True,
) -> bool | tuple[bool, Verdict]:
    """Say whether a trace's draws are right; and if not, how far off they are, and why.

    It calls `compute_ksd` first where results are absent, or describe other draws or another model.

    Parameters
    ----------
    idata : InferenceData or DataTree
    model : pymc.Model, optional
        Needed only to compute results.
    alpha : float, default 0.01
        The chance of a false alarm, from 0.001 to 0.5.
    tolerance : float, default 0.1
        An error is negligible if it is shown to be within this, from 0 to 0.5. Beyond the draws'
        own Monte Carlo error, 0.1 allows a mean off by 0.1 sd, an sd by 10%, an end of the 90%
        interval by 0.2 sd, and a correlation or a probability by 0.1.
    show_diagnostics : bool, default True
        Whether to print the verdict.
    return_diagnostics : bool, default False
        Whether to return a dict as well.
    check_model, progressbar : bool, default True
        As for `compute_ksd`. There is no bar unless the verdict is shown.

    Returns
    -------
    bool
        True if the draws are off, or if they cannot be cleared.
    dict
        The ``outcome`` ("clear", "negligible", "off" or "undecided"), ``p_value``, ``text``, the
        ``skipped`` checks and the ``causes``. Each cause, most important first, is a dict of its
        ``variables``, ``text``, the name of its ``remedy``, and that remedy as ``advice``.
    """
    alpha, tolerance = as_alpha(alpha), as_tolerance(tolerance)
    trace, model = as_trace(idata), given_or_active(model)
    if model is not None and not _is_for(model, trace, find_results(trace)):
        progressbar = progressbar and show_diagnostics
        compute_ksd(trace, model=model, check_model=check_model, progressbar=progressbar)
    found = verdict(require_results(trace), alpha, tolerance)
    if show_diagnostics:
        print(found["text"])
    problem = is_problem(found["outcome"])
    return (problem, found) if return_diagnostics else problem


def _is_for(model: Any, trace: Trace, results: Results | None) -> bool:
    """Whether there are results, and today's checks computed them with this model's density."""
    if results is None or results.joint.attrs["format_version"] < FORMAT_VERSION:
        return False
    if results.joint.attrs["model_fingerprint"] != model_fingerprint(pymc_model(model)):
        return False
    reading = read(trace, model, check_model=False)
    return Scorer(model, [reading], None).gives(reading, results.setting("spot_logp"))


def summary(
    idata: Trace,
    *,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    kind: Literal["elements", "variables"] = "elements",
) -> pd.DataFrame:
    """Tabulate the results of `compute_ksd`.

    Parameters
    ----------
    idata : InferenceData or DataTree
    var_names, filter_vars
        As for `compute_ksd`.
    kind : {"elements", "variables"}
        Whether each element has a row, or each variable. A variable shows the largest
        `mean_shift` and `sd_ratio` errors among its elements.

    Returns
    -------
    pandas.DataFrame
        The first row, ``joint``, holds the p-value of the whole verdict. (If a variable has that
        name, this row is ``joint_``.) The other p-values are
        adjusted for their number. Sort by ``stein_ess`` to find the worst element.
    """
    if kind not in ("elements", "variables"):
        raise KSDError(f"kind is {kind!r}. Give 'elements' or 'variables'.")
    results = require_results(as_trace(idata))
    names, substituted = select_reported(results, var_names, filter_vars)
    for name in substituted:
        inputs = ", ".join(results.setting("deterministics")[name])
        _log.info(
            f"{name} is a Deterministic, so its free variables are reported: {inputs}. Their "
            "errors can point the other way; impact() gives its own."
        )
    table = (element_table if kind == "elements" else variable_table)(results, names)
    joint = {name: float(results.joint.get(name, np.nan)) for name in VARIABLE_STATS}
    return pd.concat(
        [pd.DataFrame(joint, index=[unused("joint", table.index)]), table[list(joint)]]
    )

"""Use a trace's scores to improve it, or to look inside its KSD."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ksd import arrays
from pymc_ksd._arguments import as_kernel
from pymc_ksd._check.report import CHOSEN_DRAWS
from pymc_ksd._model.scoring import score_traces
from pymc_ksd._model.structure import given_or_active, pymc_model, require_continuous
from pymc_ksd._model.unconstrain import refuse
from pymc_ksd._runtime.progress import showing_progress
from pymc_ksd._target.smoothness import require_identity
from pymc_ksd._tools.guard import harm
from pymc_ksd._tools.means import controlled_means
from pymc_ksd._tools.thinning import curvature
from pymc_ksd._trace.containers import Trace, as_trace, get_group, with_groups
from pymc_ksd._trace.groups import labeller
from pymc_ksd._trace.labels import SAMPLE_DIMS, by_chain_and_draw
from pymc_ksd._trace.scored import Scored, were_chosen
from pymc_ksd._trace.selection import select_draws
from pymc_ksd._trace.tables import VarNames, element_labels, select
from pymc_ksd._types import Array
from pymc_ksd.diagnostics import diagnose
from pymc_ksd.errors import KSDError, UnsupportedModelError
from pymc_ksd.kernels import Kernel


def stein_thin(
    idata: Trace,
    n_draws: int,
    *,
    model: Any = None,
    regularize: bool = False,
    kernel: Kernel | None = None,
    precondition: bool = True,
    check_model: bool = True,
    progressbar: bool = True,
) -> Trace:
    """Keep the draws that together come closest to the posterior.

    Parameters
    ----------
    idata, model, kernel, check_model, progressbar
        As for `compute_ksd`.
    n_draws : int
        How many to keep. A draw can be kept more than once.
    regularize : bool, default False
        Use the regularised form, which suits a posterior with several modes. It costs one more
        gradient for each element of each draw.
    precondition : bool, default True
        As for `arrays.ksd_squared`.

    Returns
    -------
    InferenceData or DataTree
        A new trace of one chain, with every per-draw group aligned. The coords ``source_chain``
        and ``source_draw`` say where each draw came from. `compute_ksd` gives it no p-value.

    Raises
    ------
    KSDError
        They would be further from the posterior than as many plain draws, as in a funnel.
    """
    (scored,) = _scored([idata], model, check_model, progressbar)
    _refuse_discrete(scored)
    state = scored.sample[:]
    extras = (
        {"logp": state.logp, "curvature": curvature(state, scored.target)} if regularize else {}
    )
    chosen = arrays.stein_thin(
        state.points, state.scores, n_draws, kernel=kernel, precondition=precondition, **extras
    )
    _require_no_harm(
        scored, np.bincount(chosen, minlength=len(state.logp)) / len(chosen), len(chosen)
    )
    return select_draws(as_trace(idata), chosen)


def stein_weights(
    idata: Trace,
    *,
    model: Any = None,
    kernel: Kernel | None = None,
    check_model: bool = True,
    progressbar: bool = True,
) -> xr.DataArray:
    """Weight up to 10,000 draws so that they come closest to the posterior.

    The parameters are those of `compute_ksd`.

    Returns
    -------
    xarray.DataArray
        Weights by chain and draw that sum to 1, for ``posterior[name].weighted(weights)``.

    Raises
    ------
    KSDError
        The weighted draws would be further from the posterior than the plain ones.
    """
    (scored,) = _scored([idata], model, check_model, progressbar)
    _refuse_discrete(scored)
    weights = arrays.stein_weights(*scored.chains, kernel=kernel)
    _require_no_harm(scored, weights.ravel(), np.inf)
    return xr.DataArray(weights, scored.sample_coords, SAMPLE_DIMS, "weight")


def stein_mean(
    idata: Trace,
    *,
    model: Any = None,
    var_names: VarNames = None,
    filter_vars: Literal["like", "regex"] | None = None,
    method: str = "auto",
    kernel: Kernel | None = None,
    check_model: bool = True,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Estimate posterior means with less error than the plain means of sound draws.

    Parameters
    ----------
    idata, model, filter_vars, kernel, check_model, progressbar
        As for `compute_ksd`.
    var_names : str or list of str, optional
        Any variables in the posterior group, Deterministics included. The default is all.
    method : str, default "auto"
        As for `arrays.stein_mean`.

    Returns
    -------
    pandas.DataFrame
        One row for each element, with its ``mean``, ``mcse`` and ``method``.

    Raises
    ------
    KSDError
        `diagnose` finds the draws to be off, so that no error bar could be trusted.
    """
    posterior = by_chain_and_draw(get_group(as_trace(idata), "posterior"))
    if were_chosen(posterior):
        raise KSDError(f"{CHOSEN_DRAWS} Pass the trace that they were chosen from.")
    drawn = [str(name) for name, array in posterior.items() if set(SAMPLE_DIMS) <= set(array.dims)]
    names, _ = select({name: [name] for name in drawn}, var_names, filter_vars)
    variables = [posterior[name].transpose(*SAMPLE_DIMS, ...) for name in names]
    (scored,) = _scored([idata], model, check_model, progressbar)
    _require_sound(idata, model, check_model)
    columns = [array.values.reshape(*array.shape[:2], -1) for array in variables]
    for name, values in zip(names, columns, strict=True):
        remedy = "Mend it in the model, or leave it out of var_names."
        refuse(
            ~np.isfinite(values).all(axis=2).ravel(),
            posterior,
            f"{name} is NaN or infinite",
            remedy,
        )
    fit = controlled_means(scored.sample, as_kernel(kernel), method)
    labels = [label for array in variables for label in element_labels(array[0, 0])]
    parts = [fit(values.reshape(scored.sample.n_draws, -1)) for values in columns]
    return pd.DataFrame(
        dict(
            zip(("mean", "mcse", "method"), map(np.hstack, zip(*parts, strict=True)), strict=True)
        ),
        labels,
    )


def witness(
    idata: Trace,
    *,
    model: Any = None,
    at: Trace = None,
    kernel: Kernel | None = None,
    check_model: bool = True,
    progressbar: bool = True,
) -> xr.Dataset:
    """Evaluate the direction in which the draws' mass should move, in unconstrained space.

    Parameters
    ----------
    idata, model, kernel, check_model, progressbar
        As for `compute_ksd`.
    at : InferenceData, DataTree or Dataset, optional
        Values of the free variables at which to evaluate it. The default is the draws.

    Returns
    -------
    xarray.Dataset
        Labelled as the ``scores`` group is.
    """
    traces = [idata] if at is None else [idata, get_group(as_trace(at), "posterior")]
    scored = _scored(traces, model, check_model, progressbar)
    values = arrays.witness(*scored[0].chains, scored[-1].chains[0], kernel=kernel)
    return scored[-1].by_column(values)


def spectrum(
    idata: Trace,
    *,
    model: Any = None,
    kernel: Kernel | None = None,
    check_model: bool = True,
    progressbar: bool = True,
) -> xr.Dataset:
    """Split KSD² over the kernel's eigenfunctions: is the error in location, scale, skew or tails?

    The parameters are those of `compute_ksd`.

    Returns
    -------
    xarray.Dataset
        Each eigenfunction's ``eigenvalue``, ``contribution`` and ``share``, with its ``kind`` as a
        coord. The last entry holds all the eigenfunctions that are not listed.
    """
    (scored,) = _scored([idata], model, check_model, progressbar)
    result = arrays.spectrum(*scored.chains, kernel=kernel)
    values = {
        "eigenvalue": result.eigenvalues,
        "contribution": result.contributions,
        "share": result.contributions / result.contributions.sum(),
    }
    coords = {
        "eigenfunction": np.arange(len(result.kinds)),
        "kind": ("eigenfunction", result.kinds),
    }
    return xr.Dataset({name: ("eigenfunction", array) for name, array in values.items()}, coords)


def _scored(traces: list[Trace], model: Any, check_model: bool, progressbar: bool) -> list[Scored]:
    model = given_or_active(model)
    require_continuous(pymc_model(model))
    with showing_progress(progressbar):
        scored = score_traces([as_trace(trace) for trace in traces], model, check_model)
    require_identity(scored[0].sample, scored[0].target, np.random.default_rng(0))
    return scored


def _require_sound(idata: Trace, model: Any, check_model: bool) -> None:
    trace = with_groups(as_trace(idata), {}, in_place=False)
    _, found = diagnose(  # type: ignore[misc]
        trace, model=model, show_diagnostics=False, return_diagnostics=True, check_model=check_model
    )
    if found["outcome"] == "off":
        raise KSDError(
            "These draws do not follow the posterior, so no mean of them has an error bar that can "
            "be trusted. Call diagnose to see how, and pass pk.refine(idata) instead."
        )


def _require_no_harm(scored: Scored, weights: Array, n_kept: float) -> None:
    if found := harm(scored.sample, scored.target, weights, n_kept):
        element, sure = found
        raise KSDError(
            f"Going by the scores {'would' if sure else 'might'} leave these draws further from "
            f"the posterior than they are, most of all in {labeller(scored)(element)}. That "
            "happens in funnels, across modes and among many elements. Use pk.refine(idata)."
        )


def _refuse_discrete(scored: Scored) -> None:
    if names := [variable.name for variable in scored.target.discrete.variables]:
        raise UnsupportedModelError(
            f"Scores say nothing of the discrete {', '.join(names)}, so choosing or "
            "weighting draws by them would distort those. Marginalize them first."
        )

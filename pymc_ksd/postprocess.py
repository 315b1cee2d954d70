"""Use a trace's scores to improve it, or to look inside its KSD."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ksd import arrays
from pymc_ksd._check.report import CHOSEN_DRAWS
from pymc_ksd._model.scoring import score_traces
from pymc_ksd._model.structure import given_or_active, pymc_model, require_continuous
from pymc_ksd._runtime.progress import showing_progress
from pymc_ksd._target.smoothness import require_identity
from pymc_ksd._tools.thinning import curvature
from pymc_ksd._trace.containers import Trace, as_trace, get_group
from pymc_ksd._trace.labels import SAMPLE_DIMS, by_chain_and_draw
from pymc_ksd._trace.scored import Scored, were_chosen
from pymc_ksd._trace.selection import select_draws
from pymc_ksd._trace.tables import VarNames, element_labels, select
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
    """
    (scored,) = _scored([idata], model, check_model, progressbar)
    _refuse_discrete(scored)
    weights = arrays.stein_weights(*scored.chains, kernel=kernel)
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
    """
    posterior = by_chain_and_draw(get_group(as_trace(idata), "posterior"))
    if were_chosen(posterior):
        raise KSDError(f"{CHOSEN_DRAWS} Pass the trace that they were chosen from.")
    drawn = [str(name) for name, array in posterior.items() if set(SAMPLE_DIMS) <= set(array.dims)]
    names, _ = select({name: [name] for name in drawn}, var_names, filter_vars)
    variables = [posterior[name].transpose(*SAMPLE_DIMS, ...) for name in names]
    (scored,) = _scored([idata], model, check_model, progressbar)
    values = np.dstack([array.values.reshape(*array.shape[:2], -1) for array in variables])
    result = arrays.stein_mean(values, *scored.chains, kernel=kernel, method=method)
    labels = [label for array in variables for label in element_labels(array[0, 0])]
    return pd.DataFrame(vars(result), labels)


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


def _refuse_discrete(scored: Scored) -> None:
    if names := [variable.name for variable in scored.target.discrete.variables]:
        raise UnsupportedModelError(
            f"Scores say nothing of the discrete {', '.join(names)}, so choosing or "
            "weighting draws by them would distort those. Marginalize them first."
        )

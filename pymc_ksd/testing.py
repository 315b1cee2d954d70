"""An assertion for the test suites of samplers."""

from typing import Any

from pymc_ksd._arguments import as_alpha, as_tolerance
from pymc_ksd._trace.results import require_results
from pymc_ksd._trace.verdict import is_problem, verdict
from pymc_ksd.diagnostics import compute_ksd


def assert_samples_posterior(
    idata: Any, model: Any = None, *, alpha: float = 0.001, tolerance: float = 0.0, **kwargs: Any
) -> None:
    """Assert that a trace's draws follow the model's posterior. The trace is left as it is.

    Parameters
    ----------
    idata : InferenceData or DataTree
    model : pymc.Model, optional
    alpha : float, default 0.001
        The chance that a correct sampler fails, from 0.001 to 0.5.
    tolerance : float, default 0
        As for `diagnose`. By default any error that is found fails.
    **kwargs
        Passed to `compute_ksd`, such as ``check_model=False``.

    Raises
    ------
    AssertionError
        With the verdict, if the draws are off or if they cannot be cleared.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    alpha, tolerance = as_alpha(alpha), as_tolerance(tolerance)
    settings: dict[str, Any] = {"progressbar": False, **kwargs, "extend_inferencedata": False}
    found = verdict(require_results(compute_ksd(idata, model=model, **settings)), alpha, tolerance)
    if is_problem(found["outcome"]):
        raise AssertionError(found["text"])

"""The test on arrays, as users call it."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from pymc_ksd._arguments import as_budget, as_chains, as_kernel, as_sample, as_seed, one_per_draw
from pymc_ksd._check.case import Case
from pymc_ksd._check.pipeline import check
from pymc_ksd._modes.mode import Mode
from pymc_ksd._runtime.executors import using
from pymc_ksd._target.function import Function, target_of_function
from pymc_ksd._types import Array, Seed
from pymc_ksd.kernels import Kernel


@dataclass(frozen=True)
class KSDResult:
    """What `ksd_test` found.

    Attributes
    ----------
    p_value : float
        For the whole verdict, at least 0.0005. Draws that are `declined` can still be condemned,
        but get NaN in place of a p-value above 0.05.
    ksd : float
        The square root of ``ksd_squared(draws, scores)``; approximate past 20,000 draws. NaN
        where `log_density` shows a wall or a jump.
    stein_ess : float
        How many independent draws would be as close to the target.
    stein_ess_interval : tuple of float
        A 90% interval for it.
    element_p_values : ndarray
        Adjusted for the number of elements.
    mean_shift : ndarray
        (mean of the draws − target mean) / target sd. NaN where it cannot be estimated.
    sd_ratio : ndarray
        sd of the draws / target sd. NaN where it cannot be estimated.
    mean_shift_se, log_sd_ratio_se : ndarray
        Their standard errors.
    chain_p_values : ndarray
        Small for a chain that is off and differs from the others. NaN where not tested.
    modes : tuple of Mode
        The target's modes, where `logp` showed more than one.
    declined : str
        Why the draws cannot be cleared, or "".
    pairs : dict
        Adjusted p-values for the pairs of elements whose dependence is most in doubt.
    skipped : tuple of str
        Each check that did not run, with the reason.
    """

    p_value: float
    ksd: float
    stein_ess: float
    stein_ess_interval: tuple[float, float]
    element_p_values: Array
    mean_shift: Array
    sd_ratio: Array
    mean_shift_se: Array = field(repr=False)
    log_sd_ratio_se: Array = field(repr=False)
    chain_p_values: Array
    modes: tuple[Mode, ...]
    declined: str
    pairs: Mapping[tuple[int, int], float]
    skipped: tuple[str, ...]


def ksd_test(
    draws: ArrayLike,
    scores: ArrayLike,
    *,
    kernel: Kernel | None = None,
    logp: ArrayLike | None = None,
    log_density: Function | None = None,
    random_seed: Seed = 0,
    search_budget: int | None = None,
    executor: Executor | None = None,
) -> KSDResult:
    """Test whether draws follow the target whose scores are given.

    The test allows for autocorrelation and for repeated draws, with no setting.

    Parameters
    ----------
    draws : array_like of shape (chain, draw, element) or (draw, element)
        Points in a space where the target has no bounds, in the order of sampling.
    scores : array_like of the same shape
        The gradient of the target's log density at each draw.
    kernel : Kernel, optional
        The kernel of the joint statistic. The default is ``IMQ()``.
    logp : array_like of shape (chain, draw) or (draw,), optional
        The log density at each draw, up to a constant. With it, modes' weights are checked too.
    log_density : callable, optional
        Takes points of shape (n, element), and returns their log densities and scores. With it, the
        draws get every check that a trace gets. Without it, flagged draws get a `mean_shift` and
        an `sd_ratio` only if the target is nearly Gaussian.
    random_seed, search_budget
        As for `pymc_ksd.compute_ksd`.
    executor : concurrent.futures.Executor, optional
        Where to run the pass over pairs. For Dask, ``client.get_executor()``.

    Returns
    -------
    KSDResult

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(1).normal(scale=[1, 0.7], size=(4, 500, 2))
    >>> result = ksd_test(x, -x)
    >>> result.element_p_values < 0.01
    array([False,  True])
    >>> result.sd_ratio.round(1)
    array([1. , 0.7])
    """
    (x, s), kernel = as_chains(draws, scores), as_kernel(kernel)
    given = None if logp is None else one_per_draw(logp, "logp", x.shape[:2])
    target, evaluated = target_of_function(log_density, x.reshape(-1, x.shape[-1]))
    sample = as_sample(x, s, given if evaluated is None else evaluated)
    with using(executor):
        report = check(
            Case.of(sample, target, kernel, as_seed(random_seed), as_budget(search_budget))
        )
    names = "p_value", "mean_shift", "sd_ratio", "mean_shift_se", "log_sd_ratio_se"
    p_values, shift, ratio, shift_se, ratio_se = (report.elements[name] for name in names)
    return KSDResult(
        report.conclusion.p_value,
        report.ksd,
        report.stein_ess,
        report.stein_ess_interval,
        p_values,
        shift,
        ratio,
        shift_se,
        ratio_se,
        report.chain_p_values,
        report.modes,
        report.conclusion.declined,
        report.pairs,
        report.conclusion.skipped,
    )

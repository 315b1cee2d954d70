"""The test on arrays, as users call it."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd.arrays._blas import one_blas_thread
from pymc_ksd.arrays._check import Check
from pymc_ksd.arrays._input import as_chains, as_kernel, as_seed, one_per_draw
from pymc_ksd.arrays._layout import Layout, Variable
from pymc_ksd.arrays._regions import Mode
from pymc_ksd.arrays._target import Target
from pymc_ksd.arrays._types import Array, LogDensity, Seed
from pymc_ksd.arrays._workers import using
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel


@dataclass(frozen=True)
class KSDResult:
    """What `ksd_test` found.

    Attributes
    ----------
    p_value : float
        For the whole verdict, at least 0.0005. NaN where there are too few effective draws.
    ksd : float
        The square root of ``ksd_squared(draws, scores)``; approximate past 20,000 draws.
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
        Their standard errors, where `log_density` was used to measure them.
    chain_p_values : ndarray
        Small for a chain that is off and differs from the others. NaN where not tested.
    modes : tuple of Mode
        The target's modes, where `logp` showed more than one.
    declined : str
        Why there is no p-value, or "".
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


def ksd_test(
    draws: ArrayLike,
    scores: ArrayLike,
    *,
    kernel: Kernel | None = None,
    logp: ArrayLike | None = None,
    log_density: Callable[[Array], tuple[ArrayLike, ArrayLike]] | None = None,
    random_seed: Seed = 0,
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
        Takes points of shape (n, element), and returns their log densities and scores. Where the
        p-value is 0.05 or less, it serves to measure `mean_shift` and `sd_ratio`. Without it they
        are then given only if the target is nearly Gaussian.
    random_seed : int, numpy.random.Generator or None, default 0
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
    x, s = as_chains(draws, scores)
    target = Target(
        Layout((Variable(x.shape[-1:]),)),
        None if logp is None else one_per_draw(logp, "logp", x.shape[:2]),
        None if log_density is None else _on_points_alone(log_density),
    )
    with using(executor), one_blas_thread():
        check = Check(x, s, target, as_kernel(kernel), np.random.default_rng(as_seed(random_seed)))
        check.measure()
    elements = check.continuous.elements
    return KSDResult(
        check.p_value,
        check.ksd,
        check.stein_ess,
        check.stein_ess_interval,
        elements["p_value"],
        elements["mean_shift"],
        elements["sd_ratio"],
        elements["mean_shift_se"],
        elements["log_sd_ratio_se"],
        check.chain_p_values,
        check.regions.modes,
        check.declined,
    )


def _on_points_alone(log_density: Callable[[Array], tuple[ArrayLike, ArrayLike]]) -> LogDensity:
    def evaluate(points: Array, origins: Array) -> tuple[Array, Array]:
        outputs = [np.array(output, dtype=float) for output in log_density(points)]
        if [output.shape for output in outputs] != [points.shape[:1], points.shape]:
            raise KSDError(
                f"For points of shape {points.shape}, log_density must return log densities of "
                f"shape {points.shape[:1]} and scores of shape {points.shape}."
            )
        return outputs[0], outputs[1]

    return evaluate

"""The value of the kernel Stein discrepancy, and the test that was published with it."""

from concurrent.futures import Executor
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd._arguments import as_count, as_seed, as_space
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.executors import using
from pymc_ksd._tools.bootstrap import bootstrap_p_value
from pymc_ksd._types import Seed
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Gaussian, Kernel


@one_blas_thread()
def ksd_squared(
    draws: ArrayLike,
    scores: ArrayLike,
    *,
    kernel: Kernel | None = None,
    estimator: Literal["v", "u"] = "v",
    precondition: bool = True,
    weights: ArrayLike | None = None,
    executor: Executor | None = None,
) -> float:
    """Compute the squared kernel Stein discrepancy between draws and a target.

    Parameters
    ----------
    draws : array_like of shape (chain, draw, element) or (draw, element)
        Points in a space where the target has no bounds.
    scores : array_like of the same shape
        The gradient of the target's log density at each draw.
    kernel : Kernel, optional
        The default is ``IMQ()``.
    estimator : {"v", "u"}, default "v"
        "v" averages the Stein kernel over all pairs of draws. "u" leaves out each draw's pairing
        with itself, and may be negative. Without preconditioning it is unbiased for independent
        draws.
    precondition : bool, default True
        Whiten by an estimate of the target's covariance, so that units do not matter. False gives
        the textbook value.
    weights : array_like of shape (chain, draw) or (chain * draw,), optional
        Weights that are not negative. They are scaled to sum to 1.
    executor : concurrent.futures.Executor, optional
        Where to run the pass over pairs. For Dask, ``client.get_executor()``.

    Returns
    -------
    float

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_ksd.kernels import IMQ
    >>> x = np.array([[-0.1, 1.2], [0.1, 2.4], [0.8, -0.9], [-2.3, 0.5], [-0.5, 0.1]])
    >>> round(ksd_squared(x, -x, kernel=IMQ(1.0), precondition=False), 6)
    0.807566
    """
    if estimator not in ("v", "u"):
        raise KSDError(f"estimator is {estimator!r}. Give 'v' or 'u'.")
    space = as_space(draws, scores, kernel, precondition, weights)
    with using(executor):
        return space.v_statistic() if estimator == "v" else space.u_statistic()


def independent_test(
    draws: ArrayLike,
    scores: ArrayLike,
    *,
    kernel: Kernel | None = None,
    n_resamples: int = 1000,
    random_seed: Seed = 0,
) -> float:
    """Run the test of Liu, Lee and Jordan (2016) as published, and return its p-value.

    It is valid only for independent draws, and raises false alarms on Markov chains. Use `ksd_test`
    for those.

    Parameters
    ----------
    draws, scores : array_like
        As for `ksd_squared`, with at most 10,000 draws.
    kernel : Kernel, optional
        The default is the paper's, ``Gaussian("median")``. There is no preconditioning.
    n_resamples : int, default 1000
        The size of the multinomial bootstrap.
    random_seed : int, numpy.random.Generator or None, default 0

    Returns
    -------
    float
    """
    space = as_space(draws, scores, kernel or Gaussian("median"), precondition=False)
    if len(space.draws) < 2:
        raise KSDError("The test needs at least two draws.")
    n_resamples, seed = as_count(n_resamples, "n_resamples"), as_seed(random_seed)
    return bootstrap_p_value(
        space.gram("independent_test"), n_resamples, np.random.default_rng(seed)
    )

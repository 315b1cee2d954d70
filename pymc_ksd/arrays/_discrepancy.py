"""The value of the kernel Stein discrepancy."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd.arrays._input import as_chains, as_kernel, as_weights
from pymc_ksd.arrays._pairs import block_sums, own_terms
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel


def ksd_squared(
    draws: ArrayLike,
    scores: ArrayLike,
    *,
    kernel: Kernel | None = None,
    estimator: Literal["v", "u"] = "v",
    precondition: bool = True,
    weights: ArrayLike | None = None,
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
    kernel = as_kernel(kernel)
    x, s = as_chains(draws, scores)
    shares = as_weights(weights, x.shape[:2])
    if estimator == "u" and np.count_nonzero(shares) < 2:
        raise KSDError("The U-statistic needs two draws of positive weight. Use estimator='v'.")
    x, s = x.reshape(len(shares), -1), s.reshape(len(shares), -1)
    if precondition:
        preconditioner = Preconditioner.fit(x, s, shares)
        x, s = preconditioner.whiten_draws(x - x[0]), preconditioner.whiten_scores(s)

    total = block_sums(x, s, shares, np.zeros(len(x), dtype=np.intp), kernel).item()
    if estimator == "v":
        return max(total, 0.0)
    own = own_terms(np.einsum("ij,ij->i", s, s), x.shape[1], kernel)
    return float((total - shares**2 @ own) / (1 - shares @ shares))

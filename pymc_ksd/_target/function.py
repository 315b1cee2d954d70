"""Make a Target from a bare function."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd._runtime.threads import runs
from pymc_ksd._target.layout import Layout, Variable
from pymc_ksd._target.target import EVALUATION_ERRORS, Target
from pymc_ksd._types import Array
from pymc_ksd.errors import KSDError

Function = Callable[[Array], tuple[ArrayLike, ArrayLike]]
POINTS_AT_ONCE = 256  # a function of much data holds a row of it for each point


def target_of_function(function: Function | None, draws: Array) -> tuple[Target, Array | None]:
    """Return the Target, and its log density at each row of the draws."""
    layout = Layout((Variable("x", draws.shape[1:]),))
    if function is None:
        return Target(layout), None

    def evaluate(points: Array) -> tuple[Array, Array]:
        outputs = [np.array(output, dtype=float) for output in function(points.copy())]
        if [output.shape for output in outputs] != [points.shape[:1], points.shape]:
            raise KSDError(
                f"For points of shape {points.shape}, log_density must return log densities of "
                f"shape {points.shape[:1]} and scores of shape {points.shape}."
            )
        return outputs[0], outputs[1]

    def anywhere(points: Array, discrete: Array) -> tuple[Array, Array]:
        """Away from the draws the function may well fail, which is no fault of the user's."""
        try:
            return evaluate(points)
        except EVALUATION_ERRORS:
            if len(points) < 2:
                return np.full(len(points), np.nan), points * np.nan
        logp, scores = zip(*(anywhere(point[None], discrete) for point in points), strict=True)
        return np.concatenate(logp), np.concatenate(scores)

    logp = np.concatenate([evaluate(draws[run])[0] for run in runs(len(draws), POINTS_AT_ONCE)])
    if not np.isfinite(logp).all():
        raise KSDError(
            f"log_density is not finite at {np.sum(~np.isfinite(logp)):,} of the draws. Check that "
            "it is the target that was sampled, and that the draws keep to its support."
        )
    single = (logp.astype(np.float32) == logp).all()  # as JAX computes by default
    epsilon = float(np.finfo(np.float32 if single else np.float64).eps)
    return Target(layout, log_density=anywhere, epsilon=epsilon), logp

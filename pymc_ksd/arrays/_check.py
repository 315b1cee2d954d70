"""The whole check on arrays: is there an error, where, and how large."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd.arrays._accuracy import Accuracy, element_accuracy, joint_stein_ess
from pymc_ksd.arrays._blocks import Blocks, Sample
from pymc_ksd.arrays._elements import Moments, feature_sums
from pymc_ksd.arrays._input import as_chains, as_kernel, as_seed
from pymc_ksd.arrays._layout import Layout, Variable
from pymc_ksd.arrays._moves import Walkers
from pymc_ksd.arrays._p_values import PValues, p_values
from pymc_ksd.arrays._pairs import block_sums
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._signs import draw_signs
from pymc_ksd.arrays._sizes import first_order_sizes, measured_sizes
from pymc_ksd.arrays._tails import unbalanced_column
from pymc_ksd.arrays._types import Array, LogDensity, Seed, Track, silently
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

SUSPICIOUS = 0.05  # the p-value at which more gradients are worth spending


@dataclass(frozen=True)
class KSDResult:
    """What `ksd_test` found.

    Attributes
    ----------
    p_value : float
        For the whole verdict, at least 0.0005. NaN where there are too few effective draws.
    ksd : float
        The square root of ``ksd_squared(draws, scores)``.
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
    declined: str


@dataclass(frozen=True)
class Check:
    """A result, with what the layer for traces reports beside it."""

    result: KSDResult
    elements: Accuracy
    variables: Accuracy
    variable_p_values: Array
    culprit: int
    """The column that is most to blame if the test declined."""
    stuck_chains: Array


def ksd_test(
    draws: ArrayLike,
    scores: ArrayLike,
    *,
    kernel: Kernel | None = None,
    log_density: Callable[[Array], tuple[ArrayLike, ArrayLike]] | None = None,
    random_seed: Seed = 0,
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
    log_density : callable, optional
        Takes points of shape (n, element), and returns their log densities and scores. Where the
        p-value is 0.05 or less, it serves to measure `mean_shift` and `sd_ratio`. Without it they
        are then given only for elements whose target is nearly Gaussian.
    random_seed : int, numpy.random.Generator or None, default 0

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
    layout = Layout((Variable(x.shape[-1:]),))
    rng = np.random.default_rng(as_seed(random_seed))
    target = None if log_density is None else _on_points_alone(log_density)
    return check(x, s, layout, as_kernel(kernel), rng, target).result


def check(
    draws: Array,
    scores: Array,
    layout: Layout,
    kernel: Kernel,
    rng: np.random.Generator,
    log_density: LogDensity | None = None,
    track: Track = silently,
) -> Check:
    """Check finite draws and scores of shape (chain, draw, column)."""
    sample = Sample.merge_repeats(draws, scores)
    blocks = Blocks.cut(sample)
    covariance = Preconditioner.fit(sample.draws, sample.scores, sample.weights)
    offsets = sample.draws - sample.draws[0]
    x, s = covariance.whiten_draws(offsets), covariance.whiten_scores(sample.scores)
    pair_sums = block_sums(x, s, sample.weights, blocks.of_draw, kernel, track)
    whitened = Moments.of(x, s, sample.weights)
    sd = layout.sd(covariance)
    x, s = layout.report(offsets) / sd, layout.report(covariance.times(sample.scores)) / sd
    moments = Moments.of(x, s, sample.weights)
    del offsets, x, s

    features = feature_sums(sample, blocks, layout)
    signs = draw_signs(len(blocks), rng)
    ess, interval = joint_stein_ess(
        pair_sums, features, whitened, moments, kernel, blocks.weights, signs
    )
    declined, culprit = blocks.shortfall, blocks.slowest_column
    if not declined and (column := unbalanced_column(sample)) is not None:
        declined, culprit = "A few draws with extreme scores dominate the statistic.", column
    if declined:
        p, interval = PValues.unknown(layout, len(draws)), (np.nan, np.nan)
    else:
        p = p_values(pair_sums, features, blocks, layout, len(draws), signs)

    if log_density is not None and p.overall <= SUSPICIOUS:
        walkers = Walkers(sample, covariance, log_density, rng)
        sizes = measured_sizes(sample, blocks, layout, walkers, track)
    else:
        sizes = first_order_sizes(moments, flagged=not p.overall > SUSPICIOUS)
    result = KSDResult(
        p_value=p.overall,
        ksd=float(np.sqrt(max(pair_sums.sum(), 0.0))),
        stein_ess=ess,
        stein_ess_interval=interval,
        element_p_values=p.elements,
        chain_p_values=p.chains,
        declined=declined,
        **vars(sizes),
    )
    elements, variables = element_accuracy(features, moments, layout)
    return Check(result, elements, variables, p.variables, culprit, sample.stuck_chains)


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

"""Checks on the arguments that users pass."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.report import LEAST_ALPHA, MOST_ALPHA, MOST_TOLERANCE
from pymc_ksd._stein.space import Space
from pymc_ksd._types import Array, Seed
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import IMQ, Kernel

MAX_DRAWS = 1_000_000  # the largest sizes that are measured in docs/speed.md
MAX_VALUES = 250_000_000
MAX_MAGNITUDE = 1e100  # leaves room to square and sum


def check_size(n_draws: int, n_elements: int) -> None:
    if n_draws == 0 or n_elements == 0:
        raise KSDError(
            f"There are {n_draws} draws of {n_elements} elements, so nothing can be checked. "
            "Look for an empty selection."
        )
    if n_draws > MAX_DRAWS or n_draws * n_elements > MAX_VALUES:
        raise KSDError(
            f"{n_draws:,} draws of {n_elements:,} elements is past the limit of {MAX_DRAWS:,} "
            f"draws and {MAX_VALUES:,} values in all. Thin the draws first."
        )


def as_chains(draws: ArrayLike, scores: ArrayLike) -> tuple[Array, Array]:
    """Return both as float64 arrays of shape (chain, draw, element)."""
    shape = np.shape(draws)
    if shape != np.shape(scores):
        raise KSDError(
            f"draws has shape {shape} but scores has shape {np.shape(scores)}. "
            "Give the gradient of the log density at each draw."
        )
    if len(shape) not in (2, 3):
        raise KSDError(
            f"draws has shape {shape}. Give (chain, draw, element), or (draw, element) for one "
            "chain. For a single element, use draws[..., None]."
        )
    check_size(int(np.prod(shape[:-1])), shape[-1])
    return _finite_chains(draws, "draws"), _finite_chains(scores, "scores")


def _finite_chains(values: ArrayLike, name: str) -> Array:
    chains: Array = np.ascontiguousarray(np.ma.filled(np.ma.asarray(values, dtype=float), np.nan))
    chains = chains.reshape(-1, *chains.shape[-2:])
    if not -MAX_MAGNITUDE < chains.min() <= chains.max() < MAX_MAGNITUDE:
        bad = np.argwhere(~(np.abs(chains) < MAX_MAGNITUDE))
        chain, draw, element = bad[0]
        raise KSDError(
            f"{name} holds {len(bad):,} values that are NaN, infinite or beyond "
            f"{MAX_MAGNITUDE:g}, first at chain {chain}, draw {draw}, element {element}. "
            "Mend what produced them: dropping those draws would bias the result."
        )
    return chains


def one_per_draw(values: ArrayLike, name: str, shape: tuple[int, ...]) -> Array:
    """Return one finite number for each flattened draw."""
    given = np.asarray(values, dtype=float)
    if given.shape not in (shape, (np.prod(shape),)):
        raise KSDError(f"{name} has shape {given.shape}. Give one for each draw: {shape}.")
    if not np.isfinite(given).all():
        raise KSDError(f"{name} holds NaN or infinity. Give a finite number for each draw.")
    return given.ravel()


def as_weights(weights: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    """Return one weight for each flattened draw, summing to 1."""
    given = one_per_draw(np.ones(shape) if weights is None else weights, "weights", shape)
    if given.min() < 0 or not given.any():
        raise KSDError("Give weights that are not negative, and not all zero.")
    return given / given.sum()


def as_space(
    draws: ArrayLike,
    scores: ArrayLike,
    kernel: Kernel | None,
    precondition: bool,
    weights: ArrayLike | None = None,
) -> Space:
    kernel, (x, s) = as_kernel(kernel), as_chains(draws, scores)
    shares = as_weights(weights, x.shape[:2])
    x, s = x.reshape(len(shares), -1), s.reshape(len(shares), -1)
    return Space.of(x, s, shares, kernel, precondition)


def as_sample(
    draws: Array, scores: Array, logp: Array | None = None, others: Array | None = None
) -> Sample:
    """Take what `as_chains` gave, and as flattened rows the log densities and any other values."""
    x, s = (chains.reshape(-1, chains.shape[-1]) for chains in (draws, scores))
    logp = np.broadcast_to(np.nan, len(x)) if logp is None else logp
    others = np.empty((len(x), 0), dtype=int) if others is None else others
    return Sample.of(x, others, logp, s, np.arange(len(draws)))


def as_count(value: int, name: str, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise KSDError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)


def as_alpha(alpha: float) -> float:
    if not (is_number(alpha) and LEAST_ALPHA <= alpha <= MOST_ALPHA):
        raise KSDError(f"alpha is {alpha!r}. Give a chance of false alarm from 0.001 to 0.5.")
    return alpha


def as_tolerance(tolerance: float) -> float:
    if not (is_number(tolerance) and 0 <= tolerance <= MOST_TOLERANCE):
        raise KSDError(f"tolerance is {tolerance!r}. Give a number from 0 to {MOST_TOLERANCE}.")
    return tolerance


def is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"


def as_mapping(value: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
    if not (value is None or hasattr(value, "keys")):
        raise KSDError(f"{name} is {value!r}. Give a dict, with names as its keys.")
    return {} if value is None else dict(value)


def as_budget(search_budget: int | None) -> int | None:
    return None if search_budget is None else as_count(search_budget, "search_budget", least=0)


def as_kernel(kernel: Kernel | None) -> Kernel:
    if kernel is None:
        return IMQ()
    if not isinstance(kernel, Kernel):
        raise KSDError(
            f"kernel is {kernel!r}. Give an instance from pymc_ksd.kernels, such as IMQ()."
        )
    return kernel


def as_seed(random_seed: Seed) -> int:
    """Return an integer that reproduces the result, drawing one if none was given."""
    if isinstance(random_seed, int | np.integer) and random_seed >= 0:
        return int(random_seed)
    try:
        return int(np.random.default_rng(random_seed).integers(2**63))
    except (TypeError, ValueError) as error:
        raise KSDError(
            f"random_seed is {random_seed!r}. Give an integer that is not negative, "
            "a numpy.random.Generator or None."
        ) from error

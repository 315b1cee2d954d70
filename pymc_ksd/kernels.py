"""Kernels for the Stein discrepancy. A kernel is a profile φ and its two derivatives."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from pymc_ksd._elementary import decay, logarithm
from pymc_ksd.errors import KSDError

__all__ = ["IMQ", "Gaussian", "Kernel", "Linear", "Matern", "Polynomial", "Radial"]

Profile = tuple[Any, Any, Any]


class Kernel(ABC):
    """Any kernel. Kernels can be added, and multiplied by a positive number."""

    @property
    @abstractmethod
    def terms(self) -> tuple[tuple[float, Basic], ...]:
        """The kernel as a weighted sum of basic ones."""

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self.terms + other.terms) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, factor: float) -> Kernel:
        if not isinstance(factor, Real):
            return NotImplemented
        if not 0 < factor < math.inf:
            raise KSDError(f"A kernel times {factor} is not a kernel. Give a positive factor.")
        return Sum(tuple((float(factor) * weight, basic) for weight, basic in self.terms))

    __rmul__ = __mul__

    def fitted(self, draws: Any) -> Kernel:
        """Return the kernel with each length scale worked out for these (draw, element) rows."""
        return Sum(tuple((weight, basic.with_length(draws)) for weight, basic in self.terms))


@dataclass(frozen=True, repr=False)
class Sum(Kernel):
    """A weighted sum of kernels."""

    parts: tuple[tuple[float, Basic], ...]

    @property
    def terms(self) -> tuple[tuple[float, Basic], ...]:
        return self.parts

    def __repr__(self) -> str:
        return " + ".join(f"{weight:g} * {basic!r}" for weight, basic in self.parts)


@dataclass(frozen=True)
class Basic(Kernel):
    """A kernel with one profile and one length scale."""

    length_scale: float | Literal["median"] | None = None

    def __post_init__(self) -> None:
        given = self.length_scale
        if given not in (None, "median") and not (isinstance(given, Real) and 0 < given < math.inf):
            raise KSDError(f"length_scale is {given!r}. Give a positive number, 'median' or None.")

    @property
    def terms(self) -> tuple[tuple[float, Basic], ...]:
        return ((1.0, self),)

    @property
    def parameters(self) -> tuple[float, ...]:
        """The second argument of `profile`."""
        return ()

    @staticmethod
    @abstractmethod
    def profile(q: Any, parameters: tuple[float, ...]) -> Profile:
        """Return φ(q), φ′(q) and φ″(q), for a number or an array."""

    def with_length(self, draws: Any) -> Basic:
        length = self.length_scale
        if length == "median":
            from scipy.spatial.distance import pdist  # slow to import, and seldom needed

            distances = pdist(
                draws[np.linspace(0, len(draws) - 1, min(len(draws), 1000), dtype=int)]
            )
            length = float(np.median(distances[distances > 0])) if distances.any() else None
        return replace(self, length_scale=float(length or math.sqrt(2 * draws.shape[1])))


class Radial(Basic):
    """A kernel φ(q) of the scaled squared distance, q = r²/ℓ².

    For a kernel of your own, subclass this and write `profile` with NumPy functions. Numba compiles
    it into the pass over pairs.

    Parameters
    ----------
    length_scale : float or "median", optional
        ℓ. The default is √(2d) for d elements, the typical distance between two preconditioned
        draws. "median" takes the median distance among up to 1,000 of the draws.

    Examples
    --------
    >>> class Cauchy(Radial):
    ...     @staticmethod
    ...     def profile(q, parameters):
    ...         value = 1 / (1 + q)
    ...         return value, -(value**2), 2 * value**3
    >>> Cauchy("median") + 2 * Gaussian(1.0)
    1 * Cauchy(length_scale='median') + 2 * Gaussian(length_scale=1.0)
    """


@dataclass(frozen=True)
class IMQ(Radial):
    """The inverse multiquadric kernel, (1 + r²/ℓ²)^β, and the default.

    Parameters
    ----------
    length_scale : float or "median", optional
    beta : float, default -0.5
        A negative exponent. Between −1 and 0, the KSD notices draws that escape to the tails.
    """

    beta: float = -0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not -math.inf < self.beta < 0:
            raise KSDError(
                f"beta is {self.beta}, which does not give a positive definite kernel. "
                "Give a negative number, such as -0.5."
            )

    @property
    def parameters(self) -> tuple[float, ...]:
        return (float(self.beta),)

    @staticmethod
    def profile(q: Any, parameters: tuple[float, ...]) -> Profile:
        (beta,) = parameters
        inverse = 1 / (1 + q)
        # A multiple of ½ compiles to products and a square root.
        value = inverse**-beta if beta % 0.5 == 0 else decay(-beta * logarithm(1 + q))
        slope = beta * value * inverse
        return value, slope, (beta - 1) * slope * inverse


class Gaussian(Radial):
    """The Gaussian kernel, exp(−r²/2ℓ²).

    With three or more elements it can miss draws that escape to the tails.

    Parameters
    ----------
    length_scale : float or "median", optional
    """

    @staticmethod
    def profile(q: Any, parameters: tuple[float, ...]) -> Profile:
        value = decay(q / 2)
        return value, -value / 2, value / 4


@dataclass(frozen=True)
class Matern(Radial):
    """The Matérn kernel of smoothness ν.

    Parameters
    ----------
    length_scale : float or "median", optional
    nu : {1.5, 2.5, 3.5, ...}, default 2.5
    """

    nu: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu <= 1:
            raise KSDError(
                f"With nu = {self.nu}, the Matérn kernel has no second derivative where two points "
                "meet, so the Stein kernel is infinite there. Use 1.5, 2.5 or 3.5."
            )
        if self.nu % 1 != 0.5:
            raise KSDError(f"nu is {self.nu}. Give 1.5, 2.5, 3.5 or a higher half-integer.")

    @property
    def parameters(self) -> tuple[float, ...]:
        return tuple(order + 0.5 for order in range(int(self.nu)))

    @staticmethod
    def profile(q: Any, parameters: tuple[float, ...]) -> Profile:
        # The derivatives of order ν are multiples of the kernels of order ν − 1 and ν − 2.
        nu = parameters[-1] + 1
        a = np.sqrt(2 * nu * q + 1e-200)
        value = decay(a)
        lower = middle = -value / a
        for order in parameters:
            lower, middle, value = middle, value, value + a * a / (4 * order * (order - 1)) * middle
        return value, -nu / (2 * nu - 2) * middle, nu * nu / (4 * (nu - 1) * (nu - 2)) * lower


@dataclass(frozen=True)
class Polynomial(Basic):
    """The polynomial kernel, (1 + x·y/ℓ²)^degree. It sees only low moments of the draws.

    Parameters
    ----------
    length_scale : float or "median", optional
    degree : int, default 2
    """

    degree: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.degree >= 1 and self.degree % 1 == 0):
            raise KSDError(f"degree is {self.degree}. Give a whole number, 1 or more.")

    @property
    def parameters(self) -> tuple[float, ...]:
        return (float(self.degree),)

    @staticmethod
    def profile(q: Any, parameters: tuple[float, ...]) -> Profile:
        (degree,) = parameters
        base = 1 + q
        curve = degree * (degree - 1) * base ** max(degree - 2, 0.0)
        return base**degree, degree * base ** (degree - 1), curve


class Linear(Basic):
    """The linear kernel, 1 + x·y/ℓ². For a Gaussian target it sees the mean and the covariance.

    Parameters
    ----------
    length_scale : float or "median", optional
    """

    @staticmethod
    def profile(q: Any, parameters: tuple[float, ...]) -> Profile:
        return 1 + q, 1 + 0 * q, 0 * q

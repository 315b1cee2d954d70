"""Kernels for the Stein discrepancy. A kernel is a profile φ(r²) and its two derivatives."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from pymc_ksd.errors import KSDError

__all__ = ["IMQ", "Gaussian", "Kernel"]


@dataclass(frozen=True)
class Kernel(ABC):
    """A radial kernel, k(x, y) = φ(|x − y|² / ℓ²).

    Parameters
    ----------
    length_scale : float, optional
        ℓ. The default is √(2d) for d elements, the typical distance between two preconditioned
        draws.
    """

    length_scale: float | None = None

    def __post_init__(self) -> None:
        if self.length_scale is not None and not 0 < self.length_scale < math.inf:
            raise KSDError(
                f"length_scale is {self.length_scale}. Give a positive, finite number, "
                "or None for the default."
            )

    def squared_length(self, n_elements: int) -> float:
        """Return ℓ² for draws with this many elements."""
        return 2.0 * n_elements if self.length_scale is None else float(self.length_scale) ** 2

    @property
    def parameters(self) -> tuple[float, ...]:
        """The second argument of `profile`."""
        return ()

    @staticmethod
    @abstractmethod
    def profile(q: float, parameters: tuple[float, ...]) -> tuple[float, float, float]:
        """Return φ(q), φ′(q) and φ″(q). Numba compiles this into the pass over pairs."""


@dataclass(frozen=True)
class IMQ(Kernel):
    """The inverse multiquadric kernel, (1 + r²/ℓ²)^β, and the default.

    Parameters
    ----------
    length_scale : float, optional
        ℓ. The default is √(2d) for d elements.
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
        """β."""
        return (float(self.beta),)

    @staticmethod
    def profile(q: float, parameters: tuple[float, ...]) -> tuple[float, float, float]:
        """Return (1 + q)^β and its two derivatives."""
        (beta,) = parameters
        inverse = 1 / (1 + q)
        value = inverse**-beta
        slope = beta * value * inverse
        return value, slope, (beta - 1) * slope * inverse


@dataclass(frozen=True)
class Gaussian(Kernel):
    """The Gaussian kernel, exp(−r²/2ℓ²).

    With three or more elements it can miss draws that escape to the tails.

    Parameters
    ----------
    length_scale : float, optional
        ℓ. The default is √(2d) for d elements.
    """

    @staticmethod
    def profile(q: float, parameters: tuple[float, ...]) -> tuple[float, float, float]:
        """Return exp(−q/2) and its two derivatives."""
        value = math.exp(-q / 2)
        return value, -value / 2, value / 4

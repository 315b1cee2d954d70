"""The witness of the KSD, and its split over the kernel's eigenfunctions.

These are Theorems 3.8 and 3.7 of Liu, Lee and Jordan (2016).
"""

import math

import numpy as np
import scipy.linalg
from scipy import special

from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.rows import gathered
from pymc_ksd._runtime.threads import on_threads, runs
from pymc_ksd._stein.formula import argument, precision_of, row_dots
from pymc_ksd._stein.pairs import MOST_WORK
from pymc_ksd._stein.space import Space
from pymc_ksd._types import Array
from pymc_ksd.kernels import Basic, Radial

KINDS = ("location", "scale", "skew", "tails", "finer")
N_NODES = 1500  # they resolve 500 eigenfunctions, in a fifth of a second
SIDE = 512  # a quarter of its square fits in a cache


def witness_at(space: Space, points: Array) -> Array:
    """Evaluate the witness at rows in the draws' own units, and in those units."""
    if space.covariance is None:
        return _witness(space, points)
    whitened = space.covariance.whiten_draws(points - space.centre)
    return space.covariance.colour(_witness(space, whitened))


@one_blas_thread()
def split_by_eigenfunction(space: Space) -> tuple[Array, Array, Array]:
    """Return eigenvalues, contributions and kinds. Eigenfunctions come from Gaussian nodes."""
    x, n_elements = gathered(space.draws), space.draws.shape[1]
    strata = special.ndtri((np.arange(N_NODES // 2) + 0.5) / (N_NODES // 2))
    half = np.random.default_rng(0).permuted(np.outer(strata, np.ones(n_elements)), axis=0)
    spread = 1 if space.covariance else np.sqrt(x.var(axis=0).mean())
    nodes = x.mean(axis=0) + np.vstack([half, -half]) * spread
    counts = [math.comb(n_elements + degree, degree) for degree in range(len(KINDS) - 1)]
    count = min(counts[-1], N_NODES // 3)
    gram = sum(weight * _profile(basic, nodes, nodes)[0] for weight, basic in space.kernel.terms)
    eigenvalues, vectors = scipy.linalg.eigh(gram, subset_by_index=(N_NODES - count, N_NODES - 1))
    kept = np.flatnonzero(eigenvalues > 1e-10 * eigenvalues[-1])[::-1]
    orthonormal = vectors[:, kept] / np.sqrt(eigenvalues[kept])

    contributions = ((orthonormal.T @ _witness(space, nodes)) ** 2).sum(axis=1)
    rest = max(space.v_statistic() - contributions.sum(), 0.0)
    return (
        np.append(eigenvalues[kept] / N_NODES, np.nan),
        np.append(contributions, rest),
        np.array(KINDS)[[*np.searchsorted(counts, np.arange(len(kept)), side="right"), -1]],
    )


def _witness(space: Space, y: Array) -> Array:
    x, s = gathered(space.draws), gathered(space.scores)

    def at(run: slice) -> Array:
        total = np.zeros(y[run].shape)
        for rows in runs(len(x), SIDE):
            for weight, basic in space.kernel.terms:
                w = weight * space.weights[rows]
                value, slope = _profile(basic, y[run], x[rows])
                total += (value * w) @ s[rows]
                # ∇ₓk is 2φ′(x − y)/ℓ² for a radial kernel, and φ′y/ℓ² for the others.
                pull = (slope @ w)[:, None] * y[run]
                if isinstance(basic, Radial):
                    pull = 2 * ((slope * w) @ x[rows] - pull)
                total += precision_of(basic) * pull
        return total

    rows_at_once = int(np.clip(MOST_WORK / x.size, 1, SIDE // 4))
    with on_threads(at) as spread:
        return np.vstack([y[:0], *spread(runs(len(y), rows_at_once))])


def _profile(kernel: Basic, y: Array, x: Array) -> tuple[Array, Array]:
    """Return φ and φ′ for each pair of a y and an x."""
    radial = isinstance(kernel, Radial)
    u, v = (y - y[0], x - y[0]) if radial else (y, x)
    q = argument(radial, row_dots(u, u)[:, None], row_dots(v, v), u @ v.T)
    q *= precision_of(kernel)
    value, slope, _ = kernel.profile(q, kernel.parameters)
    return value, np.broadcast_to(slope, q.shape)

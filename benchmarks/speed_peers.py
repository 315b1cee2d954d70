"""The peers, each called with the kernel (1 + r²/2d)^−½ and the settings worth trying."""

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)

import coreax.solvers  # noqa: E402
import coreax.weights  # noqa: E402
from goodpoints.jax import mmd, st  # noqa: E402
from goodpoints.jax.kernel import precond_stein, scalar  # noqa: E402
from stein_thinning import kernel as thinning_kernel  # noqa: E402
from stein_thinning import stein  # noqa: E402
from stein_thinning.thinning import thin  # noqa: E402


def _goodpoints(x, s):
    kernel = precond_stein.PrecondSteinKernel(scalar.imq, np.eye(x.shape[1]), 2.0 * x.shape[1])
    return kernel, kernel.prepare_input(x, s)


def _coreax(x):
    base = coreax.kernels.RationalQuadraticKernel((2.0 * x.shape[1]) ** 0.5, 1.0, 0.5)
    return coreax.kernels.SteinKernel(base, lambda point: -point)


def dense(x, s):
    precision, own = 1 / (2 * x.shape[1]), (x * s).sum(axis=1)
    norms, cross = (x * x).sum(axis=1), x @ s.T
    q = (norms + norms[:, None] - 2 * x @ x.T) * precision
    drift, inverse = own + own[:, None] - cross - cross.T + x.shape[1], 1 / (1 + q)
    return (np.sqrt(inverse) * (s @ s.T + precision * inverse * (drift - 3 * q * inverse))).mean()


def values(x, s):
    kernel, points = _goodpoints(x, s)
    mean = jax.jit(_coreax(x).compute_mean, static_argnames="block_size")
    data, precision = coreax.Data(x), np.eye(x.shape[1]) / (2 * x.shape[1])

    def integrand(i, j):
        return thinning_kernel.vfk0_imq(
            *map(np.atleast_2d, (x[i], x[j], s[i], s[j])), precision
        ).squeeze()

    def cumulative():
        return (
            stein.ksd(
                lambda i, j: np.atleast_1d(integrand(i, j)) if i else integrand(i, j), len(x)
            )[-1]
            ** 2
        )

    return {
        "goodpoints": [
            lambda b=b: float(mmd.compute_mmd(kernel, points, batch_size=b)) for b in (8, 32, 128)
        ],
        "coreax": [lambda b=b: float(mean(data, data, block_size=b)) for b in (100, 250)],
        "stein-thinning": [cumulative],
        "dense NumPy": [lambda: dense(x, s)],
    }


def thinning(x, s, count):
    kernel, points = _goodpoints(x, s)
    solver = coreax.solvers.SteinThinning(count, _coreax(x), unique=False, regularise=False)
    reduce = jax.jit(lambda data: solver.reduce(data)[0].unweighted_indices)
    return {
        "goodpoints": lambda: np.asarray(st.stein_thin(kernel, points, count)[1]),
        "coreax": lambda: np.asarray(reduce(coreax.Data(x))),
        "stein-thinning": lambda: thin(x, s, count, False, str(2.0 * x.shape[1])),
    }


def weights(x, s):
    from goodpoints.jax.reopt import reopt_simplex

    kernel, points = _goodpoints(x, s)
    solve = jax.jit(lambda x: coreax.weights.solve_qp(_coreax(x).compute(x, x), np.zeros(len(x))))
    return {
        "goodpoints": lambda: reopt_simplex(kernel, points),
        "coreax": lambda: np.asarray(solve(x)),
    }

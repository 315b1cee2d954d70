"""The slow, obvious Stein kernel, by automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def imq(length, beta=-0.5):
    return lambda x, y: (1 + jnp.sum((x - y) ** 2) / length**2) ** beta


def gaussian(length):
    return lambda x, y: jnp.exp(-jnp.sum((x - y) ** 2) / (2 * length**2))


def stein_matrix(k, draws, scores):
    """Theorem 3.6 of Liu, Lee and Jordan (2016), for every pair."""

    def u(x, sx, y, sy):
        mixed = jax.jacfwd(jax.grad(k, 0), 1)(x, y)
        return (
            k(x, y) * sx @ sy
            + sx @ jax.grad(k, 1)(x, y)
            + sy @ jax.grad(k, 0)(x, y)
            + mixed.trace()
        )

    pairs = jax.vmap(jax.vmap(u, (None, None, 0, 0)), (0, 0, None, None))
    return np.asarray(pairs(draws, scores, draws, scores))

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


def imq_matrix(length, draws, scores):
    """The same for β = −½ in closed form (Gorham and Mackey 2017), which needs no Hessians."""

    def row(x, s):
        gap = (x - draws) / length**2
        base = 1 + length**2 * (gap**2).sum(axis=1)
        drift = ((s - scores) * gap).sum(axis=1) + len(x) / length**2
        return scores @ s * base**-0.5 + drift * base**-1.5 - 3 * (gap**2).sum(axis=1) * base**-2.5

    return np.array(list(map(row, draws, scores, strict=True)))


def matern(length, nu):
    """The closed forms, with Taylor series where two points meet and √ has no derivative."""
    polynomial = {1.5: [1, 1], 2.5: [1 / 3, 1, 1], 3.5: [1 / 15, 2 / 5, 1, 1]}[nu]

    def k(x, y):
        squared = 2 * nu * jnp.sum((x - y) ** 2) / length**2
        a = jnp.sqrt(jnp.where(squared > 0, squared, 1))
        apart = jnp.polyval(jnp.array(polynomial), a) * jnp.exp(-a)
        return jnp.where(squared > 0, apart, 1 - squared / (4 * (nu - 1)))

    return k


def polynomial(length, degree):
    return lambda x, y: (1 + x @ y / length**2) ** degree


def svgd_direction(k, draws, scores, points):
    """Equation 8 of Liu and Wang (2016)."""

    def term(x, s, y):
        return k(x, y) * s + jax.grad(k, 0)(x, y)

    return np.asarray(
        jax.vmap(jax.vmap(term, (0, 0, None)), (None, None, 0))(draws, scores, points)
    ).mean(1)

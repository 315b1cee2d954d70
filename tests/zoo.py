"""Models that must work, by scores or by moves alone, and models that must be refused.

Each function fills the active model. It returns nothing if the prior is the posterior, and
otherwise exact draws.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from helpers import PYMC_5
from pymc.distributions import transforms
from pytensor.graph import Apply, Op
from scipy import special, stats

SHAPE = (2, 500)
SUPPORTED, ROUGH, REFUSED = {}, {}, {}
DATA = np.random.default_rng(5).normal(1, 2, 40)


def supported(function):
    SUPPORTED[function.__name__] = function
    return function


def refused(pattern, among=REFUSED):
    def register(function):
        among[function.__name__] = function, pattern
        return function

    return register


def rough(pattern):
    """Scores cannot test it, for this reason."""
    return refused(pattern, ROUGH)


def by_rejection(rng, propose, log_likelihood):
    """Return exact draws, from those that `propose(n)` takes from the prior."""
    draws = propose(200_000)
    heights = log_likelihood(**draws)
    kept = np.flatnonzero(heights.max() - heights < rng.exponential(size=len(heights)))
    return {name: values[kept[: np.prod(SHAPE)].reshape(SHAPE)] for name, values in draws.items()}


def single(name, distribution, *args, **kwargs):
    def build(rng):
        distribution("x", *args, **kwargs)

    SUPPORTED[name] = build


single("normal", pm.Normal, [0, 1e4], [1e-3, 1e3])
single("half_normal", pm.HalfNormal, 2, shape=2)
single("gamma", pm.Gamma, 0.3, 2)
single("inverse_gamma", pm.InverseGamma, 2, 3)
single("beta", pm.Beta, 0.5, 2)
single("uniform", pm.Uniform, -1, 3, shape=2)
single("triangular", pm.Triangular, lower=0, c=0.3, upper=1)
single("pareto", pm.Pareto, 3, 2)
single("student", pm.StudentT, 3, shape=2)
single("laplace", pm.Laplace, 0, 1, shape=3)
single("asymmetric_laplace", pm.AsymmetricLaplace, kappa=2, mu=0, b=1)
single("cauchy", pm.Cauchy, 0, 1, shape=2)
single("half_cauchy", pm.HalfCauchy, 5)
single("skew_normal", pm.SkewNormal, alpha=4)
single("upper_bound", pm.TruncatedNormal, 0, 1, upper=0.5)
single("mixed_bounds", pm.TruncatedNormal, 0, 1, lower=[-np.inf, 0, -1], upper=[1, np.inf, 1])
single("mv_normal", pm.MvNormal, [0, 1], [[1, 0.99], [0.99, 1]])
single("dirichlet", pm.Dirichlet, [1.0, 2, 0.5, 4])
single("dirichlet_rows", pm.Dirichlet, np.arange(1.0, 7).reshape(2, 3))
single("zero_sum", pm.ZeroSumNormal, shape=4)
single("zero_sum_two_axes", pm.ZeroSumNormal, shape=(3, 4), n_zerosum_axes=2)
single("normal_mixture", pm.NormalMixture, [0.3, 0.7], [-2, 1], 1)
single("von_mises", pm.VonMises, [0.5, 3.1, 0], [2, 8, 0.01])
single("log_exp_m1", pm.Exponential, 1, default_transform=transforms.log_exp_m1)
single("transform_off", pm.HalfNormal, 1, default_transform=None)
single("interval_off", pm.Uniform, 0, 2, default_transform=None)


@supported
def dependent_bounds(rng):
    low = pm.Normal("low")
    width = pm.Gamma("width", 3, 1)
    pm.Uniform("x", low, low + width, shape=2)


@supported
def truncated(rng):
    pm.Truncated("x", pm.Logistic.dist(), lower=pm.Uniform("low", -1, 0), upper=2)


@supported
def hierarchy(rng):
    pm.Normal("x", pm.Normal("mu"), pm.LogNormal("tau", 0, 0.7), shape=5)


@supported
def ordered(rng):
    pm.Normal("x", shape=3, transform=transforms.ordered, initval=[-1, 0, 1])
    return {"x": np.sort(rng.normal(size=(*SHAPE, 3)))}


@supported
def descending(rng):
    pm.Normal("x", shape=3, transform=transforms.Ordered(ascending=False), initval=[1, 0, -1])
    return {"x": -np.sort(rng.normal(size=(*SHAPE, 3)))}


@supported
def ordered_and_positive(rng):
    pm.Exponential("x", 1, shape=3, transform=transforms.ordered, initval=[1, 2, 3])
    return {"x": np.sort(rng.exponential(size=(*SHAPE, 3)))}


@supported
def ordered_in_place_of_default(rng):
    pm.Uniform("x", 0, 1, shape=3, default_transform=transforms.ordered, initval=[0.1, 0.2, 0.3])
    return {"x": np.sort(rng.uniform(size=(*SHAPE, 3)))}


@(rough("zero as x varies") if PYMC_5 else supported)
def lkj_corr(rng):
    pm.LKJCorr("x", n=3, eta=1)


@(refused("x has a fixed sum or is symmetric") if PYMC_5 else supported)
def wishart(rng):
    pm.Wishart("x", nu=5, V=np.eye(2) + 0.5)
    return {"x": stats.wishart(5, np.eye(2) + 0.5).rvs(SHAPE, random_state=rng)}


@supported
def lkj_cholesky_cov(rng):
    pm.LKJCholeskyCov("x", n=3, eta=2, sd_dist=pm.Gamma.dist(4, 2, shape=3))


@supported
def autoregression(rng):
    rho = pm.Uniform("rho", -0.8, 0.8, shape=1)
    pm.AR("x", rho, init_dist=pm.Normal.dist(shape=1), shape=6)


@supported
def random_walk(rng):
    pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), steps=20)


@supported
def scan(rng):
    decay = pm.Beta("decay", 3, 3)
    path, _ = pytensor.scan(
        lambda level, rate: level * rate, outputs_info=pt.ones(()), non_sequences=decay, n_steps=4
    )
    pm.Normal("x", path, 0.5)


@supported
def latent_gp(rng):
    length = pm.Gamma("length", 8, 4)
    pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, length)).prior("f", X=np.arange(6.0)[:, None])


@supported
def marginal_gp(rng):
    cov = pm.HalfNormal("size", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 8, 4))
    x = np.linspace(0, 8, 8)
    y = np.sin(x) + DATA[:8] / 8
    pm.gp.Marginal(cov_func=cov).marginal_likelihood(
        "y", x[:, None], y, pm.LogNormal("noise", -1, 0.5)
    )

    def propose(n):
        size, length = np.abs(rng.normal(0, 2, n)), rng.gamma(8, 1 / 4, n)
        return {"size": size, "length": length, "noise": rng.lognormal(-1, 0.5, n)}

    def log_likelihood(**draws):
        size, length, noise = (values[:, None, None] for values in draws.values())
        near = np.exp(-(((x - x[:, None]) / length) ** 2) / 2)
        covariance = size**2 * near + (noise**2 + 1e-6) * np.eye(len(x))  # with PyMC's jitter
        return -(np.linalg.solve(covariance, y) @ y + np.linalg.slogdet(covariance)[1]) / 2

    return by_rejection(rng, propose, log_likelihood)


@supported
def hsgp(rng):
    gp = pm.gp.HSGP(m=[6], c=1.5, cov_func=pm.gp.cov.Matern52(1, pm.Gamma("length", 8, 4)))
    pm.Normal("y", gp.prior("f", X=np.arange(10.0)[:, None]), 2, observed=DATA[:10])
    # The sines and Matérn spectrum of Riutort-Mayol and others (2023), on a box of half-width 6.75.
    pitch = np.arange(1, 7) * np.pi / 13.5
    sines = np.sin(np.outer(pitch, np.arange(10) + 2.25)) / 6.75**0.5

    def propose(n):
        return {"length": rng.gamma(8, 1 / 4, n), "f_hsgp_coeffs": rng.normal(size=(n, 6))}

    def log_likelihood(length, f_hsgp_coeffs):
        rate = 5**0.5 / length[:, None]
        f = f_hsgp_coeffs * np.sqrt(16 / 3 * rate**5 / (rate**2 + pitch**2) ** 3) @ sines
        return -((DATA[:10] - f) ** 2).sum(axis=1) / 8

    return by_rejection(rng, propose, log_likelihood)


@supported
def observed_mixture(rng):
    means = pm.Normal("means", [-1, 3], 0.5)
    pm.NormalMixture("y", pm.Dirichlet("w", [4.0, 4]), means, 1.5, observed=DATA)

    def propose(n):
        return {"means": rng.normal([-1, 3], 0.5, (n, 2)), "w": rng.dirichlet([4, 4], n)}

    def log_likelihood(means, w):
        return sum(np.log((w * np.exp(-((y - means) ** 2) / 4.5)).sum(axis=1)) for y in DATA)

    return by_rejection(rng, propose, log_likelihood)


@supported
def positive_mixture(rng):
    pm.Mixture("x", [0.5, 0.5], [pm.Gamma.dist(2, 1), pm.LogNormal.dist(1, 0.5)])


@supported
def smooth_potential(rng):
    pm.Potential("pull", -((pm.Normal("x") - 2) ** 2) / 2)
    return {"x": rng.normal(1, 0.5**0.5, SHAPE)}


@supported
def continuous_switch(rng):
    x = pm.Flat("x")
    pm.Potential("halves", pt.switch(x > 0, -(x**2) / 8, -(x**2) / 2))
    size = np.abs(rng.normal(size=SHAPE))
    return {"x": np.where(rng.uniform(size=SHAPE) < 2 / 3, 2 * size, -size)}


@supported
def distant_wall(rng):
    pm.Potential("wall", pt.switch(pm.Normal("x") > -12, 0, -np.inf))


@supported
def custom_logp(rng):
    pm.CustomDist("x", logp=lambda value: -pt.exp(-value) - value)
    return {"x": rng.gumbel(size=SHAPE)}


@supported
def custom_dist(rng):
    pm.CustomDist("x", 1.0, dist=lambda mu, size: pt.sinh(pm.Normal.dist(mu, size=size)))


@supported
def imputed(rng):
    pm.Normal("y", pm.Normal("mu"), 1, observed=np.array([2, np.nan, np.nan]))
    mu = rng.normal(1, 0.5**0.5, SHAPE)
    return {"mu": mu, "y_unobserved": rng.normal(mu[..., None], size=(*SHAPE, 2))}


@supported
def observed_censored(rng):
    latent = pm.Normal.dist(pm.Normal("mu"), pm.HalfNormal("sigma", 2))
    pm.Censored("y", latent, lower=0, upper=None, observed=DATA.clip(0))

    def propose(n):
        return {"mu": rng.normal(size=n), "sigma": np.abs(rng.normal(0, 2, n))}

    def log_likelihood(mu, sigma):
        seen = stats.norm.logpdf(DATA[DATA > 0, None], mu, sigma).sum(axis=0)
        return seen + (DATA <= 0).sum() * special.log_ndtr(-mu / sigma)

    return by_rejection(rng, propose, log_likelihood)


@supported
def ordered_logistic(rng):
    cuts = pm.Normal("cuts", [-1, 1], 2, transform=transforms.ordered)
    pm.OrderedLogistic("y", 0, cuts, observed=np.digitize(DATA, [0, 2]), compute_p=False)

    def log_likelihood(cuts):
        shares = np.diff(special.expit(cuts), prepend=0, append=1).clip(1e-300)
        return np.log(shares) @ np.bincount(np.digitize(DATA, [0, 2]))

    return by_rejection(rng, lambda n: {"cuts": rng.normal([-1, 1], 2, (n, 2))}, log_likelihood)


@supported
def nested_names(rng):
    with pm.Model("inner"):
        scale = pm.LogNormal("scale", 0, 0.3)
    pm.Normal("x", 0, scale)


@supported
def named_dims(rng):
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"row": ["a", "b"], "column": ["u", "v", "w"]})
    scale = pmd.LogNormal("scale", 0, 0.3, dims="row")
    pmd.Normal("x", 0, scale, dims=("column", "row"))
    pmd.ZeroSumNormal("effect", core_dims="column", dims=("column", "row"))
    pmd.Dirichlet("share", pmd.as_xtensor([1.0, 2, 3], dims=["column"]), core_dims="column")


@supported
def minibatch(rng):
    x, y = pm.Minibatch(np.arange(40) / 20, DATA, batch_size=5)
    pm.Normal("y", pm.Normal("slope") * x, 2, observed=y, total_size=40)
    precision = 1 + ((np.arange(40) / 20) ** 2).sum() / 4
    return {"slope": rng.normal(np.arange(40) / 20 @ DATA / 4 / precision, precision**-0.5, SHAPE)}


@supported
def discrete_parent(rng):
    pm.Normal("x", 3 * pm.Bernoulli("on", 0.4), 1 + pm.Poisson("count", 1, shape=2))


@rough(r"jumps as x varies \(in the term for step\)")
def step_potential(rng):
    pm.Potential("step", pt.switch(pm.Normal("x") > 0.5, 0.7, 0))
    pm.Normal("other", shape=3)
    draws = by_rejection(rng, lambda n: {"x": rng.normal(size=n)}, lambda x: 0.7 * (x > 0.5))
    return draws | {"other": rng.normal(size=(*SHAPE, 3))}


@rough(r"zero as a, b varies \(in the term for order\)")
def wall_potential(rng):
    pm.Potential("order", pt.switch(pm.Normal("a") < pm.Normal("b"), 0, -np.inf))
    a, b = np.sort(rng.normal(size=(2, *SHAPE)), axis=0)
    return {"a": a, "b": b}


@rough("zero as x varies")
def wall_in_one_tail(rng):
    pm.Potential("wall", pt.switch(pm.Normal("x") > -1.5, 0, -np.inf))
    pm.Normal("other", shape=100)
    x = stats.truncnorm(-1.5, np.inf).rvs(SHAPE, random_state=rng)
    return {"x": x, "other": rng.normal(size=(*SHAPE, 100))}


@rough(r"zero as theta varies \(in the term for y\)")
def observed_uniform(rng):
    pm.Uniform("y", 0, pm.Pareto("theta", 2, 1), observed=[1.0, 3.0])
    return {"theta": 3 * (1 + rng.pareto(4, SHAPE))}


@refused("x has a point mass")
def latent_censored(rng):
    pm.Censored("x", pm.Normal.dist(), lower=-0.5, upper=None)


@rough("jumps as change varies")
def continuous_switchpoint(rng):
    mean = pt.switch(np.arange(40) < pm.Uniform("change", 0, 40), pm.Normal("before"), 2)
    pm.Normal("y", mean, 2, observed=DATA)

    def log_likelihood(change, before):
        means = np.where(np.arange(40) < change[:, None], before[:, None], 2)
        return -((DATA - means) ** 2).sum(axis=1) / 8

    def propose(n):
        return {"change": rng.uniform(0, 40, n), "before": rng.normal(size=n)}

    return by_rejection(rng, propose, log_likelihood)


@rough("zero as x varies")
def custom_without_transform(rng):
    pm.CustomDist("x", logp=lambda value: pt.switch(value > 0, -value, -np.inf))
    return {"x": rng.exponential(size=SHAPE)}


class Square(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] ** 2)


class HalfGradient(Square):
    def grad(self, inputs, output_gradients):
        return [inputs[0] * output_gradients[0]]


@rough("log density of black_box has no gradient")
def op_without_gradient(rng):
    pm.Potential("black_box", -Square()(pm.Normal("x")))
    return {"x": rng.normal(0, 3**-0.5, SHAPE)}


@refused("gradient for x disagrees")
def wrong_gradient(rng):
    pm.Normal("other")
    pm.Potential("pull", -HalfGradient()(pm.Normal("x")))


@refused("log density of y is itself random")
def simulator(rng):
    pm.Simulator("y", lambda rng, mu, size: rng.normal(mu, 1, size), pm.Normal("mu"), observed=DATA)

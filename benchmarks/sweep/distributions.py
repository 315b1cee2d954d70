"""Every distribution in pymc, pymc.dims and pymc-extras, with batch and core dims in each order."""

import functools
import inspect

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pymc_extras.distributions as extras
from scipy import stats

from benchmarks.sweep.judge import judge, prior_draws

COV, SHARES = np.eye(3) + 0.5, np.array([0.2, 0.3, 0.5])
RING = np.ones((3, 3), dtype=int) - np.eye(3, dtype=int)
# The packages' own draws of these do not follow their log densities, as the sweep found.
MISDRAWN = {
    "CAR": stats.multivariate_normal(cov=np.linalg.inv(2 * np.eye(3) - RING / 2)),
    "BetaNegativeBinomial": stats.betanbinom(4, 3, 2),
}
ABSTRACT = {"Continuous", "Discrete", "Distribution", "DensityDist", "Lognormal", "Simulator"}
# A parameter that must be given takes its value by its name, unless SPECIAL says otherwise.
BY_NAME = {
    **dict(alpha=3.0, beta=2.0, a=2.0, b=3.0, nu=5.0, mu=1.5, m=2.0, s=1.0, kappa=2.0, c=1),
    **dict(n=9, N=20, k=8, K=2, p=0.4, q=0.7, psi=0.6, lam=0.3, r=4.0, mu1=3.0, mu2=2.0),
    **dict(lower=-1, upper=3, eta=2.0, cutpoints=np.array([1.0, 2.5])),
}
OPTIONAL = {
    "AsymmetricLaplace": "kappa mu b",
    **dict.fromkeys(["Beta", "Gamma", "InverseGamma"], "alpha beta"),
    **dict.fromkeys(["Bernoulli", "Binomial"], "p"),
    "NegativeBinomial": "mu alpha",
    "Wald": "mu lam",
    "Rice": "nu",
    "VonMises": "mu kappa",
    "Exponential": "lam",
    "TruncatedNormal": "mu lower upper",
}


def special():
    """Arguments hold random variables, so each case needs its own."""
    normal, origin = pm.Normal.dist, pm.MvNormal.dist(np.zeros(3), COV)
    return {
        "Rice": dict(nu=2.0, sigma=1.0),
        "Categorical": dict(p=SHARES),
        "Censored": dict(dist=normal(), lower=-1, upper=None),
        "Truncated": dict(dist=pm.Laplace.dist(0, 1), lower=-1, upper=2),
        "Interpolated": dict(x_points=np.arange(4.0), pdf_points=np.array([1.0, 3, 2, 1])),
        "CustomDist": dict(dist=lambda size: pm.math.exp(normal(size=size))),
        "Mixture": dict(w=[0.4, 0.6], comp_dists=[normal(), pm.Laplace.dist(1, 1)]),
        "NormalMixture": dict(w=[0.4, 0.6], mu=[0, 1.5], sigma=1),
        "CAR": dict(mu=np.zeros(3), W=RING, alpha=0.5, tau=1),
        "ICAR": dict(W=RING),
        "Dirichlet": dict(a=10 * SHARES),
        "DirichletMultinomial": dict(n=9, a=10 * SHARES),
        "Multinomial": dict(n=9, p=SHARES),
        "OrderedMultinomial": dict(n=9, eta=2.0, cutpoints=BY_NAME["cutpoints"]),
        "KroneckerNormal": dict(mu=np.zeros(4), covs=[COV[1:, 1:]] * 2),
        "LKJCholeskyCov": dict(n=3, eta=2, sd_dist=pm.Gamma.dist(4, 2)),
        "LKJCorr": dict(n=3, eta=2),
        "MatrixNormal": dict(mu=np.zeros((2, 3)), rowcov=COV[1:, 1:], colcov=COV),
        "MvNormal": dict(mu=np.zeros(3), cov=COV),
        "MvStudentT": dict(nu=5, mu=np.zeros(3), scale=COV),
        "Wishart": dict(nu=6, V=COV),
        "ZeroSumNormal": dict(shape=3),
        "AR": dict(rho=[0.5], init_dist=normal(), steps=2),
        "GARCH11": dict(omega=1.0, alpha_1=0.2, beta_1=0.3, initial_vol=1.0, steps=2),
        "EulerMaruyama": dict(
            dt=0.5, sde_fn=lambda x, a: (-a * x, 1.0), sde_pars=(0.5,), init_dist=normal(), steps=2
        ),
        "GaussianRandomWalk": dict(init_dist=normal(), steps=2),
        "MvGaussianRandomWalk": dict(mu=np.zeros(3), cov=COV, init_dist=origin, steps=1),
        "MvStudentTRandomWalk": dict(nu=5, mu=np.zeros(3), scale=COV, init_dist=origin, steps=1),
        "RandomWalk": dict(init_dist=normal(), innovation_dist=pm.Logistic.dist(), steps=2),
        "GenExtreme": dict(xi=0.2),
        "DiscreteMarkovChain": dict(
            P=np.array([[0.7, 0.3], [0.4, 0.6]]), init_dist=pm.Bernoulli.dist(0.5), steps=2
        ),
    }


def special_with_dims():
    def over(values, *dims):
        return pmd.as_xtensor(values, dims=dims)

    two = dict(core_dims=("core", "twin"))
    return {
        "Triangular": dict(lower=0, c=1, upper=3),
        "Censored": dict(dist=pmd.Normal.dist(), lower=-1, upper=None),
        "CustomDist": dict(logp=lambda value: -(value**2) / 2),
        "Categorical": dict(p=over([SHARES, SHARES[::-1]], "batch", "core").T, core_dims="core"),
        "Dirichlet": dict(a=over(10 * SHARES, "core"), core_dims="core"),
        "Multinomial": dict(n=9, p=over(SHARES, "core"), core_dims="core"),
        "MvNormal": dict(mu=over(SHARES, "core"), cov=over(COV, "core", "twin"), **two),
        "LKJCorr": dict(eta=2, **two),
        "ZeroSumNormal": dict(core_dims="core"),
    }


def installed(module):
    return {
        name: kind
        for name, kind in vars(module).items()
        if inspect.isclass(kind) and hasattr(kind, "dist") and name not in ABSTRACT
        if "DimDistribution" not in name and not name.startswith("Regular")
    }


def arguments(name, kind):
    parameters = inspect.signature(kind.dist).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.name in BY_NAME]
    family = name.removeprefix("Hurdle").removeprefix("ZeroInflated")
    return {each: BY_NAME[each] for each in needed + OPTIONAL.get(family, "").split()}


def plain(name, kind, batch):
    given = special().get(name) or arguments(name, kind)
    if batch:
        with pm.Model(model=None) as trial:
            kind("x", **given)
        given = (special().get(name) or given) | {"shape": (2, *trial.eval_rv_shapes()["x"])}
    kind("x", **given)


def with_dims(name, kind, order, **changes):
    pm.modelcontext(None).add_coords({"batch": range(2), "core": range(3), "twin": range(3)})
    given = special_with_dims().get(name) or arguments(name, kind)
    core = {"Categorical": (), "LKJCorr": ("core", "twin")}.get(name, ("core",))
    kind("x", **given, **changes, dims=("batch", *core)[::order])


def by_scipy(law, rv, count):
    shape = rv.shape.eval(mode="FAST_COMPILE")[: rv.ndim - rv.owner.op.ndim_supp]
    return law.rvs((count, *shape), random_state=1)


def case(build, name, *args, **kwargs):
    exact = functools.partial(by_scipy, MISDRAWN[name]) if name in MISDRAWN else prior_draws
    return functools.partial(judge, functools.partial(build, name, *args, **kwargs), exact)


CASES = {
    f"{name}{', batched' * batch}": case(plain, name, kind, batch)
    for name, kind in (installed(pm.distributions) | installed(extras)).items()
    for batch in (False, True)
    # A scalar's batch is its only dim, so one case serves.
    if batch or name in special()
}
CASES |= {
    f"dims.{name}, batch {place}": case(with_dims, name, kind, order)
    for name, kind in installed(pmd).items()
    for place, order in (("first", 1), ("last", -1))
    if order < 0 or name in special_with_dims()
}
CASES |= {
    f"dims.{name}, no transform": case(with_dims, name, kind, 1, default_transform=None)
    for name, kind in installed(pmd).items()
    if name in ("HalfNormal", "Beta", "Uniform", "Dirichlet", "ZeroSumNormal", "VonMises")
}

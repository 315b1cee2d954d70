"""Fits that go wrong. Each function fills the active model.

`mended` holds the variables of a cause whose remedy the model can take, and is otherwise empty.
"""

import numpy as np
import pymc as pm
from scipy import special

from benchmarks.study.models import data, volatility

TUNED_ON, SET_ASIDE = {}, {}


def trouble(among, remedies=(), name=None, **fitting):
    """`fitting` holds a `method`, and arguments for it."""

    def register(function):
        among[name or function.__name__] = function, remedies, fitting
        return function

    return register


def effects(name, mean, scale, size, centred):
    if centred:
        return pm.Normal(name, mean, scale, shape=size)
    return mean + scale * pm.Normal(name, shape=size)


def regression(columns, y, sd=100):
    mean = np.column_stack(columns) @ pm.Normal("beta", 0, sd, shape=len(columns))
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2 * y.std()), observed=y)


@trouble(TUNED_ON, name="schools by Laplace", method="laplace")
@trouble(TUNED_ON, name="schools by ADVI", method="advi")
@trouble(TUNED_ON, ["non_centre"], "schools by PyMC's NUTS", nuts_sampler="pymc")
@trouble(TUNED_ON, ["non_centre"])
def schools(rng, mended):
    d, mu, tau = data("eight_schools"), pm.Normal("mu", 0, 5), pm.LogNormal("tau", 1, 1.2)
    pm.Normal("y", effects("theta", mu, tau, 8, not mended), d["sigma"], observed=d["y"])


@trouble(TUNED_ON, ["non_centre"])
def neal(rng, mended):
    effects("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), 9, not mended)


@trouble(TUNED_ON, ["non_centre"])
def radon_slopes(rng, mended):
    d, mu = data("radon_mn"), pm.Normal("mu", 0, 5, shape=2)
    root, _, _ = pm.LKJCholeskyCov("tau", n=2, eta=2, sd_dist=pm.Exponential.dist(0.5, shape=2))
    if mended:
        theta = mu + pm.Normal("theta", shape=(85, 2)) @ root.T
    else:
        theta = pm.MvNormal("theta", mu, chol=root, shape=(85, 2))
    own = theta[d["county_idx"] - 1]
    mean = own[:, 0] + own[:, 1] * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=d["log_radon"])


@trouble(TUNED_ON, ["non_centre"])
def two_hierarchies(rng, mended):
    weak = effects("weak", 0, pm.HalfNormal("weak_sd"), 10, "weak" not in mended)
    strong = effects("strong", 0, pm.HalfNormal("strong_sd", 5), 10, "strong" not in mended)
    pm.Normal("y", weak, 1, observed=rng.normal(size=10))
    pm.Normal("w", strong, 0.05, observed=rng.normal(0, 3, 10))


@trouble(TUNED_ON, ["centre"])
def precise_groups(rng, mended):
    theta = effects("theta", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 5), 12, mended)
    pm.Normal("y", theta, 0.02, observed=rng.normal(0, 3, 12))


@trouble(TUNED_ON, ["identify"])
def two_intercepts(rng, mended):
    level = pm.Normal("a", 0, 300) + (0 if mended else pm.Normal("b", 0, 300))
    pm.Normal("y", level, pm.HalfNormal("sigma", 30), observed=data("kidiq")["kid_score"])


@trouble(TUNED_ON, ["identify"])
def intercept_and_counties(rng, mended):
    d = data("radon_mn")
    county = (pm.ZeroSumNormal if mended else pm.Normal)("county", sigma=30, shape=85)
    mean = pm.Normal("level", 0, 30) + county[d["county_idx"] - 1]
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=d["log_radon"])


@trouble(TUNED_ON, name="heights by Metropolis", method="metropolis", draws=2000)
@trouble(TUNED_ON)
def heights(rng, mended):
    d = data("earnings")
    regression(
        [np.ones(len(d["male"])), d["height"], d["male"], d["height"] * d["male"]],
        np.log(d["earn"]),
    )


@trouble(TUNED_ON)
def twin_predictors(rng, mended):
    x = rng.normal(size=(300, 1)) + rng.normal(0, 0.01, (300, 6))
    regression(x.T, x.sum(axis=1) + rng.normal(size=300))


@trouble(TUNED_ON, name="kidiq, hardly tuned", tune=3, nuts_sampler="pymc")
@trouble(TUNED_ON, name="kidiq, few draws", draws=25)
@trouble(TUNED_ON, name="kidiq, one seed", method="copies")
@trouble(TUNED_ON, name="kidiq by ADVI", method="advi")
@trouble(TUNED_ON, name="kidiq by brief ADVI", method="advi", n=300)
def kidiq(rng, mended):
    d = data("kidiq")
    regression([np.ones(434), d["mom_iq"] / 15 - 5, d["mom_hs"]], d["kid_score"])


@trouble(
    TUNED_ON,
    ["identify"],
    initvals=[{"means": [-3, 3]}, {"means": [3, -3]}] * 2,
    nuts_sampler="pymc",
)
def switched_labels(rng, mended):
    order = pm.distributions.transforms.ordered if mended else None
    means = pm.Normal("means", 0, 5, shape=2, transform=order, initval=[-1, 1])
    pm.NormalMixture("y", [0.5, 0.5], means, 1, observed=rng.normal(np.repeat([-3, 3], 50)))


@trouble(TUNED_ON, initvals=[{"x": -6}, {"x": 6}] * 2, nuts_sampler="pymc")
def unequal_modes(rng, mended):
    pm.NormalMixture("x", [0.15, 0.85], [-6, 6], 0.7)
    pm.Normal("other", shape=3)


@trouble(TUNED_ON, ["proper_prior"])
def separated(rng, mended):
    x = rng.normal(size=20)
    slope = pm.Normal("slope", 0, 3) if mended else pm.Flat("slope")
    pm.Bernoulli("y", logit_p=pm.Normal("level") + slope * x, observed=x > 0)


trouble(TUNED_ON, name="volatility")(lambda rng, mended: volatility(rng))


@trouble(SET_ASIDE, ["non_centre"])
def alike_hospitals(rng, mended):
    size = rng.integers(10, 60, 25)
    logit = effects("theta", pm.Normal("mu", 0, 2), pm.HalfNormal("tau"), 25, not mended)
    pm.Binomial("y", size, logit_p=logit, observed=rng.binomial(size, 0.2))


@trouble(SET_ASIDE, ["non_centre"])
def by_precision(rng, mended):
    d = data("kidiq")
    sd = pm.Gamma("precision", 0.5, 0.005) ** -0.5
    theta = effects("theta", pm.Normal("mu", 80, 30), sd, 14, not mended)
    pm.Normal("y", theta[np.arange(434) % 14], pm.HalfNormal("sigma", 30), observed=d["kid_score"])


@trouble(SET_ASIDE, ["non_centre"])
def flat_walk(rng, mended):
    step = pm.HalfNormal("step", 0.3)
    if mended:
        path = pm.Normal("start") + (step * pm.Normal("path", shape=39)).cumsum()
    else:
        path = pm.GaussianRandomWalk("path", 0, step, init_dist=pm.Normal.dist(), steps=38)
    pm.Normal("y", path, 1, observed=rng.normal(size=39))


@trouble(SET_ASIDE, ["non_centre"])
def zero_sum_effects(rng, mended):
    tau = pm.HalfNormal("tau")
    theta = (tau if mended else 1) * pm.ZeroSumNormal("theta", 1 if mended else tau, shape=12)
    pm.Normal("y", pm.Normal("mu") + theta, 1, observed=rng.normal(size=12))


@trouble(SET_ASIDE, ["centre"])
def busy_shops(rng, mended):
    log_rate = effects("theta", pm.Normal("mu", 5, 3), pm.HalfNormal("tau", 2), 30, mended)
    pm.Poisson("y", pm.math.exp(log_rate), observed=rng.poisson(np.exp(rng.normal(7, 1, 30))))


@trouble(SET_ASIDE, ["identify"])
def both_dummies(rng, mended):
    d = data("earnings")
    mean = pm.Normal("level", 0, 20) + pm.Normal("male", 0, 20) * d["male"]
    mean += 0 if mended else pm.Normal("female", 0, 20) * (1 - d["male"])
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.log(d["earn"]))


@trouble(SET_ASIDE, name="a parabola by ADVI", method="advi")
@trouble(SET_ASIDE, name="a parabola by PyMC's NUTS", nuts_sampler="pymc")
@trouble(SET_ASIDE)
def parabola(rng, mended):
    d = data("kidiq")
    regression([(d["mom_iq"] / 100) ** power for power in range(3)], d["kid_score"], 1000)


@trouble(SET_ASIDE, name="wells by Pathfinder", method="pathfinder", maxiter=4)
@trouble(SET_ASIDE, name="wells by a short Metropolis run", method="metropolis", draws=300)
@trouble(
    SET_ASIDE,
    name="wells, started far off",
    method="metropolis",
    tune=0,
    draws=3000,
    initvals={"beta": [30.0, -30]},
)
def wells(rng, mended):
    d = data("wells_data")
    beta = pm.Normal("beta", 0, 20, shape=2)
    pm.Bernoulli(
        "y", logit_p=beta[0] + beta[1] * d["dist"][:400] / 100, observed=d["switched"][:400]
    )


@trouble(SET_ASIDE, initvals=[{"a": 3, "b": -3}, {"a": -3, "b": 3}] * 2, nuts_sampler="pymc")
def product(rng, mended):
    a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)
    pm.Normal("y", pm.math.stack([a * b, a + b, a]), [0.3, 0.3, 2.5], observed=[-9, 0, 1.3])


@trouble(SET_ASIDE, ["non_centre"])
def centred_shrinkage(rng, mended):
    x = rng.normal(size=(60, 15))
    beta = effects("beta", 0, pm.HalfNormal("tau", 0.5), 15, not mended)
    pm.Bernoulli("y", logit_p=x @ beta, observed=rng.binomial(1, special.expit(0.4 * x[:, 0])))

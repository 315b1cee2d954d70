"""The study's models. Those that call `data` take it from posteriordb; the rest simulate it."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special

REFERENCES = {
    "kidiq": "kidiq-kidscore_momiq",
    "earnings": "earnings-logearn_height",
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "centred_schools": "eight_schools-eight_schools_noncentered",
    "gp": "gp_pois_regr-gp_regr",
}
MODELS, LARGER = {}, {}


def build(name):
    with pm.Model() as model:
        (MODELS | LARGER)[name](np.random.default_rng(list(name.encode())))
    return model


def register(function):
    MODELS[function.__name__] = function
    return function


def larger(function):
    """These serve only the studies of refine, of causes and of speed."""
    LARGER[function.__name__] = function
    return function


def _read(path):
    with zipfile.ZipFile(Path(os.environ["POSTERIORDB"], "posterior_database", path)) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def data(name):
    return {key: np.array(value) for key, value in _read(f"data/data/{name}.json.zip").items()}


def stan_draws(name):
    """Stan's 10 chains of 1,000 draws, under the names of our model's free variables."""
    chains = _read(f"reference_posteriors/draws/draws/{REFERENCES[name]}.json.zip")
    columns = {}
    for key in chains[0]:
        columns.setdefault(key.split("[")[0], []).append([chain[key] for chain in chains])
    draws = {key: np.squeeze(np.stack(value, axis=-1)) for key, value in columns.items()}
    if name == "eight_schools":
        draws["z"] = (draws.pop("theta") - draws["mu"][..., None]) / draws["tau"][..., None]
    return draws


@register
def kidiq(rng):
    d, beta = data("kidiq"), pm.Flat("beta", shape=2)
    mean = beta[0] + beta[1] * d["mom_iq"]
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d["kid_score"])


@register
def earnings(rng):
    d, beta = data("earnings"), pm.Flat("beta", shape=2)
    mean = beta[0] + beta[1] * d["height"]
    pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=np.log(d["earn"]))


@register
def eight_schools(rng):
    d = data("eight_schools")
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


@register
def centred_schools(rng):
    d = data("eight_schools")
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


@register
def gp(rng):
    d = data("gp_pois_regr")
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    covariance = alpha**2 * pm.math.exp(-((d["x"] - d["x"][:, None]) ** 2) / (2 * rho**2))
    noise = pm.HalfNormal("sigma", 1) * np.eye(len(d["x"]))
    pm.MvNormal("y", np.zeros(len(d["x"])), covariance + noise, observed=d["y"])


@register
def radon(rng):
    d = data("radon_mn")
    level = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 1) * pm.Normal("z", shape=85)
    mean = level[d["county_idx"] - 1] + pm.Normal("floor", 0, 5) * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=d["log_radon"])


@register
def wells(rng):
    d = data("wells_data")
    design = np.column_stack(
        [np.ones(len(d["dist"])), d["dist"] / 100, d["arsenic"], d["educ"] / 4]
    )
    pm.Bernoulli("y", logit_p=design @ pm.Normal("beta", 0, 5, shape=4), observed=d["switched"])


@register
def overdispersed(rng):
    x = np.column_stack([np.ones(40), rng.normal(1, 1, (40, 2))])
    y = rng.poisson(rng.gamma(3, np.exp(x @ [0.5, 0.6, -0.3]) / 3))
    mean = pm.math.exp(x @ pm.Normal("beta", 0, 2, shape=3))
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Gamma("alpha", 2, 0.3), observed=y)


@register
def robust(rng):
    x = np.column_stack([np.ones(30), rng.normal(2, 1, 30)])
    mean, y = x @ pm.Normal("beta", 0, 5, shape=2), x @ [1, 0.5] + rng.standard_t(2, 30)
    pm.StudentT("y", pm.Gamma("nu", 2, 0.2), mu=mean, sigma=pm.HalfNormal("sigma", 3), observed=y)


@register
def hospitals(rng):
    size = rng.integers(10, 80, 20)
    logit = pm.Normal("mu", 0, 2) + pm.HalfNormal("tau", 1) * pm.Normal("z", shape=20)
    pm.Binomial("y", size, logit_p=logit, observed=rng.binomial(size, rng.beta(3, 15, 20)))


@register
def autoregression(rng):
    y = np.cumsum(rng.normal(size=60))
    rho = pm.Normal("rho", 0, 1, shape=3)
    mean = rho[0] + rho[1] * y[1:-1] + rho[2] * y[:-2]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y[2:])


@register
def growth(rng):
    time = np.linspace(0.5, 6, 15)
    curve = pm.LogNormal("top", 1, 1) * time / (pm.LogNormal("half", 0, 1) + time)
    y = rng.normal(3 * time / (2 + time), 0.3)
    pm.Normal("y", curve, pm.HalfNormal("sigma", 1), observed=y)


@register
def ratings(rng):
    x = rng.normal(size=50)
    cuts = pm.Normal("cuts", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)
    y = np.digitize(x + rng.logistic(size=50), [-1.5, 0, 2])
    pm.OrderedLogistic("y", pm.Normal("slope", 0, 2) * x, cuts, observed=y, compute_p=False)


@register
def waiting_times(rng):
    shape, rate = pm.LogNormal("shape", 0, 1.5), pm.LogNormal("rate", 0, 1.5)
    pm.Gamma("y", shape, rate, observed=rng.gamma(2, 1, 6))


@register
def few_trials(rng):
    x = np.column_stack([np.ones(14), rng.normal(size=(14, 2))])
    y = rng.binomial(1, special.expit(x @ [0.5, 2, -1]))
    pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 4, shape=3), observed=y)


@larger
def horseshoe(rng):
    x = rng.normal(size=(100, 20))
    y = rng.binomial(1, special.expit(x[:, :3] @ [2, -1.5, 1]))
    local, z = pm.HalfStudentT("lam", 3, shape=20), pm.Normal("z", shape=20)
    beta = pm.Deterministic("beta", pm.HalfNormal("tau", 0.3) * local * z)
    pm.Bernoulli("y", logit_p=pm.Normal("level", 0, 2) + x @ beta, observed=y)


@larger
def volatility(rng):
    y = rng.normal(0, np.exp(np.cumsum(rng.normal(0, 0.15, 300))))
    steps = pm.Exponential("step", 10) * pm.Normal("z", shape=300)
    path = pm.Deterministic("path", pm.Normal("start") + steps.cumsum())
    pm.Normal("y", 0, pm.math.exp(path), observed=y)


@larger
def slopes(rng):
    d, mu = data("radon_mn"), pm.Normal("mu", 0, 5, shape=2)
    root, _, _ = pm.LKJCholeskyCov("tau", n=2, eta=2, sd_dist=pm.Exponential.dist(0.5, shape=2))
    own = pm.Deterministic("theta", mu + pm.Normal("z", shape=(85, 2)) @ root.T)[
        d["county_idx"] - 1
    ]
    mean = own[:, 0] + own[:, 1] * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=d["log_radon"])


@larger
def item_response(rng):
    y = rng.binomial(1, special.expit(rng.normal(size=(100, 1)) - rng.normal(size=20)))
    ability, hardness = pm.Normal("ability", shape=(100, 1)), pm.Normal("hardness", 0, 2, shape=20)
    sharpness = pm.LogNormal("sharpness", 0, 0.4, shape=20)
    pm.Bernoulli("y", logit_p=sharpness * (ability - hardness), observed=y)


@larger
def crossed(rng):
    row, column = rng.integers(900, size=4000), rng.integers(97, size=4000)
    y = rng.poisson(np.exp(rng.normal(0, 0.5, 900)[row] + rng.normal(0.5, 0.3, 97)[column]))
    rows = pm.HalfNormal("row_sd") * pm.Normal("row_z", shape=900)
    columns = pm.HalfNormal("column_sd") * pm.Normal("column_z", shape=97)
    pm.Poisson("y", pm.math.exp(pm.Normal("level") + rows[row] + columns[column]), observed=y)


@larger
def smooth_trend(rng):
    x = np.linspace(0, 10, 150)
    kernel = pm.HalfNormal("size") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 8, 4))
    trend = pm.gp.HSGP(m=[25], c=1.5, cov_func=kernel).prior("trend", X=x[:, None])
    pm.Normal("y", trend, pm.HalfNormal("sigma"), observed=rng.normal(np.sin(x), 0.6))


@larger
def mixture(rng):
    y = rng.normal(rng.choice([-3, 0, 4], 400, p=[0.2, 0.5, 0.3]))
    means = pm.Normal("means", [-3, 0, 3], 2, transform=pm.distributions.transforms.ordered)
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), means, pm.HalfNormal("sd", 2), observed=y)


@larger
def large_data(rng):
    x = rng.normal(size=(100_000, 5))
    mean = x @ pm.Normal("beta", shape=5)
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(x.sum(axis=1)))


@larger
def smoothing(rng):
    y = np.cumsum(rng.normal(0, 0.5, 200)) + rng.normal(size=200)
    levels, _ = pytensor.scan(
        lambda seen, level, gain: level + gain * (seen - level),
        sequences=pt.as_tensor(y[:-1]),
        outputs_info=pm.Normal("first", 0, 2),
        non_sequences=pm.Beta("gain", 2, 2),
    )
    pm.Normal("y", levels, pm.HalfNormal("sigma", 2), observed=y[1:])


@larger
def marketing(rng):
    """Three channels' spending fades over eight weeks, and saturates."""
    spend = rng.gamma(2, 0.25, (157, 3))
    lagged = np.lib.stride_tricks.sliding_window_view(spend, 8, axis=0)[..., ::-1]
    weeks = 2 * np.pi * np.arange(150) / 52
    seasons = np.column_stack([np.ones(150), np.sin(weeks), np.cos(weeks)])
    y = np.tanh(lagged @ 0.5 ** np.arange(1, 9)) @ [1.5, 1, 0.5] + seasons @ [2, 0.3, 0.1]

    fading = pm.Beta("fade", 1, 3, shape=(3, 1)) ** np.arange(8)
    stock = (lagged * fading).sum(axis=-1) / fading.sum(axis=-1)
    effects = pm.HalfNormal("beta", 2, shape=3) * pt.tanh(pm.Gamma("lam", 3, 2, shape=3) * stock)
    pm.Deterministic("contribution", effects.mean(axis=0))
    mean = effects.sum(axis=1) + seasons @ pm.Normal("base", 0, 2, shape=3)
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(y, 0.15))

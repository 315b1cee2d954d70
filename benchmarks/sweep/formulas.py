"""Bambi's families, kinds of term and inference methods.

A short run of NUTS stores its log densities, so each reading is held against the sampler's own.
"""

import functools

import bambi
import numpy as np
import pandas as pd
import pymc_extras
from bambi.defaults.families import BUILTIN_FAMILIES

import pymc_ksd as pk
from benchmarks.sweep.judge import is_blamed, verdict

RESPONSES = {
    **dict.fromkeys(["asymmetriclaplace", "exgaussian", "gaussian", "laplace", "t"], "y"),
    **dict.fromkeys(["exponential", "gamma", "lognormal", "wald", "weibull"], "positive"),
    **dict.fromkeys(["hurdle_gamma", "hurdle_lognormal"], "clipped"),
    **dict.fromkeys(["binomial", "beta_binomial", "zero_inflated_binomial"], "p(count, trials)"),
    **dict.fromkeys(["categorical", "cumulative", "sratio"], "grade"),
    **dict.fromkeys(["multinomial", "dirichlet_multinomial"], "c(count, rest, more)"),
    **{"bernoulli": "flag", "beta": "share", "vonmises": "angle"},
}
TERMS = [
    "y ~ 1",
    "y ~ 0 + c",
    "y ~ sex",
    "y ~ x * sex + c:x",
    "y ~ sex:c",
    "y ~ C(count) + scale(x) + I(x**2)",
    "y ~ bs(x, df=4) + poly(share, 2)",
    "y ~ x + offset(share)",
    "y ~ sex + (1 + x|g)",
    "y ~ x + (sex|g) + (1|c:sex)",
    "y ~ x + (0 + c|g)",
    "y ~ 0 + hsgp(x, m=6, c=1.5)",
    "censored(y, status) ~ x + sex",
    "truncated(y, -5, 50) ~ x + sex",
    "weighted(y, positive) ~ x + sex",
]
SAMPLING = dict(draws=300, tune=400, chains=2, cores=1, progressbar=False, random_seed=1)


def table(size=120):
    rng = np.random.default_rng(0)
    x, count = rng.normal(3, 1, size), rng.binomial(6, 0.3, size)
    g = rng.choice(list("abcdef"), size)
    y = 0.5 * x + np.isin(g, list("abc")) - 0.5 + rng.normal(0, 0.7, size)
    return pd.DataFrame(
        dict(x=x, y=y, count=count, trials=6, rest=6 - count, more=rng.integers(3, size=size))
        | dict(positive=rng.gamma(4, 0.25, size), share=rng.beta(3, 3, size), flag=1 * (y > 1.5))
        | dict(clipped=np.exp(y / 4) * (y > 0.5), angle=rng.vonmises(0, 4, size))
        | dict(sex=rng.choice(["f", "m"], size), c=rng.choice(list("uvw"), size))
        | dict(g=g, status=rng.choice(["none", "right"], size))
        | dict(grade=pd.cut(y, [-np.inf, 1, 2, np.inf], labels=["low", "mid", "top"]))
    )


def by_nuts(formula, family="gaussian", method="pymc", alias=None, **settings):
    try:
        link = "log" if family in ("gamma", "wald") else None
        if family == "vonmises":  # under wide priors, each turn of the circle is a mode
            settings["priors"] = dict.fromkeys(
                ["Intercept", "common"], bambi.Prior("Normal", mu=0, sigma=0.2)
            )
        model = bambi.Model(formula, table(), family=family, link=link, **settings)
        trace = model.fit(**SAMPLING, inference_method=method)
        if method == "pymc" and trace["sample_stats"]["diverging"].sum() > 5:  # so not exact
            trace = model.fit(**SAMPLING, target_accept=0.995)
    except Exception as error:
        return f"not in Bambi: {type(error).__name__}"
    if alias:
        model.set_alias(alias)
    text = verdict(trace, model)
    assert not is_blamed(text), text
    return "cleared" if text.startswith("Nothing") else f"undecided: {text.splitlines()[1]}"


def by_approximation(fit, tidied):
    """Least squares gives the intercept at the predictors' means: the response's mean."""
    model = bambi.Model("y ~ x + sex", data := table())
    model.build()
    try:
        trace = fit(model)
    except TypeError as error:  # its Laplace fit fails beside PyMC 5.28
        return f"not in Bambi: {type(error).__name__}"
    stored = trace["posterior"]["Intercept"].mean()
    assert tidied == (abs(stored - data["y"].mean()) > 0.5)
    read = pk.compute_scores(trace, model=model)["unconstrained_draws"]["Intercept"].mean()
    assert abs(read - data["y"].mean()) < 0.1
    verdict(trace, model)
    return "read as sampled"


def _nutpie(model):
    import nutpie

    compiled = nutpie.compile_pymc_model(model.backend.model)
    return nutpie.sample(compiled, chains=2, seed=1, progress_bar=False)


def _without_attrs(model):
    trace = model.fit(**SAMPLING)
    trace["posterior"].attrs.clear()
    return trace


QUIET = dict(progressbar=False, random_seed=1)
FITS = {
    "vi": (lambda m: m.fit(inference_method="vi", n=30_000, **QUIET).sample(500), False),
    "Laplace fit": (lambda m: m.fit(inference_method="laplace"), True),
    "Pathfinder": (lambda m: pymc_extras.fit_pathfinder(model=m.backend.model, **QUIET), False),
    "nutpie.sample": (_nutpie, False),
    "a trace that lost its attributes": (_without_attrs, True),
}
CASES = {
    family: functools.partial(by_nuts, f"{RESPONSES.get(family, 'count')} ~ x + sex", family)
    for family in BUILTIN_FAMILIES
}
CASES |= {formula: functools.partial(by_nuts, formula) for formula in TERMS}
CASES |= {
    name: functools.partial(by_nuts, "y ~ x + sex + (1|g)", **settings)
    for name, settings in {
        **{method: {"method": method} for method in ("nutpie", "numpyro", "blackjax")},
        "centred groups": {"noncentered": False},
        "raw predictors": {"center_predictors": False},
        "a late alias": {"alias": {"x": "slope", "Intercept": "level"}},
    }.items()
}
CASES["a model for sigma"] = functools.partial(by_nuts, bambi.Formula("y ~ x", "sigma ~ x + sex"))
CASES |= {name: functools.partial(by_approximation, *fit) for name, fit in FITS.items()}

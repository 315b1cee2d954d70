"""Real fits from packages that build on PyMC.

It needs pymc-marketing and pymc-bart as well. pymc-marketing 1.3 does not import with ArviZ 1.4.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pymc_extras

import pymc_ksd as pk
from benchmarks.sweep.judge import is_blamed, verdict

SAMPLING = dict(draws=500, tune=500, chains=2, cores=1, progressbar=False, random_seed=1)
DATA = np.random.default_rng(0).normal(size=(3, 80))


def checked(trace, model):
    try:
        text = verdict(trace, model)
    except pk.UnsupportedModelError as error:
        return f"refused: {error}"
    assert not is_blamed(text), text
    return "cleared" if text.startswith("Nothing") else f"undecided: {text.splitlines()[1]}"


def marketing_mix():
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

    spend = np.exp(DATA[:2])
    table = pd.DataFrame({"tv": spend[0], "web": spend[1]})
    table["week"] = pd.date_range("2024-01-01", periods=80, freq="W-MON")
    sales = pd.Series(5 + [3, 2] @ np.tanh(spend / 2) + 0.3 * DATA[2], name="y")
    mmm = MMM(
        date_column="week",
        channel_columns=["tv", "web"],
        adstock=GeometricAdstock(l_max=4),
        saturation=LogisticSaturation(),
    )
    return checked(mmm.fit(table, sales, target_accept=0.95, **SAMPLING), mmm)


def bart():
    import pymc_bart

    y = np.sin(DATA[0]) + DATA[2] / 3
    with pm.Model() as model:
        pm.Normal("y", pymc_bart.BART("f", DATA[:2].T, y, m=10), pm.HalfNormal("sd"), observed=y)
        return checked(pm.sample(**SAMPLING | {"draws": 100, "tune": 100}), model)


def state_space():
    from pymc_extras.statespace import BayesianSARIMAX

    series = BayesianSARIMAX(order=(1, 0, 0), verbose=False)
    with pm.Model(coords=series.coords) as model:
        pm.Uniform("ar_params", -0.9, 0.9, dims=series.param_dims["ar_params"])
        pm.Gamma("sigma_state", 4, 4)
        days = pd.date_range("2024-01-01", periods=40)
        series.build_statespace_graph(pd.DataFrame({"y": DATA[0, :40]}, days))
        return checked(pm.sample(**SAMPLING), model)


def marginalized():
    with pm.Model() as model:
        which = pm.Bernoulli("which", pm.Beta("share", 2, 2), shape=80)
        mean = pm.Normal("means", [0, 4], 0.5)[which]
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=DATA[0] + 4 * (DATA[1] > 0))
    with pymc_extras.marginalize(model, ["which"]) as marginal:
        return checked(pm.sample(**SAMPLING), marginal)


def intervened():
    with pm.Model() as model:
        dose = pm.Normal("dose", pm.Normal("habit"))
        pm.Normal("y", pm.Normal("effect") * dose + model["habit"], pm.HalfNormal("sd"), shape=80)
    with pm.observe(pm.do(model, {"dose": 2.0}), {"y": DATA[0]}) as changed:
        return checked(pm.sample(**SAMPLING), changed)


CASES = {f.__name__: f for f in (marketing_mix, bart, state_space, marginalized, intervened)}

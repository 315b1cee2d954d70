import numpy as np
import pymc as pm
import pytensor
import pytest
from helpers import SCHOOLS, make_trace, regression, sample


def pytest_addoption(parser):
    parser.addoption("--compile-all", action="store_true", help="compile every model, as CI does")


@pytest.fixture
def interpreted(request):
    """Rewrite graphs as usual, but run them on NumPy: compiling is most of these tests' time."""
    mode = pytensor.compile.Mode("py", "fast_run").excluding("fusion")  # fused loops are slow there
    flags = {"mode": mode, "cxx": ""}
    with pytensor.config.change_flags(**{} if request.config.getoption("compile_all") else flags):
        yield


@pytest.fixture(autouse=True)
def no_progress_bar(monkeypatch):
    """A bar would come and go with the machine's speed, and change what tests capture."""
    monkeypatch.setattr("pymc_ksd._runtime.progress.PATIENCE", np.inf)


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture(scope="session")
def prior_model():
    """A model without data, so that exact draws are at hand."""
    with pm.Model(coords={"school": SCHOOLS, "year": [2019, 2021]}) as model:
        mu = pm.Normal("mu", 2, 3)
        sigma = pm.LogNormal("sigma", 0, 0.5)
        z = pm.Normal("z", np.arange(6).reshape(3, 2), 1, dims=("school", "year"))
        pm.Deterministic("spread", sigma * z, dims=("school", "year"))
        pm.Deterministic("double", 2 * mu)
    return model


@pytest.fixture
def exact(prior_model, rng):
    draws = {
        "mu": rng.normal(2, 3, (4, 250)),
        "sigma": rng.lognormal(0, 0.5, (4, 250)),
        "z": rng.normal(np.arange(6).reshape(3, 2), 1, (4, 250, 3, 2)),
    }
    return make_trace(draws, prior_model)


@pytest.fixture(scope="session")
def fitted_once():
    model = regression()
    return model, sample(model)


@pytest.fixture
def fitted(fitted_once):
    """A regression and its NUTS trace. Tests may change the trace, and must restore the model."""
    model, trace = fitted_once
    return model, trace.copy()

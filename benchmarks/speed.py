"""Time pymc-ksd beside its peers in float64, and check that their values agree.

Run `python -m benchmarks.speed [part ...]` on an idle machine, with OPENBLAS_CORETYPE unset.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pymc_ksd import arrays, kernels

RESULTS = Path(__file__).parent / "results" / "speed.json"
PLAIN = {"precondition": False}


def timed(function, repeats=3):
    """Return the least warm time, and the value. Slow calls are repeated less."""
    start, value = time.perf_counter(), function()
    if (first := time.perf_counter() - start) > 30:  # too slow for compilation to matter
        return first, value
    times = []
    while len(times) < repeats or (sum(times) < 1 and len(times) < 50):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
        if sum(times) > 5:
            break
    return min(times), value


def in_new_process(function, *arguments, **environment):
    call = f"{function.__name__}(*{arguments})"
    code = f"import json, benchmarks.speed as b; print(json.dumps(b.{call}))"
    prefix = ["env", *(f"{key}={value}" for key, value in environment.items())]
    output = subprocess.check_output([*prefix, sys.executable, "-c", code], text=True)
    return json.loads(output.splitlines()[-1])


def gaussian(n_draws, n_elements, sd=1.0):
    x = np.random.default_rng(0).normal(0, sd, (n_draws, n_elements))
    return x, -x


def values():
    from benchmarks import speed_peers as peers

    for n_draws, n_elements in (4000, 10), (4000, 100), (700, 3), (5000, 33):
        x, s = gaussian(n_draws, n_elements)
        seconds, value = timed(lambda x=x, s=s: arrays.ksd_squared(x, s, **PLAIN))
        row = {"case": f"{n_draws:,} × {n_elements}", "ksd_squared": seconds}
        row["preconditioned"] = timed(lambda x=x, s=s: arrays.ksd_squared(x, s))[0]
        row["ksd_test"] = timed(lambda x=x, s=s: arrays.ksd_test(x, s))[0]
        for name, settings in peers.values(x, s).items():
            row[name], theirs = min(timed(function, repeats=1) for function in settings)
            np.testing.assert_allclose(theirs, value, rtol=1e-8, err_msg=name)
        yield row


def blas():
    x, s = gaussian(4000, 1000)
    other, product = s.T.copy(), np.empty((4000, 4000))
    rate = 2 * 4000**2 * 1000 / timed(lambda: np.matmul(x, other, out=product))[0]
    seconds = timed(lambda: arrays.ksd_squared(x, s, **PLAIN))[0]
    yield {
        "case": "4,000 × 1,000",
        "seconds": seconds,
        "share": 3 * 4000**2 * 1000 / seconds / rate,
    }


def kernel_costs():
    x, s = gaussian(4000, 10)
    chosen = [kernels.IMQ(), kernels.IMQ(beta=-0.3), kernels.Gaussian(), kernels.Linear()]
    chosen += [kernels.Polynomial(degree=3), *(kernels.Matern(nu=nu) for nu in (1.5, 2.5, 3.5))]
    for kernel in chosen:
        seconds = timed(lambda kernel=kernel: arrays.ksd_squared(x, s, kernel=kernel, **PLAIN))[0]
        yield {
            "case": repr(kernel).replace("length_scale=None", "").replace("(, ", "("),
            "seconds": seconds,
        }


def thinning():
    from benchmarks import speed_peers as peers

    x, s = gaussian(100_000, 10, 1.3)
    seconds, chosen = timed(lambda: arrays.stein_thin(x, s, 500, **PLAIN))
    row = {"case": "100,000 × 10 to 500", "ours": seconds}
    for name, function in peers.thinning(x, s, 500).items():
        row[name], theirs = timed(function, repeats=1)
        row[f"{name} KSD² / ours"] = arrays.ksd_squared(
            x[theirs], s[theirs], **PLAIN
        ) / arrays.ksd_squared(x[chosen], s[chosen], **PLAIN)
    yield row


def weights():
    from benchmarks import speed_peers as peers

    x, s = gaussian(4000, 10, 1.3)
    seconds, ours = timed(lambda: arrays.stein_weights(x, s, **PLAIN))
    row = {"case": "4,000 × 10", "ours": seconds}
    for name, function in peers.weights(x, s).items():
        row[name], theirs = timed(function, repeats=1)
        row[f"{name} KSD² / ours"] = arrays.ksd_squared(
            x, s, weights=theirs.clip(0), **PLAIN
        ) / arrays.ksd_squared(x, s, weights=ours, **PLAIN)
    yield row


def large_test(n_draws, n_elements):
    arrays.ksd_test(*gaussian(200, 2))
    x = np.random.default_rng(0).normal(0, 1, (4, n_draws // 4, n_elements))
    s, start = -x, time.perf_counter()
    p_value = arrays.ksd_test(x, s).p_value
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    sizes = {"input_mb": 2 * x.nbytes / 2**20, "peak_mb": peak}
    return {"seconds": time.perf_counter() - start, "p_value": p_value} | sizes


def scale():
    shapes = (4000, 1000), (40_000, 10), (40_000, 100), (100_000, 10), (10**6, 10)
    for shape in shapes:
        yield {"case": "{:,} × {:,}".format(*shape)} | in_new_process(large_test, *shape)


def trace_model(name):
    import pymc as pm

    from benchmarks.study import models

    if name != "100,000 rows":
        return models.build(name)
    x = np.random.default_rng(0).normal(size=(100_000, 6))
    with pm.Model() as model:
        mean = x[:, 1:] @ pm.Normal("beta", shape=5)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=x.sum(axis=1))
    return model


def sample_to(name, path):
    import pymc as pm

    with trace_model(name):
        start = time.perf_counter()
        trace = pm.sample(random_seed=1, progressbar=False)
    seconds = time.perf_counter() - start
    trace.to_netcdf(path)
    return seconds


def check_from(name, path):
    import arviz as az

    import pymc_ksd as pk

    model, trace, start = trace_model(name), az.from_netcdf(path), time.perf_counter()
    pk.compute_ksd(trace, model=model, progressbar=False)
    return time.perf_counter() - start


def traces():
    for name in "radon", "wells", "100,000 rows":
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/trace.nc"
            cold = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
            sampling = [in_new_process(sample_to, name, path, **cold) for _ in range(2)]
            checking = [in_new_process(check_from, name, path, **cold) for _ in range(2)]
        keys = "first_sample", "sample", "first_check", "check"
        yield {"case": name} | dict(zip(keys, sampling + checking, strict=True))


IMPORTS = """
from time import perf_counter as now
start = now(); import pymc
middle = now(); import pymc_ksd
late = now(); pymc_ksd.compute_ksd
print(middle - start, late - middle, now() - late)
"""


def start_up():
    import pymc as pm
    import xarray as xr

    import pymc_ksd as pk

    runs = [subprocess.check_output([sys.executable, "-c", IMPORTS]).split()[-3:] for _ in range(3)]
    theirs, ours, loading = np.array(runs, dtype=float).min(axis=0)
    with pm.Model():
        pm.Normal("x", shape=10_000)
        x = gaussian(4000, 10_000)[0][None]
        trace = pk.compute_ksd(xr.Dataset({"x": (("chain", "draw", "i"), x)}), progressbar=False)
    yield {"case": "import pymc", "seconds": theirs}
    yield {"case": "then import pymc_ksd", "seconds": ours}
    yield {"case": "then loading compute_ksd, on first use", "seconds": loading}
    yield {"case": "summary, 4,000 × 10,000", "seconds": timed(lambda: pk.summary(trace))[0]}


PARTS = {
    f.__name__: f for f in (values, blas, kernel_costs, thinning, weights, scale, traces, start_up)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for part in parser.parse_args().parts:
        rows = list(PARTS[part]())
        print(part, *rows, sep="\n", flush=True)
        saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(json.dumps(saved | {part: rows}, indent=1) + "\n")

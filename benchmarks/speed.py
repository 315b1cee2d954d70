"""Time pymc-ksd beside its peers in float64, and check that their values agree.

Run `python -m benchmarks.speed [part ...]` on an idle machine, with the OpenBLAS variables unset.
"""

import argparse
import compileall
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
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
    """Call "module.function" from this folder in a new interpreter, and return its result."""
    module, name = function.split(".")
    call = f"import benchmarks.{module} as m; result = m.{name}(*{arguments})"
    code = f"{call}; import json; print(json.dumps(result))"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return json.loads(output.splitlines()[-1])


def gaussian(n_draws, n_elements, sd=1.0):
    x = np.random.default_rng(0).normal(0, sd, (n_draws, n_elements))
    return x, -x


def values():
    from benchmarks import speed_peers as peers

    for n_draws, n_elements in (4000, 10), (4000, 100), (900, 4), (7000, 45):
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


def runtime():
    from benchmarks import speed_runtime as parts

    for part in parts.thread_pool, parts.exp_and_log, parts.signal_handling:
        for row in part():
            yield dict(zip(("case", "library", "measure", "ours", "theirs"), row, strict=True))


def scale():
    shapes = [(4000, 100), (4000, 1000), (4000, 50_000), (40_000, 100), (100_000, 10), (10**6, 10)]
    cases = [("arrays", shape) for shape in shapes]
    for given, shape in cases + [("trace", shape) for shape in shapes[1:4] + shapes[-1:]]:
        row = {"case": "{:,} × {:,}".format(*shape), "given": given}
        yield row | in_new_process("speed_scale.large_check", given, *shape)


def interrupts():
    for shape in (4000, 20_000), (10**6, 10):
        delays = in_new_process("speed_scale.interrupted", *shape)
        yield {"case": "{:,} × {:,}".format(*shape), "delays": delays}


def functions():
    from benchmarks import speed_functions

    for shape in (1000, 6), (6000, 2000), (120_000, 8):
        calls = speed_functions.on_traces(*shape) | speed_functions.on_arrays(*shape)
        seconds = {name: timed(call, repeats=1)[0] for name, call in calls.items()}
        yield {"case": "{:,} × {:,}".format(*shape)} | seconds


@contextlib.contextmanager
def empty_caches():
    """Give a folder, and a way to call a step of speed_traces with its caches there."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        yield folder, lambda step, *given: in_new_process(f"speed_traces.{step}", *given, **caches)


def traces():
    """Each sampler starts from empty caches of compiled code. The faster one is the yardstick."""
    from benchmarks.speed_traces import SET_ASIDE, TUNED_ON

    for name in (*TUNED_ON, *SET_ASIDE):
        found = []
        for sampler in "nutpie", "pymc":
            with empty_caches() as (folder, step):
                cold, warm = (step("sample_and_check", name, sampler, f"{folder}/t") for _ in "ab")
                found.append((cold, warm, step("check_saved", name, f"{folder}/t")))
        cold, (_, warm, saved) = min(found)[0], min(found, key=lambda times: times[1])
        yield {
            "case": name,
            "set_aside": name in SET_ASIDE,
            "cold": cold,
            "warm": warm,
            "saved": saved,
        }


def fits():
    """Each starts with our pass over pairs compiled, and nothing of the model."""
    with empty_caches() as (ours, step):
        step("compile_pairs")
        yield from _fits(ours)


def _fits(ours):
    from benchmarks.speed_traces import SET_ASIDE, TUNED_ON
    from benchmarks.study.fits import draws

    for name in (*TUNED_ON, *SET_ASIDE):
        draws(name, "advi", 1)  # fitted here, so that it is only loaded there
        row = {"case": name, "set_aside": name in SET_ASIDE}
        for function in "diagnose", "refine":
            with empty_caches() as (folder, step):
                shutil.copytree(ours, folder, dirs_exist_ok=True)
                row[function] = step("after_advi", name, function)
        with empty_caches() as (_, step):
            row["nutpie"] = step("nutpie_to_ess", name)
        yield row


def cores():
    one, every = (
        in_new_process("speed_traces.slow_gradient", NUMBA_NUM_THREADS=n, OPENBLAS_NUM_THREADS=n)
        for n in "12"
    )
    for case in one:
        yield {"case": case, "one": one[case], "two": every[case]}


IMPORTS = """
from time import perf_counter as now
start = now(); import pymc
middle = now(); import pymc_ksd
late = now(); pymc_ksd.compute_ksd
print(middle - start, late - middle, now() - late)
"""


def start_up():
    import pymc_ksd as pk
    from benchmarks.speed_functions import exact_trace

    runs = [subprocess.check_output([sys.executable, "-c", IMPORTS]).split()[-3:] for _ in range(5)]
    theirs, ours, loading = np.array(runs, dtype=float).min(axis=0)
    model, posterior = exact_trace(4000, 10_000)
    trace = pk.compute_ksd(posterior, model=model, progressbar=False)
    yield {"case": "`import pymc`", "seconds": theirs}
    yield {"case": "then `import pymc_ksd`", "seconds": ours}
    yield {"case": "then loading `compute_ksd`, on first use", "seconds": loading}
    yield {"case": "`summary`, 4,000 × 10,000", "seconds": timed(lambda: pk.summary(trace))[0]}


BY_PYMC = traces, fits, cores, start_up
ON_ARRAYS = values, blas, kernel_costs, thinning, weights, runtime
PARTS = (*ON_ARRAYS, functions, scale, interrupts, *BY_PYMC)

if __name__ == "__main__":
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    compileall.compile_dir(Path(arrays.__file__).parent, quiet=1)  # as pip does on installing
    for name in parser.parse_args().parts:
        rows = []
        for row in parts[name]():
            print(name, row, flush=True)
            rows.append(row)
        key = f"{name}, PyMC {version('pymc')[0]}" if parts[name] in BY_PYMC else name
        key += ", AVX2" * (os.environ.get("OPENBLAS_CORETYPE") == "Haswell")
        saved = json.loads(RESULTS.read_text())
        RESULTS.write_text(json.dumps(saved | {key: rows}, indent=1) + "\n")

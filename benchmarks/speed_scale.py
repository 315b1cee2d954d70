"""Large checks that run in a process of their own, for their peak memory and for Ctrl-C."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np

import pymc_ksd as pk


def _check(given, n_draws, n_elements):
    """Return a call that checks exact draws. One in fifty is a repeat, as a sampler's can be."""
    if given == "arrays":
        x = np.random.default_rng(0).normal(size=(4, n_draws // 4, n_elements))
        x[:, 1::50] = x[:, ::50]
        s = -x
        return lambda: pk.arrays.ksd_test(x, s)
    from benchmarks.speed_functions import exact_trace

    model, posterior = exact_trace(n_draws, n_elements)
    for array in posterior.values():
        array.values[:, 1::50] = array.values[:, ::50]
    return lambda: pk.compute_ksd(posterior, model=model, progressbar=False)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_mb():
    """Linux's own figure. That of `getrusage` starts from the peak of the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def large_check(given, n_draws, n_elements):
    _check(given, 200, n_elements)()  # compiles
    return {
        "seconds": _seconds(_check(given, n_draws, n_elements)),
        "input_mb": 2 * 8 * n_draws * n_elements / 2**20,
        "peak_mb": peak_mb(),
    }


def interrupted(n_draws, n_elements):
    """Return the seconds from SIGINT until the call has ended, at moments all through it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    call, delays = _check("trace", n_draws, n_elements), []
    whole = min(_seconds(call), _seconds(call))
    for moment in np.linspace(0.02, 0.9, 12) * whole:
        start = time.perf_counter()
        sender = subprocess.Popen(f"sleep {moment}; kill -INT {os.getpid()}", shell=True)
        try:
            call()
            sender.wait()
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - start - moment)
    return delays

"""What each hand-written piece of the runtime gains, by swapping in the library's own."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.speed import PLAIN, gaussian, timed
from pymc_ksd import arrays, kernels
from pymc_ksd._runtime import blas, threads


class LibraryTeam:
    def __init__(self, function, size):
        self._function, self._pool = function, ThreadPoolExecutor(size)

    def map(self, items):
        items = list(items)
        return (self._pool.map if len(items) > 1 else map)(self._function, items)

    def stop(self):
        self._pool.shutdown(cancel_futures=True)


class LibraryGaussian(kernels.Radial):
    @staticmethod
    def profile(q, parameters):
        value = np.exp(-q / 2)
        return value, -value / 2, value / 4


class LibraryPower(kernels.Radial):
    @staticmethod
    def profile(q, parameters):
        inverse, value = 1 / (1 + q), (1 + q) ** -0.3
        return value, -0.3 * value * inverse, 0.39 * value * inverse * inverse


def thread_pool():
    small, large = gaussian(4000, 10), gaussian(100_000, 10, 1.3)
    calls = {
        "`ksd_squared`, 4,000 × 10": lambda: arrays.ksd_squared(*small, **PLAIN),
        "`ksd_test`, 4,000 × 10": lambda: arrays.ksd_test(*small),
        "`stein_thin`, 100,000 × 10 to 500": lambda: arrays.stein_thin(*large, 500, **PLAIN),
    }
    for name, call in calls.items():
        ours = timed(call)[0]
        with mock.patch.object(threads, "_Team", LibraryTeam):
            yield "Thread team", "`ThreadPoolExecutor`", f"seconds of {name}", ours, timed(call)[0]


def exp_and_log():
    x, s = gaussian(4000, 10)
    pairs = {
        "Gaussian()": (kernels.Gaussian(), LibraryGaussian()),
        "IMQ(beta=-0.3)": (kernels.IMQ(beta=-0.3), LibraryPower()),
    }
    for name, pair in pairs.items():
        runs = [timed(lambda k=k: arrays.ksd_squared(x, s, kernel=k, **PLAIN)) for k in pair]
        np.testing.assert_allclose(runs[0][1], runs[1][1], rtol=1e-6)
        measure = f"seconds of `ksd_squared`, 4,000 × 10, `{name}`"
        yield "exp and log", "the C library's", measure, runs[0][0], runs[1][0]


def _harmful_interrupts(count):
    """Count the Ctrl-Cs after which BLAS keeps to one thread, or a thread of ours lives on."""
    x, s = gaussian(1500, 10)
    whole, harmed = timed(lambda: arrays.ksd_squared(x, s, **PLAIN))[0], 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for moment in np.random.default_rng(0).uniform(1e-5, whole, count):
        with threadpool_limits(2, "blas"):
            before = threadpool_info(), threading.active_count()
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moment)
                arrays.ksd_squared(x, s, **PLAIN)
                signal.setitimer(signal.ITIMER_REAL, 0)
            harmed += before != (threadpool_info(), threading.active_count())
    return harmed


def signal_handling():
    ours = _harmful_interrupts(2000)
    with (
        mock.patch.object(blas, "uninterrupted", contextlib.nullcontext),
        mock.patch.object(threads, "uninterrupted", contextlib.nullcontext),
    ):
        measure = "of 2,000 Ctrl-Cs, those that leave a thread or a BLAS limit behind"
        yield "Putting off Ctrl-C", "Python's handler", measure, ours, _harmful_interrupts(2000)

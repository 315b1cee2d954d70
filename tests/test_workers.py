"""Executors, interrupts, threads and worker processes."""

import contextlib
import ctypes
import functools
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import COMPILED, group_names, make_trace, prior_draws, regression, sample
from threadpoolctl import threadpool_info, threadpool_limits

import pymc_ksd as pk
from pymc_ksd._runtime import blas as _blas
from pymc_ksd._runtime import executors
from pymc_ksd._runtime.threads import on_threads
from pymc_ksd.arrays import ksd_squared


def table(trace, model, **kwargs):
    return pk.summary(pk.compute_ksd(trace, model=model, extend_inferencedata=False, **kwargs))


def blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        yield client


def test_dask_gives_the_same_results_and_gets_the_model_once(client, fitted, monkeypatch):
    model, trace = fitted
    scheduler, fetched = client.cluster.scheduler, Counter()
    fetch = scheduler.handlers["variable_get"]

    async def counted(name, client, timeout):
        fetched[name, client] += 1
        return await fetch(name, client, timeout)

    monkeypatch.setitem(scheduler.handlers, "variable_get", counted)
    found = table(trace, model, executor=client.get_executor())
    pd.testing.assert_frame_equal(found, table(trace, model), rtol=1e-9)
    assert set(fetched.values()) == {1}
    names, workers = map(set, zip(*fetched, strict=True))
    assert (len(names), len(workers)) == (3, 2)  # the model, and two passes over pairs


def test_a_worker_killed_midway_is_survived(client, fitted, monkeypatch):
    model, trace = fitted
    executor, victim = client.get_executor(), next(iter(client.run(os.getpid).values()))
    submit, submitted = executor.submit, []

    def sabotaged(*arguments):
        submitted.append(submit(*arguments))
        if len(submitted) == 30:
            submitted[0].result()
            os.kill(victim, signal.SIGKILL)
        return submitted[-1]

    monkeypatch.setattr(executor, "submit", sabotaged)
    found = table(trace, model, executor=executor)
    assert len(submitted) > 30
    pd.testing.assert_frame_equal(found, table(trace, model), rtol=1e-9)


def test_a_task_that_outlives_its_call_does_not_hold_up_a_worker(client):
    """Ctrl-C leaves such tasks behind, and so does a lost worker."""
    executor = client.get_executor()
    parcel = pickle.loads(pickle.dumps(executors._Parcel.of(abs, executor)))  # the original goes
    assert executor.submit(executors._run, parcel, -1).exception(timeout=60)


def test_a_closed_dask_client_is_named_as_the_cause(client, rng):
    with Client(client.cluster, set_as_default=False) as other:
        executor = other.get_executor()
    with pytest.raises(pk.KSDError, match="client is closed"):
        ksd_squared(*rng.normal(size=(2, 50, 3)), executor=executor)


def test_a_plain_thread_pool_serves(fitted, rng):
    model, trace = fitted
    x = rng.normal(size=(500, 3))
    with ThreadPoolExecutor(2) as pool:
        assert ksd_squared(x, -x, executor=pool) == pytest.approx(ksd_squared(x, -x))
        pd.testing.assert_frame_equal(table(trace, model, executor=pool), table(trace, model))
        tables = [pk.compare({"a": trace}, model=model, executor=given) for given in (pool, None)]
        pd.testing.assert_frame_equal(*tables)
    with pytest.raises(pk.KSDError, match="get_executor"):
        ksd_squared(x, -x, executor="dask")


def test_an_interrupt_leaves_the_trace_as_it_was_and_the_cores_free(fitted, monkeypatch):
    model, trace = fitted
    before, threads = group_names(trace), threading.active_count()
    blas = threadpool_info()

    def interrupting(steps, description):
        yield steps[0]
        raise KeyboardInterrupt

    monkeypatch.setattr("pymc_ksd._stein.pairs.track", interrupting)
    with pytest.raises(KeyboardInterrupt):
        pk.compute_ksd(trace, model=model)
    assert group_names(trace) == before
    assert threading.active_count() <= threads and threadpool_info() == blas


@pytest.fixture
def ctrl_c():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_inside_compiled_code_is_a_keyboard_interrupt(monkeypatch):
    send = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("raise", ctypes.CDLL(None)))

    @numba.njit
    def score(point, discrete):
        send(signal.SIGINT.value)
        return 0.0, -point

    model = regression()
    trace = make_trace(prior_draws(model, 10), model)
    monkeypatch.setattr("pymc.compile", lambda *given, **options: functools.partial(score))
    with pytest.raises(KeyboardInterrupt):
        pk.compute_scores(trace, model=model, compile_kwargs=COMPILED)


@pytest.fixture
def two_blas_threads():
    """BLAS is left alone where it has one thread already."""
    with threadpool_limits(2, "blas"):
        yield


@pytest.mark.usefixtures("ctrl_c", "two_blas_threads")
@pytest.mark.parametrize("moment", range(1, 5))
@pytest.mark.parametrize("step", ["set_num_threads", "start"])
def test_ctrl_c_as_threads_come_and_go_leaves_them_as_they_were(step, moment, rng, monkeypatch):
    x, calls = rng.normal(size=(4000, 10)), itertools.count(1)
    ksd_squared(x, -x)
    owner = threading.Thread if step == "start" else type(_blas._blas().lib_controllers[0])
    original, before = getattr(owner, step), (set(threading.enumerate()), threadpool_info())

    def then_interrupt(*given):
        original(*given)
        if next(calls) == moment:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 5)
    monkeypatch.setattr(owner, step, then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        ksd_squared(x, -x)
    assert set(threading.enumerate()) <= before[0] and threadpool_info() == before[1]


def test_an_error_in_another_thread_reaches_the_caller(monkeypatch):
    caller, both = threading.current_thread(), threading.Barrier(2)

    def work(item):
        both.wait(60)
        if threading.current_thread() is not caller:
            raise MemoryError

    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 2)
    with pytest.raises(MemoryError), on_threads(work) as spread:
        list(spread(range(2)))


def test_one_model_can_be_checked_from_several_threads(fitted):
    (model, trace), blas = fitted, threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(table, [trace] * 3, [model] * 3):
            pd.testing.assert_frame_equal(found, table(trace, model))
    assert threadpool_info() == blas


@pytest.mark.parametrize("leaving", [(0, 1), (1, 0)])
def test_blas_gets_its_threads_back_whichever_call_ends_last(leaving):
    blas, calls = threadpool_info(), [_blas.one_blas_thread() for _ in range(2)]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        threads = first, second
        for thread, call in zip(threads, calls, strict=True):
            thread.submit(call.__enter__).result()
        assert blas_thread_counts() == {1}
        for index in leaving:
            threads[index].submit(calls[index].__exit__, None, None, None).result()
        assert threadpool_info() == blas


def test_another_thread_can_limit_blas_after_a_call(rng):
    def limited():
        with threadpool_limits(1):
            return blas_thread_counts()

    ksd_squared(*rng.normal(size=(2, 50, 3)))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}


def test_sampling_in_worker_processes_after_a_check(fitted):
    pk.compute_ksd(fitted[1], model=fitted[0])
    assert np.isfinite(sample(regression(), 50, cores=2)["posterior"]["beta"]).all()


def test_refine_on_dask_gives_the_same_draws_and_evaluates_nothing_here(
    client, fitted, monkeypatch
):
    model, trace = fitted
    settings = {"model": model, "ess": 100, "search_budget": 450}
    alone, executor, rows = pk.refine(trace, **settings)["posterior"], client.get_executor(), []
    submit = executor.submit

    def counted(run, parcel, item):
        rows.append(len(item[0]) if isinstance(item[0], np.ndarray) else 0)  # or it is a tile
        return submit(run, parcel, item)

    monkeypatch.setattr(executor, "submit", counted)
    spread = pk.refine(trace, executor=executor, **settings)["posterior"]
    np.testing.assert_allclose(spread["beta"], alone["beta"])
    assert sum(rows) == spread.attrs["n_gradients"]


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_slow_gradients_call_in_other_processes_and_leave_none_behind(fitted, monkeypatch):
    model, trace = fitted
    wanted = table(trace, model, compile_kwargs=COMPILED)
    before, started = multiprocessing.active_children(), []
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 2)
    monkeypatch.setattr("pymc_ksd._runtime.executors.can_fork", lambda: True)
    monkeypatch.setattr(
        "pymc_ksd._runtime.processes.uninterrupted",
        lambda: contextlib.nullcontext(started.append(1)),
    )
    for name in ("SLOW_GRADIENT", "PATIENCE"):
        monkeypatch.setattr(f"pymc_ksd._model.evaluations.{name}", 1e-9)
    pd.testing.assert_frame_equal(table(trace, model, compile_kwargs=COMPILED), wanted)
    assert started == [1] and set(multiprocessing.active_children()) <= set(before)

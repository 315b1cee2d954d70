"""Where work runs: on this machine's cores, or on an executor that the caller gave."""

import contextlib
import functools
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import cloudpickle
import numba
import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it can be limited)
from threadpoolctl import ThreadpoolController

from pymc_ksd.errors import KSDError

Map = Callable[[Iterable[Any]], Iterator[Any]]
KEPT_BY_WORKER = 3  # a model and the two passes over pairs

_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)
# The BLAS thread limit is process-wide, so passes take turns to set and restore it.
_one_pass_at_a_time = threading.Lock()
_thread_pools = functools.cache(ThreadpoolController)
_worker = threading.local()  # a compiled model is not safe to share between threads


@contextlib.contextmanager
def using(executor: Executor | None) -> Iterator[None]:
    """Send the scoring and the tiles within this block to `executor`."""
    if not (executor is None or isinstance(executor, Executor)):
        raise KSDError(
            f"executor is a {type(executor).__name__}. Give a concurrent.futures.Executor; "
            "for Dask, client.get_executor()."
        )
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def on_executor(function: Callable[[Any], Any]) -> Map | None:
    """Return a way to map `function` over the caller's executor, or None if there is none."""
    executor = _executor.get()
    if executor is None:
        return None
    payload = cloudpickle.dumps(function)
    if client := getattr(executor, "_client", None):
        # As a Dask task's result, it travels to each worker once, and is rebuilt if they are lost.
        payload = client.submit(bytes, payload, pure=False)
    key = uuid.uuid4().hex

    def spread(items: Iterable[Any]) -> Iterator[Any]:
        futures = [executor.submit(_run, key, payload, item) for item in items]
        try:
            for future in futures:
                yield future.result()
        finally:
            for future in futures:
                future.cancel()

    return spread


@contextlib.contextmanager
def in_parallel(function: Callable[[Any], Any]) -> Iterator[Map]:
    """Map over the executor, or else over a thread for each core. Ctrl-C drops waiting tasks."""
    if spread := on_executor(function):
        yield spread
        return
    with _one_pass_at_a_time, _thread_pools().limit(limits=1, user_api="blas"):
        pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)
        try:
            yield functools.partial(pool.map, function)
        finally:
            pool.shutdown(cancel_futures=True)


def _run(key: str, payload: bytes, item: Any) -> Any:
    functions = vars(_worker).setdefault("functions", {})
    functions[key] = functions.pop(key, None) or cloudpickle.loads(payload)
    if len(functions) > KEPT_BY_WORKER:
        del functions[next(iter(functions))]
    return functions[key](item)

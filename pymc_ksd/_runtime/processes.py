"""Use this machine's other cores for a function that holds the interpreter's lock."""

import contextlib
import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.interrupts import uninterrupted
from pymc_ksd._runtime.threads import Map, n_threads

_inherited: list[Callable[[Any], Any]] = []  # in a worker, the function that it serves


def can_fork() -> bool:
    """A forked worker inherits the compiled model. Any other would take seconds to load it."""
    alone = threading.current_thread() is threading.main_thread()
    top = multiprocessing.parent_process() is None  # a worker's cores are already shared out
    return sys.platform == "linux" and n_threads() > 1 and alone and top


@contextlib.contextmanager
def on_processes(function: Callable[[Any], Any]) -> Iterator[Map]:
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(n_threads(), context, _start, (function,))

    def spread(items: Iterable[Any]) -> Iterator[Any]:
        return pool.map(_serve, items)

    try:
        # The warnings are of locks that other threads hold. The workers take none.
        with warnings.catch_warnings(action="ignore"), uninterrupted():
            pool.submit(int).result()
        yield spread
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    _inherited.append(function)


def _serve(item: Any) -> Any:
    with one_blas_thread():
        return _inherited[0](item)

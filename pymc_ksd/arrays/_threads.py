"""Work on this machine's cores, in pieces small enough to fit a cache and to notice Ctrl-C."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numba

from pymc_ksd.arrays._blas import one_blas_thread
from pymc_ksd.arrays._types import T

Map = Callable[[Iterable[Any]], Iterator[Any]]
VALUES_AT_ONCE = 65_536
MOST_IN_MEMORY = 4  # pieces; each has large temporaries, and more would only wait on memory


def n_threads() -> int:
    return numba.config.NUMBA_NUM_THREADS


@contextlib.contextmanager
def on_threads(function: Callable[[Any], Any], most: int | None = None) -> Iterator[Map]:
    """Give a way to map `function` over a thread for each core. Ctrl-C drops waiting tasks."""
    pool = ThreadPoolExecutor(max(min(n_threads(), most or n_threads()) - 1, 1))
    with one_blas_thread():
        try:
            yield functools.partial(_alongside, pool, function)
        finally:
            pool.shutdown(cancel_futures=True)


def _alongside(pool: Executor, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Map in order. The caller works too, since waking it for each result would cost a core."""
    items = list(items)
    if min(n_threads(), len(items)) < 2:
        yield from map(function, items)
        return
    queued = {index: pool.submit(function, items[index]) for index in range(1, len(items))}
    done, spare = {0: function(items[0])}, 1
    for index in range(len(items)):
        while index not in done and not queued[index].done() and spare < len(items):
            if spare in queued and queued[spare].cancel():
                done[spare] = function(items[spare])
            spare += 1
        yield done.pop(index) if index in done else queued.pop(index).result()


def runs(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def in_pieces(function: Callable[[slice], T], count: int, size: int, least: int = 1) -> Iterator[T]:
    """Apply `function` in order to runs of `count` things that hold `size` values each."""
    with on_threads(function, MOST_IN_MEMORY) as spread:
        yield from spread(runs(count, max(VALUES_AT_ONCE // max(size, 1), least)))

"""Work on this machine's cores, in pieces small enough to fit a cache and to notice Ctrl-C."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import numba

from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.interrupts import uninterrupted

Map = Callable[[Iterable[Any]], Iterator[Any]]
VALUES_AT_ONCE = 65_536  # half a megabyte, which fits a core's cache
MOST_IN_MEMORY = 4  # pieces; each has large temporaries, and more would only wait on memory


def n_threads() -> int:
    return numba.config.NUMBA_NUM_THREADS


@contextlib.contextmanager
def on_threads(function: Callable[[Any], Any], most: int | None = None) -> Iterator[Map]:
    """Give a way to map `function` over a thread for each core. Ctrl-C drops waiting tasks."""
    team = _Team(function, min(n_threads(), most or n_threads()))
    with one_blas_thread():
        try:
            yield team.map
        finally:
            team.stop()


class _Team:
    """Threads that work beside the caller, since waking it for each result would cost a core.

    They share simple queues. A Future is slower, and holds a lock that Ctrl-C can strand.
    """

    def __init__(self, function: Callable[[Any], Any], size: int) -> None:
        self._function, self._size = function, size
        self._helpers: list[Thread] = []
        self._waiting: SimpleQueue[tuple[int, Any] | None] = SimpleQueue()
        self._finished: SimpleQueue[tuple[int, Any] | BaseException] = SimpleQueue()

    def map(self, items: Iterable[Any]) -> Iterator[Any]:
        tasks, done = list(enumerate(items)), dict[int, Any]()
        while len(self._helpers) + 1 < min(self._size, len(tasks)):
            with uninterrupted():
                (helper := Thread(target=self._help, daemon=True)).start()
                self._helpers.append(helper)
        for task in tasks:
            self._waiting.put(task)
        for index in range(len(tasks)):
            while index not in done:
                if self._finished.empty() and (own := self._take()):
                    done[own[0]] = self._function(own[1])
                elif isinstance(result := self._finished.get(), BaseException):
                    raise result
                else:
                    done[result[0]] = result[1]
            yield done.pop(index)

    def stop(self) -> None:
        while self._take():
            pass
        for _ in self._helpers:
            self._waiting.put(None)
        for helper in self._helpers:
            helper.join()

    def _take(self) -> tuple[int, Any] | None:
        try:
            return self._waiting.get_nowait()
        except Empty:
            return None

    @one_blas_thread()  # MKL and OpenMP builds keep a limit for each thread
    def _help(self) -> None:
        while task := self._waiting.get():
            try:
                self._finished.put((task[0], self._function(task[1])))
            except BaseException as error:
                self._finished.put(error)


def runs(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def in_pieces[T](
    function: Callable[[slice], T], count: int, size: int, least: int = 1
) -> Iterator[T]:
    """Apply `function` in order to runs of `count` things that hold `size` values each."""
    pieces = runs(count, max(VALUES_AT_ONCE // max(size, 1), least))
    if len(pieces) == 1:
        yield function(pieces[0])
        return
    with on_threads(function, MOST_IN_MEMORY) as spread:
        yield from spread(pieces)

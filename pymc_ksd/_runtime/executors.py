"""Send work to an executor that the caller gave."""

import contextlib
import functools
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.processes import can_fork, on_processes
from pymc_ksd._runtime.threads import Map, on_threads, runs
from pymc_ksd.errors import KSDError

KEPT_BY_WORKER = 3  # a model and the two passes over pairs
MESSAGE_BYTES = 2**28  # well within the largest message that Dask's scheduler takes

_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)
_call: ContextVar[contextlib.ExitStack | None] = ContextVar("call", default=None)
_one_download_at_a_time = threading.Lock()
_worker = threading.local()  # a compiled model is not safe to share between threads


@dataclass(frozen=True)
class _Parcel:
    """A pickled function: the bytes themselves, or the Dask variables that hold them."""

    parts: list[Any] = field(compare=False, repr=False)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, function: Callable[[Any], Any], executor: Executor) -> _Parcel:
        payload, library = cloudpickle.dumps(function), type(executor).__module__
        if not library.startswith("distributed."):
            return cls([payload])
        from distributed import Variable

        client = vars(executor)["_client"]
        if client.status != "running":
            raise KSDError(f"The Dask client is {client.status}. Start one, and pass its executor.")
        # The scheduler keeps it, so a worker fetches it once, whichever others are lost.
        parcel = cls([])
        for run in runs(len(payload), MESSAGE_BYTES):
            parcel.parts.append(variable := Variable(client=client))
            weakref.finalize(parcel, variable.delete)
            variable.set(payload[run])
        return parcel


@contextlib.contextmanager
def using(executor: Executor | None) -> Iterator[None]:
    """Send the model's evaluations and the tiles within this block to `executor`."""
    if not (executor is None or isinstance(executor, Executor)):
        raise KSDError(
            f"executor is a {type(executor).__name__}. Give a concurrent.futures.Executor; "
            "for Dask, client.get_executor()."
        )
    with contextlib.ExitStack() as call:
        call.callback(_executor.reset, _executor.set(executor))
        call.callback(_call.reset, _call.set(call))
        yield


def on_own_workers(function: Callable[[Any], Any]) -> Map | None:
    """Start workers that last until the enclosing `using` block ends, if that can be done."""
    call = _call.get()
    return call.enter_context(on_processes(function)) if call and can_fork() else None


def on_executor(function: Callable[[Any], Any]) -> Map | None:
    """Return a way to map `function` over the caller's executor, or None if there is none."""
    executor = _executor.get()
    if executor is None:
        return None
    parcel = _Parcel.of(function, executor)

    def spread(items: Iterable[Any]) -> Iterator[Any]:
        futures = [executor.submit(_run, parcel, item) for item in items]
        try:
            for future in futures:
                yield future.result()
        finally:
            for future in futures:
                future.cancel()

    return spread


@contextlib.contextmanager
def in_parallel(function: Callable[[Any], Any]) -> Iterator[Map]:
    """Map over the executor, or else over this machine's cores."""
    if spread := on_executor(function):
        yield spread
    else:
        with on_threads(function) as spread:
            yield spread


def _run(parcel: _Parcel, item: Any) -> Any:
    opened = vars(_worker).setdefault("opened", functools.lru_cache(KEPT_BY_WORKER)(_open))
    with one_blas_thread():
        return opened(parcel)(item)


def _open(parcel: _Parcel) -> Callable[[Any], Any]:
    with _one_download_at_a_time:
        return cloudpickle.loads(_download(parcel))


@functools.lru_cache(KEPT_BY_WORKER)
def _download(parcel: _Parcel) -> bytes:
    # A variable that is missing belongs to a call that has ended, so waiting would only block.
    return b"".join(p if isinstance(p, bytes) else p.get(timeout=0) for p in parcel.parts)

"""Keep BLAS's threads out of the way. Idle ones spin, and starve any others."""

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it can be limited)
from threadpoolctl import LibController, ThreadpoolController

# Limits are process-wide, so the first thread sets one and the last one lifts it.
_lock = threading.Lock()
_holders: defaultdict[LibController, set[int]] = defaultdict(set)
_usual: dict[LibController, int] = {}


@functools.cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def one_blas_thread(spare_scipy: bool = False) -> Iterator[None]:
    """Hold BLAS to one thread. `spare_scipy` leaves SciPy's, which models use for large data."""
    thread = threading.get_ident()
    wanted = (lib for lib in _libraries() if not spare_scipy or "numpy" in lib.filepath)
    held = [library for library in wanted if thread not in _holders[library]]
    try:
        with _lock:
            for library in held:
                if not _holders[library]:
                    _usual[library] = library.get_num_threads()
                _holders[library].add(thread)
                library.set_num_threads(1)
        yield
    finally:
        try:
            _release(held, thread)
        except KeyboardInterrupt:  # or the user's BLAS would keep to one thread for good
            _release(held, thread)
            raise


def _release(libraries: list[LibController], thread: int) -> None:
    with _lock:
        for library in libraries:
            if _holders[library] == {thread}:
                library.set_num_threads(_usual[library])
            _holders[library].discard(thread)

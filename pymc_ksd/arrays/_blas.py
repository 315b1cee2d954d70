"""Keep BLAS's threads out of the way. Idle ones spin, and starve any others."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it can be limited)
from threadpoolctl import LibController, ThreadpoolController

# Limits are process-wide, so the first caller sets one and the last one lifts it.
_lock = threading.Lock()
_holders: Counter[LibController] = Counter()
_usual: dict[LibController, int] = {}


@functools.cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def one_blas_thread(spare_scipy: bool = False) -> Iterator[None]:
    """Hold BLAS to one thread. `spare_scipy` leaves SciPy's, which models use for large data."""
    held = [lib for lib in _libraries() if not spare_scipy or "numpy" in lib.filepath]
    with _lock:
        for library in held:
            if not _holders[library]:
                _usual[library] = library.get_num_threads()
                library.set_num_threads(1)
        _holders.update(held)
    try:
        yield
    finally:
        with _lock:
            _holders.subtract(held)
            for library in held:
                if not _holders[library]:
                    library.set_num_threads(_usual[library])

"""Keep BLAS's threads out of the way. Idle ones spin, and starve any others."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it can be limited)
from threadpoolctl import ThreadpoolController

from pymc_ksd._runtime.interrupts import uninterrupted

_lock = threading.Lock()  # or one thread could take another's limit for the usual number


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread(spare_scipy: bool = False) -> Iterator[None]:
    """Hold BLAS to one thread. `spare_scipy` leaves SciPy's, which models use for large data."""
    # Only the thread that set a limit can lift it, so a library that has one is left alone.
    wanted = (lib for lib in _blas().lib_controllers if not spare_scipy or "numpy" in lib.filepath)
    with contextlib.ExitStack() as limit:
        with _lock:
            if paths := [library.filepath for library in wanted if library.num_threads != 1]:
                with uninterrupted():
                    limit.enter_context(_blas().select(filepath=paths).limit(limits=1))
        try:
            yield
        finally:
            if paths:
                with uninterrupted():  # or the user's BLAS could keep to one thread for good
                    limit.close()

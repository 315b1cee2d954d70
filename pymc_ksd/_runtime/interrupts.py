"""Let Ctrl-C end a call as a KeyboardInterrupt, wherever it lands."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until this short block ends. As a thread starts, it can strand a lock."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    caught = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if caught:
            usual(*caught[0])


@contextlib.contextmanager
def unwrapping_interrupts() -> Iterator[None]:
    """Numba turns Ctrl-C into a SystemError when it lands as compiled code returns an array."""
    try:
        yield
    except SystemError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise

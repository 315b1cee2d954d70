"""A progress bar that appears only once work proves long."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

from rich.progress import Progress, TaskID, TimeElapsedColumn

PATIENCE = 0.5  # seconds; a bar that only flickers is noise

_wanted = ContextVar("progressbar", default=False)


@contextlib.contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextlib.contextmanager
def advancing(description: str) -> Iterator[Callable[[float], None]]:
    """Give a function that takes the share done, for a bar if the caller is `showing_progress`."""
    started, bars = time.monotonic(), list[tuple[Progress, TaskID]]()
    with contextlib.ExitStack() as stack:

        def show(share: float) -> None:
            if not bars and _wanted.get() and time.monotonic() - started > PATIENCE:
                bar = Progress(*Progress.get_default_columns(), TimeElapsedColumn())
                bars.append((stack.enter_context(bar), bar.add_task(description, total=1)))
                stack.callback(show, 1)  # work may end early
            for bar, task in bars:
                bar.update(task, completed=share)

        yield show


def track[T](steps: Sequence[T], description: str) -> Iterator[T]:
    """Yield the steps, with such a bar."""
    with advancing(description) as show:
        for done, step in enumerate(steps):
            show(done / len(steps))
            yield step

"""A progress bar that appears only once work proves long."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from rich.progress import Progress, TimeElapsedColumn

from pymc_ksd._types import T

PATIENCE = 0.5  # seconds; a bar that only flickers is noise

_wanted = ContextVar("progressbar", default=False)


@contextlib.contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def track(steps: Sequence[T], description: str) -> Iterator[T]:
    """Yield the steps, with a bar if the caller is `showing_progress`."""
    started = time.monotonic()
    for done, step in enumerate(steps):
        if _wanted.get() and time.monotonic() - started > PATIENCE:
            with Progress(*Progress.get_default_columns(), TimeElapsedColumn()) as bar:
                task = bar.add_task(description, total=len(steps), completed=done)
                try:
                    for rest in steps[done:]:
                        yield rest
                        bar.advance(task)
                finally:
                    bar.update(task, completed=len(steps))  # work may end early
            return
        yield step

"""A progress bar that appears only once work proves long."""

import time
from collections.abc import Iterator, Sequence

from rich.progress import Progress, TimeElapsedColumn

from pymc_ksd.arrays._types import T, Track, silently

PATIENCE = 0.5  # seconds


def tracker(progressbar: bool) -> Track:
    return _show_progress if progressbar else silently


def _show_progress(steps: Sequence[T], description: str, /) -> Iterator[T]:
    started = time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - started > PATIENCE:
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

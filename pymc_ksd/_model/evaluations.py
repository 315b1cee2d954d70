"""Decide, in the course of one call, how and where a density is evaluated."""

import math
import time

import numpy as np

from pymc_ksd._model.density import Density
from pymc_ksd._model.evaluators import Batch, Batched, Evaluator
from pymc_ksd._runtime.executors import on_executor, on_own_workers
from pymc_ksd._runtime.threads import MOST_IN_MEMORY, n_threads, on_threads, runs
from pymc_ksd._types import Array

POINTS_PER_TASK = 16  # few enough for Ctrl-C to be noticed
SLOW_GRADIENT, PATIENCE = 3e-4, 0.1  # seconds for one, and in all; a worker starts in about 0.03


class Evaluations:
    """Begins on NumPy, and compiles once NumPy would have cost as much as compiling does.

    That loses at most half the time, however much work follows. Each call begins afresh, and no
    clock has a say in it, so one seed always meets the same rounding.
    """

    def __init__(self, density: Density) -> None:
        self.density, self.count = density, 0
        self._spent = self._slow_seconds = 0.0  # on NumPy, and on slow gradients
        self._use(density.batched or density.compiled)

    def expect(self, n_points: int) -> None:
        """Compile now, if so many more points would repay it."""
        now = self.evaluator
        if isinstance(now, Batched) and self._spent + now.seconds(n_points) > now.compiling_seconds:
            self._use(self.density.compiled)

    def __call__(self, points: Array, discrete: Array) -> tuple[Array, Array]:
        """Return log densities and scores; NaN where the model cannot be evaluated."""
        self.expect(len(points))
        self.count += len(points)
        if isinstance(self.evaluator, Batched):
            found = self._on_numpy(self.evaluator, points, discrete)
        else:
            found = self._compiled(points, discrete)
        logp, scores = zip((np.empty(0), np.empty((0, points.shape[1]))), *found, strict=True)
        return np.concatenate(logp), np.concatenate(scores)

    @property
    def batch_size(self) -> int:
        """How many points to pass at once, to keep workers busy and a progress bar moving."""
        if isinstance(self.evaluator, Batched):
            return 32 * self.evaluator.rows_at_once
        return 64 if self._spread is None else 32 * POINTS_PER_TASK

    def _on_numpy(self, batched: Batched, points: Array, discrete: Array) -> list[Batch]:
        self._spent += batched.seconds(len(points))
        # The same batches wherever they go, or rounding would differ.
        batches = _batches(points, discrete, batched.rows_at_once)
        if self._spread:
            return list(self._spread(batches))
        if len(batches) == 1 or not batched.thread_safe:
            return list(map(batched, batches))
        with on_threads(batched, MOST_IN_MEMORY) as spread:
            return list(spread(batches))

    def _compiled(self, points: Array, discrete: Array) -> list[Batch]:
        if self._spread and len(points) >= self._least_spread:
            size = min(math.ceil(len(points) / n_threads()), POINTS_PER_TASK)
            return list(self._spread(_batches(points, discrete, size)))
        started, found = time.perf_counter(), self.evaluator((points, discrete))
        if self._may_fork and len(points) > 1:
            self._watch(time.perf_counter() - started, len(points))
        return [found]

    def _use(self, evaluator: Evaluator) -> None:
        self.evaluator, evaluator.last_error = evaluator, None
        self._spread, self._least_spread = on_executor(evaluator), 1
        self._may_fork = evaluator.may_fork and not self._spread

    def _watch(self, seconds: float, count: int) -> None:
        """Call in the other cores once gradients prove slow. The results stay the same."""
        # The first call's time may be that of compiling, so it counts for little.
        self._slow_seconds += min(seconds, PATIENCE / 2) * (seconds > SLOW_GRADIENT * count)
        if self._slow_seconds > PATIENCE:
            self._spread, self._least_spread = on_own_workers(self.evaluator), 2
            self._may_fork = False


def _batches(points: Array, discrete: Array, size: int) -> list[Batch]:
    return [(points[run], discrete[run]) for run in runs(len(points), size)]

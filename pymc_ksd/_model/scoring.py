"""From traces and a model to unconstrained draws and their scores."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_ksd._model.bambi import as_sampled
from pymc_ksd._model.density import Density, density_of
from pymc_ksd._model.mismatch import StoredLogp, changed_data
from pymc_ksd._model.reading import Draws, read_draws
from pymc_ksd._model.scored import Free, Scored, spot_rows
from pymc_ksd._model.structure import is_continuous, pymc_model
from pymc_ksd._model.transforms import describe, valid_transform
from pymc_ksd._model.unconstrain import constrain, refuse, unconstrain, value_variable
from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import by_chain_and_draw
from pymc_ksd.arrays._input import MAX_MAGNITUDE
from pymc_ksd.arrays._rows import each_row
from pymc_ksd.arrays._threads import runs
from pymc_ksd.arrays._types import Array, Track
from pymc_ksd.errors import KSDError, TraceMismatchError


@dataclass(frozen=True)
class Source:
    """A trace's draws, with what it says about the model that made it."""

    draws: Draws
    stored: StoredLogp | None
    changed: TraceMismatchError | None

    @classmethod
    def read(cls, trace: Trace, model: Any, check_model: bool) -> "Source":
        backend = pymc_model(model)
        posterior = as_sampled(by_chain_and_draw(get_group(trace, "posterior")), model)
        stored = StoredLogp.find(trace, posterior, backend) if check_model else None
        changed = changed_data(trace, backend) if check_model else None
        # Predictions can overwrite the stored data, so log densities that match have the last word.
        if changed and stored is None:
            raise changed
        with _blaming(changed):
            return cls(read_draws(trace, posterior, backend), stored, changed)


@contextlib.contextmanager
def _blaming(changed: TraceMismatchError | None) -> Iterator[None]:
    """Report changed data as the cause of any fault in the draws."""
    try:
        yield
    except KSDError:
        if changed:
            raise changed from None
        raise


class Scorer:
    """Scores any number of one model's traces in one space, and compiles once."""

    def __init__(
        self,
        model: Any,
        sources: Sequence[Source],
        compile_kwargs: Mapping[str, Any] | None,
        track: Track,
    ) -> None:
        self._model = backend = pymc_model(model)
        self._compile_kwargs, self._track = compile_kwargs or {}, track
        self._own = {rv.name: backend.rvs_to_transforms[rv] for rv in backend.free_RVs}
        self._valid = self._own | {
            rv.name: valid_transform(
                rv, self._own[rv.name], [s.draws.values[rv.name] for s in sources]
            )
            for rv in backend.free_RVs
            if is_continuous(rv)
        }
        self._densities: dict[bool, Density] = {}

    def score(self, source: Source) -> Scored:
        with _blaming(source.changed):
            scored = self._score(source.draws, self._valid)
            if source.stored is not None:
                # The sampler recorded its log density under the model's own transforms.
                same = self._valid == self._own
                source.stored.require_match(
                    scored if same else self._score(source.draws, self._own)
                )
        return scored

    def gives(self, source: Source, spot_logp: Sequence[float]) -> bool:
        """Whether `Scored.spot_logp` would be as given, at the cost of those few draws alone."""
        *_, density, points, integers = self._unconstrained(source.draws, self._valid)
        rows = spot_rows(len(points))
        logp = density(points[rows], integers[rows])[0]
        return np.allclose(logp, spot_logp, rtol=64 * density.epsilon, atol=1e-6)

    def _score(self, draws: Draws, transforms: Mapping[str, Any]) -> Scored:
        continuous, discrete, density, points, integers = self._unconstrained(draws, transforms)
        logp, scores = np.empty(len(points)), np.empty(points.shape)
        with density.blas_threads():
            for batch in self._track(runs(len(points), density.batch_size), "Scoring draws"):
                logp[batch], scores[batch] = density(points[batch], integers[batch])
        _require_finite(density, points, integers, logp, scores, draws.posterior)
        return Scored(
            draws.posterior, continuous, discrete, density, points, integers, logp, scores
        )

    def _unconstrained(
        self, draws: Draws, transforms: Mapping[str, Any]
    ) -> tuple[dict[str, Free], dict[str, Free], Density, Array, Array]:
        """Return the continuous and discrete variables, their density, and the rows of each."""
        model, values = self._model, {}
        continuous: dict[str, Free] = {}
        discrete: dict[str, Free] = {}
        for rv in model.free_RVs:
            transform = transforms[rv.name]
            value_name = value_variable(rv, transform).name
            stored = draws.unconstrained.get(value_name)
            rows = unconstrain(model, rv, transform, draws.values, stored, draws.posterior)
            values[rv.name] = rows
            if rows.size:
                backward = functools.partial(_backward, model, rv, draws, rows)
                tested = describe(rv, transform, rows.shape[1:], backward)
                kind = continuous if is_continuous(rv) else discrete
                kind[rv.name] = Free(value_name, draws.labelled[rv.name], transform, tested)

        if (own := transforms is self._own) not in self._densities:
            shapes = {name: rows.shape[1:] for name, rows in values.items()}
            self._densities[own] = density_of(model, transforms, shapes, self._compile_kwargs)
        density = self._densities[own]
        n_draws = len(rows)
        points, integers = (
            np.hstack(
                [np.empty((n_draws, 0)), *(values[name].reshape(n_draws, -1) for name in kind)]
            )
            for kind in (continuous, discrete)
        )
        return continuous, discrete, density, points, integers.astype(np.int64)


def score_trace(
    trace: Trace,
    model: Any,
    check_model: bool,
    compile_kwargs: Mapping[str, Any] | None,
    track: Track,
) -> Scored:
    source = Source.read(trace, model, check_model)
    return Scorer(model, [source], compile_kwargs, track).score(source)


def _backward(
    model: pm.Model, rv: Any, draws: Draws, rows: Array, transform: Any, u: float
) -> Array:
    first = {name: array[:1] for name, array in draws.values.items()}
    return constrain(model, rv, transform, np.full_like(rows[:1], u), first)[0]


def _require_finite(
    density: Density,
    points: Array,
    discrete: Array,
    logp: Array,
    scores: Array,
    posterior: xr.Dataset,
) -> None:
    impossible = ~np.isfinite(logp)
    if impossible.any():
        row = int(impossible.argmax())
        terms = density.terms(points[row], discrete[row])
        names = ", ".join(name for name, term in terms.items() if not np.isfinite(term))
        cause = f" PyTensor said: {str(density.last_error).splitlines()[:1]}"
        refuse(
            impossible,
            posterior,
            f"The log density{names and f' of {names}'} is {logp[row]}",
            "Check that this is the model and the data that were sampled, and that the draws keep "
            "to its support. If a prior is so sharp at a bound that PyMC's log density underflows, "
            "the sampler is not at fault: use a milder prior."
            + (cause if density.last_error else ""),
        )
    largest = [
        each_row(lambda rows: np.abs(rows).max(axis=1, initial=0), v) for v in (scores, points)
    ]
    refuse(
        ~(np.maximum(*largest) < MAX_MAGNITUDE),
        posterior,
        "The score is NaN or overflows",
        "If the fit diverged, fit again. Otherwise look in the model for a gradient that is "
        "undefined, such as that of sqrt(0) or of the unused branch of a switch.",
    )

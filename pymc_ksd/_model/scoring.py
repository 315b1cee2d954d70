"""From traces and a model to a Target, and to unconstrained draws with their scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_ksd._arguments import MAX_MAGNITUDE, as_mapping
from pymc_ksd._chains.sample import Sample
from pymc_ksd._model.coding import Coding, own_codings
from pymc_ksd._model.density import density_of
from pymc_ksd._model.elements import describe
from pymc_ksd._model.evaluations import Evaluations
from pymc_ksd._model.posteriors import Posteriors
from pymc_ksd._model.reading import Reading, blaming, read
from pymc_ksd._model.structure import is_continuous, pymc_model
from pymc_ksd._model.target import target_of_model, with_index_ranges
from pymc_ksd._model.transforms import valid_coding
from pymc_ksd._model.unconstrain import refuse, unconstrain
from pymc_ksd._runtime.blas import one_blas_thread
from pymc_ksd._runtime.progress import advancing
from pymc_ksd._runtime.rows import Rows, each_row, spaced
from pymc_ksd._target.target import Target
from pymc_ksd._trace.containers import Trace
from pymc_ksd._trace.scored import Naming, Scored
from pymc_ksd._types import Array

N_SPOTS = 16


class Scorer:
    """Scores any number of one model's traces in one space, and builds its density once."""

    def __init__(
        self, model: Any, readings: Sequence[Reading], compile_kwargs: Mapping[str, Any] | None
    ) -> None:
        self._given, self._model = model, (backend := pymc_model(model))
        self._compile_kwargs = as_mapping(compile_kwargs, "compile_kwargs")
        self._own = own_codings(backend)
        some = {
            name: np.concatenate([r.values[name][spaced(r.n_draws, 4000)] for r in readings])
            for name in self._own
        }
        self._valid = {
            name: valid_coding(coding, some) if is_continuous(coding.rv) else coding
            for name, coding in self._own.items()
        }
        self._evaluations: dict[bool, Evaluations] = {}

    def score(self, reading: Reading) -> Scored:
        with blaming(reading.changed):
            scored = self._score(reading, self._valid)
            if reading.stored is not None:
                # The sampler recorded its log density under the model's own transforms.
                same = self.keeps_transforms
                reading.stored.require_match(scored if same else self._score(reading, self._own))
        return scored

    def unscored(self, reading: Reading) -> Scored:
        """Score only the few draws that it takes to notice another model. The scores are zero."""
        if reading.stored is not None:
            self.score(reading.head(N_SPOTS))
        target, namings, _, points, integers = self._unconstrained(reading, self._valid)
        chains, unknown = (
            reading.posterior.get_index("chain").to_numpy(),
            np.full(len(points), np.nan),
        )
        sample = Sample.of(points, integers, unknown, points, chains).without_scores()
        return Scored(sample, target, reading.posterior, namings, reading.sources)

    def posteriors(self, reading: Reading, target: Target) -> Posteriors:
        return Posteriors(self._given, self._valid, target.layout, reading)

    @property
    def n_evaluations(self) -> int:
        return sum(each.count for each in self._evaluations.values())

    @property
    def keeps_transforms(self) -> bool:
        return self._valid == self._own

    def gives(self, reading: Reading, spot_logp: Sequence[float]) -> bool:
        """Whether the log density at the `spots` is as given, at the cost of those draws alone."""
        target, _, _, points, integers = self._unconstrained(reading, self._valid)
        logp = target.at(spots(points), spots(integers)).logp
        return np.allclose(logp, spot_logp, 64 * target.epsilon, 1e-6, equal_nan=True)

    def _score(self, reading: Reading, codings: Mapping[str, Coding]) -> Scored:
        target, namings, evaluate, points, integers = self._unconstrained(reading, codings)
        logp, scores = np.empty(len(points)), np.empty(points.shape)
        batch = slice(0, 0)
        evaluate.expect(len(points))
        with one_blas_thread(spare_scipy=target.much_data), advancing("Scoring draws") as show:
            while batch.stop < len(points):
                batch = slice(batch.stop, batch.stop + evaluate.batch_size)
                show(batch.start / len(points))
                logp[batch], scores[batch] = evaluate(points[batch], integers[batch])
        chains = reading.posterior.get_index("chain").to_numpy()
        sample = Sample.of(points, integers, logp, scores, chains)
        _require_finite(evaluate, sample, reading.posterior)
        return Scored(sample, target, reading.posterior, namings, reading.sources)

    def _unconstrained(
        self, reading: Reading, codings: Mapping[str, Coding]
    ) -> tuple[Target, dict[str, Naming], Evaluations, Array, Array]:
        """The last two results are the rows of the continuous values, and of the discrete ones."""
        model, values, namings, variables = self._model, {}, {}, []
        for name, coding in codings.items():
            stored = reading.unconstrained.get(coding.variable.name)
            rows = values[name] = unconstrain(coding, reading.values, stored, reading.posterior)
            if rows.size:
                variable, scales = describe(coding, rows.shape[1:], reading.values)
                if name in reading.centred:
                    scales = np.vectorize(lambda scale: scale.format("centred({})"))(scales)
                namings[name] = Naming(coding.variable.name, reading.labelled[name], scales)
                variables.append(variable)

        if (own := codings is self._own) not in self._evaluations:
            density = density_of(model, codings, values, self._compile_kwargs)
            self._evaluations[own] = Evaluations(density)
        evaluate, n_draws = self._evaluations[own], len(rows)
        target = target_of_model(model, codings, variables, evaluate)
        points, integers = (
            np.hstack(
                [np.empty((n_draws, 0)), *(values[v.name].reshape(n_draws, -1) for v in kind)]
            )
            for kind in (target.continuous.variables, target.discrete.variables)
        )
        integers = integers.astype(np.int64)
        target = with_index_ranges(target, points[:1], integers[:1])
        return target, namings, evaluate, points, integers


def score_traces(
    traces: Sequence[Trace], model: Any, check_model: bool, compile_kwargs: Any = None
) -> list[Scored]:
    readings = [read(trace, model, check_model) for trace in traces]
    return list(map(Scorer(model, readings, compile_kwargs).score, readings))


def spots(rows: Rows) -> Array:
    """Choose a few draws. Their log densities tell apart models that no hash of a graph can."""
    return rows[np.linspace(0, len(rows) - 1, N_SPOTS).astype(int)]


def _require_finite(evaluate: Evaluations, sample: Sample, posterior: xr.Dataset) -> None:
    points, discrete, logp, scores = vars(sample[:]).values()
    impossible = ~np.isfinite(logp)
    if impossible.any():
        row = int(impossible.argmax())
        error, terms = (
            evaluate.evaluator.last_error,
            evaluate.density.terms(points[row], discrete[row]),
        )
        names = ", ".join(name for name, term in terms.items() if not np.isfinite(term))
        cause = f" PyTensor said: {str(error).splitlines()[:1]}"
        refuse(
            impossible,
            posterior,
            f"The log density{names and f' of {names}'} is {logp[row]}",
            "Check that this is the model and the data that were sampled, and that the draws keep "
            "to its support. If a prior is so sharp at a bound that PyMC's log density underflows, "
            "the sampler is not at fault: use a milder prior." + (cause if error else ""),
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

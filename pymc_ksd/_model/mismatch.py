"""Tell from stored data and stored log densities whether a trace came from this model."""

import itertools
import warnings
from dataclasses import dataclass

import numpy as np
import pymc as pm
import xarray as xr

from pymc_ksd._model.internals import find_constants, find_observations
from pymc_ksd._model.structure import density_inputs, is_continuous, labels_of
from pymc_ksd._runtime.rows import by_rows
from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import SAMPLE_DIMS, aligned, ambiguous_dims, labelled
from pymc_ksd._trace.sampler import sampler_stats
from pymc_ksd._trace.scored import Scored
from pymc_ksd._types import Array
from pymc_ksd.errors import TraceMismatchError

SKIP = "To check draws that were edited or come from another model, pass check_model=False."
# With one of these beside it, NUTS saw the other variables only part-way through each draw.
OTHER_STEPS = {"accept", "accepted", "nstep_in", "scaling", "p_jump", "variable_inclusion"}
MAX_SUBSETS = 512  # every split of nine variables between two steps


def _data(model: pm.Model) -> dict[str, dict[str, Array]]:
    with warnings.catch_warnings(action="ignore"):  # about symbolic observations, which we skip
        return {"observed_data": find_observations(model), "constant_data": find_constants(model)}


def data_groups(model: pm.Model) -> dict[str, xr.Dataset]:
    return {
        group: xr.Dataset(
            {
                name: labelled(values, labels_of(model, name, values.shape), ())
                for name, values in arrays.items()
                if isinstance(values, np.ndarray | np.generic) and name not in model.coords
            }
        )
        for group, arrays in _data(model).items()
    }


def changed_data(trace: Trace, model: pm.Model) -> TraceMismatchError | None:
    """Return an error if data that the log density uses differ from those in the trace."""
    used = {variable.name for variable in density_inputs(model)}
    changed = [
        name
        for group, arrays in _data(model).items()
        for name, stored in get_group(trace, group).data_vars.items()
        if name in used and name in arrays and not _same(stored, arrays[name], model)
    ]
    if not changed:
        return None
    return TraceMismatchError(
        f"The model's data differ from those stored in the trace: {', '.join(map(str, changed))}. "
        f"If you called pm.set_data, set the fitted data again. {SKIP}"
    )


def _same(stored: xr.DataArray, current: Array, model: pm.Model) -> bool:
    if not isinstance(current, np.ndarray | np.generic):
        return True  # sparse data, which a trace does not hold in comparable form
    ways = [stored.values]
    if stored.size > 1 or current.size > 1:
        labels = labels_of(model, str(stored.name), current.shape)
        unsure = ambiguous_dims(stored.to_dataset(name="_"), model.coords)
        try:
            ways = [aligned(way, labels).values for way in (stored, stored.drop_vars(unsure))]
        except TraceMismatchError:
            return False
    return any(
        way.size == current.size
        and np.allclose(way.ravel(), current.ravel(), rtol=1e-6, atol=0, equal_nan=True)
        for way in ways
    )


@dataclass(frozen=True)
class StoredLogp:
    """The log density that the sampler recorded at each flattened draw."""

    values: Array
    epsilon: float

    @classmethod
    def find(cls, trace: Trace, posterior: xr.Dataset, model: pm.Model) -> StoredLogp | None:
        """Return None if the trace holds none that should equal the model's."""
        stats = sampler_stats(trace, posterior)
        stored = next((stats[name] for name in ("lp", "logp", "model_logp") if name in stats), None)
        if (
            stored is None
            or set(stored.dims) != set(SAMPLE_DIMS)
            or OTHER_STEPS & set(stats)
            or not all(is_continuous(rv) for rv in model.free_RVs)
            or "stan" in str(posterior.attrs.get("inference_library")).lower()  # other Jacobians
        ):
            return None
        values = stored.transpose(*SAMPLE_DIMS).values.ravel()
        if values.dtype.kind != "f" or not np.isfinite(values).all():
            return None
        dtypes = [values.dtype, *(array.dtype for array in posterior.data_vars.values())]
        epsilon = max(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")
        return cls(values.astype(float), epsilon)

    def require_match(self, scored: Scored) -> None:
        """Raise unless it equals the model's, up to a constant and NumPyro's sign."""
        logp, x, s = scored.sample.logp, scored.sample.draws, scored.sample.scores
        slopes = by_rows(lambda run: (np.abs(s[run]) * (np.abs(x[run]) + 1)).sum(axis=1), x)
        size = np.abs(logp) + np.concatenate(list(slopes))
        tolerance = 1e-4 + 8 * max(self.epsilon, scored.target.epsilon) * np.median(size)
        error = min(_spread(logp - self.values), _spread(logp + self.values))
        if error > tolerance and not self._taken_midway(scored, tolerance):
            raise TraceMismatchError(
                "The log densities stored in the trace differ from this model's, typically by "
                f"{error:.2g} beyond a constant. Since sampling, the priors, the likelihood, the "
                "data or the draws have changed. Pass the model that made the trace. If you "
                f"called pm.set_data, set the fitted data again. {SKIP}"
            )

    def _taken_midway(self, scored: Scored, tolerance: float) -> bool:
        """Whether NUTS ran before a custom step, and so saw some variables' previous values."""
        columns = scored.target.continuous.columns
        rows = np.linspace(1, len(self.values) - 1, 5).astype(int)
        sizes = sorted(range(1, len(columns)), key=lambda size: min(size, len(columns) - size))
        subsets = (runs for size in sizes for runs in itertools.combinations(columns, size))
        for runs in itertools.islice(subsets, MAX_SUBSETS):
            mixed = scored.sample[rows]
            for run in runs:
                mixed.points[:, run] = scored.sample.draws[rows - 1, run]
            logp = scored.target.at(mixed.points, mixed.discrete).logp
            if np.median(np.abs(logp - self.values[rows])) < tolerance:
                return True
        return False


def _spread(differences: Array) -> float:
    return float(np.median(np.abs(differences - np.median(differences))))

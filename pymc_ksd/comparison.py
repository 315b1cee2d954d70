"""Rank several traces of one model."""

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from pymc_ksd._arguments import as_kernel, as_mapping, as_seed, is_number
from pymc_ksd._check.case import Case
from pymc_ksd._check.pipeline import check
from pymc_ksd._check.ranking import biases
from pymc_ksd._check.report import CHOSEN_DRAWS
from pymc_ksd._model.reading import read
from pymc_ksd._model.scoring import Scorer
from pymc_ksd._model.structure import given_or_active, pymc_model
from pymc_ksd._runtime.executors import using
from pymc_ksd._runtime.progress import showing_progress
from pymc_ksd._trace.containers import Trace, as_trace
from pymc_ksd._trace.sampler import sampling_seconds
from pymc_ksd._trace.scored import were_chosen
from pymc_ksd._types import Seed
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

DISTINCT = 2.5  # standard errors; equal samplers differ by more about once in 80 times


def compare(
    traces: Mapping[str, Trace],
    *,
    model: Any = None,
    seconds: Mapping[str, float] | None = None,
    kernel: Kernel | None = None,
    random_seed: Seed = 0,
    check_model: bool = True,
    progressbar: bool = True,
    compile_kwargs: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Rank traces by how far their sampler is from the posterior, whatever their number of draws.

    Parameters
    ----------
    traces : dict of str to InferenceData or DataTree
    seconds : dict of str to float, optional
        The time that each took. The default is the time that a trace stores.
    model, kernel, random_seed, check_model, progressbar, compile_kwargs, executor
        As for `compute_ksd`.

    Returns
    -------
    pandas.DataFrame
        Best first. ``bias`` is the squared KSD that endless draws would have, in units of one exact
        draw's: 0.01 means never more accurate than 100 independent draws. It is unbiased, so it can
        be slightly negative. ``se`` is its standard error; ``diff`` and ``dse`` are the difference
        from the best and its standard error. ``tied_with`` names the traces that cannot be told
        apart from this one. ``p_value`` and ``stein_ess`` are those of `compute_ksd`. A trace
        that is too slow or too stuck for an ``se`` is tied with none. Unless it was found to be
        off, it has no bias either, and comes last.
    """
    if not isinstance(traces, Mapping) or not traces:
        raise KSDError('Give a dict of traces, such as {"nuts": idata, "advi": other}.')
    seconds = as_mapping(seconds, "seconds")
    if unknown := [
        name
        for name in seconds
        if name not in traces or not (is_number(seconds[name]) and seconds[name] > 0)
    ]:
        raise KSDError(f"seconds needs a trace's name and a positive time. Check {unknown}.")
    model, kernel, seed = given_or_active(model), as_kernel(kernel), as_seed(random_seed)
    pymc_model(model)  # its faults are not any one trace's

    readings, cases, reports = {}, [], []
    for name in sorted(traces, key=str):
        with _naming(name):
            trace = as_trace(traces[name])
            readings[name] = read(trace, model, check_model)
            if were_chosen(readings[name].posterior):
                raise KSDError(f"{CHOSEN_DRAWS} Compare the trace that they were chosen from.")
        seconds.setdefault(name, sampling_seconds(trace))
    scorer = Scorer(model, list(readings.values()), compile_kwargs)
    with using(executor), showing_progress(progressbar):
        for name, reading in readings.items():
            with _naming(name):
                scored = scorer.score(reading)
                cases.append(Case.of(scored.sample, scored.target, kernel, seed, None))
                reports.append(check(cases[-1]))
        table = pd.DataFrame(biases(cases, reports), list(readings), ["bias", "se"])
    table[["p_value", "stein_ess"]] = [(r.conclusion.p_value, r.stein_ess) for r in reports]
    # A negative estimate is only noise, and more noise should not win a tie.
    table = table.sort_values(["bias", "se"], key=lambda column: column.clip(0))
    bias, se = table["bias"].to_numpy(), table["se"].to_numpy()
    errors = np.hypot(se, se[:, None]) * (1 - np.eye(len(se)))
    tied = (np.abs(bias - bias[:, None]) <= DISTINCT * errors) & ~np.eye(len(se), dtype=bool)
    table = table.assign(
        rank=np.arange(len(table)),
        diff=bias - bias[0],
        dse=errors[0],
        tied_with=[", ".join(map(str, table.index[row])) for row in tied],
        seconds=pd.Series(seconds, dtype=float),
    )
    table["ess_per_second"] = table["stein_ess"] / table["seconds"]
    columns = "rank bias se diff dse tied_with p_value stein_ess seconds ess_per_second"
    return table[columns.split()]


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except KSDError as error:
        raise type(error)(f"In trace {name!r}: {error}") from None

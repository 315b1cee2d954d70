"""The result groups: how they are written, and how they are known to be current."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
import xxhash

from pymc_ksd._check.report import CHOSEN_DRAWS, Conclusion
from pymc_ksd._trace.containers import Trace, get_group
from pymc_ksd._trace.labels import as_text
from pymc_ksd.errors import KSDError

FORMAT_VERSION = 3
GROUPS = ("ksd", "ksd_variables", "ksd_elements", "ksd_marginals")
REFERENCE, PICTURE = "ksd_reference", "ksd_cause"  # present only where there is something to hold
OWN_NAMES = ("ksd_stat", "ksd_source", "ksd_quantile", "ksd_measured")
NO_IMPACT = {"impact": None, "least_tolerance": np.inf}


@dataclass(frozen=True)
class Results:
    """The four groups. `joint` holds the settings, in its attributes."""

    joint: xr.Dataset
    variables: xr.Dataset
    elements: xr.Dataset
    marginals: xr.Dataset

    @property
    def groups(self) -> dict[str, xr.Dataset]:
        return dict(zip(GROUPS, vars(self).values(), strict=True))

    @property
    def conclusion(self) -> Conclusion:
        p_value, attrs = self.joint["p_value"].item(), self.joint.attrs
        unchecked, skipped = tuple(self.setting("unchecked")), tuple(self.setting("skipped"))
        tolerance = self.setting("least_tolerance")
        return Conclusion(p_value, attrs["doubt"], attrs["declined"], unchecked, skipped, tolerance)

    @property
    def stat(self) -> str:
        return self.own("ksd_stat")

    def own(self, name: str) -> str:
        """Return one of `OWN_NAMES` as it is spelled here, where the user's names came first."""
        return self.setting("own_names").get(name, name)

    def with_settings(self, settings: Mapping[str, Any]) -> Results:
        return replace(self, joint=self.joint.assign_attrs(storable(settings)))

    def setting(self, name: str) -> Any:
        """Read a list or a mapping that was stored as JSON."""
        return json.loads(self.joint.attrs[name])


def storable(settings: Mapping[str, Any]) -> dict[str, str | int]:
    """Spell as JSON what netCDF's attributes cannot hold: bool, None, list, dict or huge int."""
    return {
        name: value
        if isinstance(value, str) or (type(value) is int and value < 2**63)
        else json.dumps(value)
        for name, value in settings.items()
    }


def trace_fingerprint(trace: Trace, names: Sequence[str]) -> str:
    """Hash these variables' draws and labels, in a way that a round trip through a file keeps."""
    posterior, digest = get_group(trace, "posterior"), xxhash.xxh3_128()
    for name in sorted(set(names) & set(posterior.data_vars)):
        array = posterior[name]
        labels = [list(as_text(array.get_index(dim))) for dim in array.dims]
        digest.update(json.dumps([name, array.dims, labels]).encode())
        digest.update(np.ascontiguousarray(array.values, dtype="<f8").data)
    return digest.hexdigest()


def find_results(trace: Trace) -> Results | None:
    """Return the results, unless they are absent or describe other draws."""
    results = Results(*(get_group(trace, name) for name in GROUPS))
    versions = {group.attrs.get("format_version", 0) for group in results.groups.values()}
    if max(versions) > FORMAT_VERSION:
        raise KSDError(
            f"These results have format version {max(versions)}, and this pymc-ksd reads up to "
            f"{FORMAT_VERSION}. Upgrade pymc-ksd, or call compute_ksd again."
        )
    if 0 in versions:
        return None
    current = trace_fingerprint(trace, results.setting("trace_variables"))
    fresh = all(group.attrs["trace_fingerprint"] == current for group in results.groups.values())
    for migrate in (_from_format_1, _from_format_2)[min(versions) - 1 :]:
        results = migrate(results)
    return results if fresh else None


def _from_format_1(results: Results) -> Results:
    """Fill in the attributes that format 2 added. The trace's own groups stay as they are."""
    declined, unchecked = results.joint.attrs["declined"], results.setting("unchecked")
    doubt = (
        "chosen"
        if declined == CHOSEN_DRAWS
        else "few"
        if declined
        else "untested" * bool(unchecked)
    )
    added = {"doubt": doubt, "skipped": [], "pairs": []}
    return results.with_settings(added)


def _from_format_2(results: Results) -> Results:
    added: dict[str, Any] = {
        "own_names": {},
        "asked": results.setting("reported"),
        "causes": [],
        **NO_IMPACT,
    }
    added["divergences"] = {"count": 0, "place": ""}
    return results.with_settings(added)


def require_results(trace: Trace) -> Results:
    results = find_results(trace)
    if results is None:
        fault = (
            "The draws have changed since the KSD results were computed"
            if GROUPS[0] in trace
            else "The trace has no KSD results"
        )
        raise KSDError(f"{fault}. Call pymc_ksd.compute_ksd(idata, model=model).")
    return results

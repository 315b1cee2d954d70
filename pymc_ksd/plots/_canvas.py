"""Panels that draw alike on matplotlib, bokeh and plotly."""

import html
import importlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from pymc_ksd._arguments import as_mapping
from pymc_ksd._trace.labels import without_midnight
from pymc_ksd.errors import KSDError

# A diameter in pixels, as each backend wants it.
MARKER_SIZE = {"matplotlib": lambda d: d * d / 2, "plotly": lambda d: d * d, "bokeh": lambda d: d}
GREY = "#888888"
VISUALS = "points", "line", "band", "text", "legend", "title", "xlabel", "ylabel"
WRAP_ARGUMENTS = {"col_wrap", "figure_kwargs", "aes", "color", "alpha", "marker", "linestyle"}
# Where to tick each decade, on an axis that spans more than so many.
TICKS = {2: [1.0], 1.2: [1.0, 3], 0.5: [1.0, 2, 5], 0: [1, 1.2, 1.5, 2, 3, 5, 8]}


def canvas(
    count: int,
    backend: str | None,
    size: tuple[float, float],
    columns: int,
    pc_kwargs: dict[str, Any],
) -> tuple[PlotCollection, list[Panel]]:
    """Lay out `count` panels of this size in inches."""
    settings = dict(pc_kwargs)
    given, visuals = (
        settings.pop("plot_collection", None),
        as_mapping(settings.pop("visuals", None), "visuals"),
    )
    aes_by_visuals = as_mapping(settings.pop("aes_by_visuals", None), "aes_by_visuals")
    backend = given.backend if given else backend or rcParams["plot.backend"]
    if backend not in MARKER_SIZE:
        raise KSDError(f"backend is {backend!r}. Give one of {list(MARKER_SIZE)}.")
    if unknown := sorted(settings.keys() - WRAP_ARGUMENTS):
        raise KSDError(
            f"This plot does not take {', '.join(unknown)}. It reads stored results; set its size "
            'with figure_kwargs={"figsize": (9, 4)}.'
        )
    if unknown := sorted({*visuals, *aes_by_visuals} - set(VISUALS)):
        raise KSDError(f"There is no visual {unknown[0]!r}. Choose from {list(VISUALS)}.")
    collection = given or _wrapped(count, backend, size, columns, settings)
    plots = collection.viz["plot"]
    arrays = plots.data_vars.values() if isinstance(plots, xr.DataTree) else [plots]
    targets = [target for array in arrays for target in array.values.ravel()]
    if len(targets) < count:
        raise KSDError(f"plot_collection has {len(targets)} plots, and this needs {count}.")

    def styles(index: int) -> dict[str, Any]:
        mapped = {
            name: collection.get_aes_kwargs(aes, "ksd", {"panel": index})
            for name, aes in aes_by_visuals.items()
        }
        own: dict[str, Any] = {
            name: {} if style is True else style for name, style in visuals.items()
        }
        return mapped | {
            name: style is not False and mapped.get(name, {}) | dict(style)
            for name, style in own.items()
        }

    return collection, [Panel(targets[index], backend, styles(index)) for index in range(count)]


def _wrapped(
    count: int, backend: str, size: tuple[float, float], columns: int, pc_kwargs: dict[str, Any]
) -> PlotCollection:
    columns = min(pc_kwargs.get("col_wrap", columns), count)
    figsize = size[0] * columns, size[1] * -(-count // columns)
    figure: dict[str, Any] = {"figsize": figsize, "figsize_units": "inches"}
    if backend == "matplotlib":
        figure["layout"] = "constrained"
    figure |= pc_kwargs.get("figure_kwargs", {})
    if backend != "matplotlib" and figure["figsize_units"] == "inches":
        width, height = figure["figsize"]
        margin = 100 * (backend == "plotly")
        figure |= {"figsize": (100 * width, 100 * height + margin), "figsize_units": "dots"}
    data = xr.Dataset({"ksd": ("panel", np.zeros(count))}, {"panel": np.arange(count)})
    settings = pc_kwargs | {"col_wrap": columns, "figure_kwargs": figure}
    return PlotCollection.wrap(data, cols=["panel"], backend=backend, **settings)


class Panel:
    """One plot. Log axes are drawn as logs with our own ticks, which every backend can show."""

    def __init__(self, target: Any, backend: str, styles: Mapping[str, Any]) -> None:
        self._target, self._backend, self._styles = target, backend, styles
        self._draw = importlib.import_module(f"arviz_plots.backend.{backend}")
        self.colours = list(self._draw.get_default_aes("color", 10, {}))

    def _show(self, visual: str, function: str, *data: Any, **style: Any) -> None:
        if (own := self._styles.get(visual, {})) is not False:
            getattr(self._draw, function)(*data, self._target, **style | own)

    def points(
        self, x: ArrayLike, y: ArrayLike, colour: Any, diameter: float = 8, alpha: float = 1.0
    ) -> None:
        style = {"color": colour, "size": MARKER_SIZE[self._backend](diameter), "alpha": alpha}
        self._show("points", "scatter", np.asarray(x), np.asarray(y), **style)

    def line(
        self, x: ArrayLike, y: ArrayLike, colour: Any, dashed: bool = False, width: float = 1.5
    ) -> None:
        dashes = self._draw.get_default_aes("linestyle", 2, {})[int(dashed)]
        x, y = np.asarray(x), np.asarray(y)
        self._show("line", "line", x, y, color=colour, linestyle=dashes, width=width)

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: Any, alpha: float
    ) -> None:
        x, low, high = (np.array(v, dtype=float) for v in np.broadcast_arrays(x, low, high))
        self._show("band", "fill_between_y", x, low, high, color=colour, alpha=alpha)

    def note(
        self, x: float, y: float, text: str, colour: Any, align: str = "left", visual: str = "text"
    ) -> None:
        self._show(visual, "text", x, y, self._as_text(text), color=colour, horizontal_align=align)

    def legend(self, x: float, top: float, step: float, keys: Sequence[Any], align: str) -> None:
        for line, (text, colour) in enumerate(keys):
            self.note(x, top - line * step, text, colour, align, "legend")

    def label(self, title: str = "", x: str = "", y: str = "") -> None:
        size = 13 if self._backend == "plotly" else 11
        for text, part in ((title, "title"), (x, "xlabel"), (y, "ylabel")):
            if text:
                self._show(part, part, self._as_text(text), size=size)

    def limits(self, axis: str, low: float, high: float) -> None:
        getattr(self._draw, f"{axis}lim")((float(low), float(high)), self._target)

    def ticks(self, axis: str, places: ArrayLike, labels: Sequence[str]) -> None:
        # Bokeh looks a label up by the spelling of its place, in which 2.0 is "2".
        spots = [int(v) if v == int(v) else v for v in np.asarray(places, dtype=float).tolist()]
        getattr(self._draw, f"{axis}ticks")(spots, [self._as_text(t) for t in labels], self._target)

    def log_axis(
        self, axis: str, logs: ArrayLike, before: float = 0.06, after: float = 0.06
    ) -> None:
        """Fit the axis to these base-10 logs, with margins, and tick it at round numbers."""
        finite = np.asarray(logs, dtype=float)[np.isfinite(logs)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        span = max(high - low, 0.2)
        low, high = (low + high - span) / 2 - before * span, (low + high + span) / 2 + after * span
        decades = np.arange(np.floor(low), np.ceil(high) + 1, max(round(span / 4), 1))
        steps = next(steps for least, steps in TICKS.items() if span > least)
        values = np.outer(10**decades, steps).ravel()
        values = values[(np.log10(values) >= low) & (np.log10(values) <= high)]
        self.ticks(axis, np.log10(values).round(9), [f"{value:,g}" for value in values])
        self.limits(axis, low, high)

    def _as_text(self, text: str) -> str:
        """Keep `$` and `<` from being read as mathematics or markup."""
        text = without_midnight(text)
        if self._backend == "matplotlib":
            return text.replace("$", r"\$")
        if self._backend == "plotly":
            return html.escape(text, quote=False).replace("$", "&#36;")
        return re.sub(r"[$\\]", "\\g<0>\u200b", text)  # splits MathJax's delimiters

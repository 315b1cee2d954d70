"""Plots show the results' own numbers and labels, on each backend."""

import matplotlib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base.labels import MapLabeller
from arviz_plots import PlotCollection
from helpers import make_trace

import pymc_ksd as pk

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore:More than 20 figures")
ODD = "Écija $1 <b>$"


@pytest.fixture(scope="module")
def checked():
    with pm.Model(coords={"site": [ODD, "plain"]}) as model:
        pm.Normal("x", dims="site")
        pm.Bernoulli("k", 0.5)
    rng = np.random.default_rng(0)
    draws = {"x": rng.normal([1, 0], [0.5, 1], (2, 1000, 2)), "k": rng.integers(2, size=(2, 1000))}
    return model, pk.compute_ksd(make_trace(draws, model), model=model)


@pytest.fixture(scope="module")
def plots(checked):
    model, trace = checked
    comparison = pk.compare({ODD: trace, "b": trace}, model=model, seconds={ODD: 2})
    spectrum = pk.spectrum(trace, model=model)
    return {
        "plot_ksd": trace,
        "plot_witness": trace,
        "plot_impact": trace,
        "plot_cause": trace,
        "plot_ksd_evolution": trace,
        "plot_compare": comparison,
        "plot_spectrum": spectrum,
    }


def axes(collection):
    figure = collection.viz["figure"].item()
    figure.canvas.draw()
    return figure.axes


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
@pytest.mark.parametrize("name", [name for name in dir(pk) if name.startswith("plot_")])
def test_each_plot_is_saved_on_each_backend(name, backend, plots, tmp_path):
    collection = getattr(pk, name)(plots[name], backend=backend)
    assert isinstance(collection, PlotCollection) and collection.backend == backend
    path = tmp_path / ("plot.png" if backend == "matplotlib" else "plot.html")
    collection.savefig(path)
    assert path.stat().st_size > 1000


def test_labels_stay_text(checked):
    _, trace = checked
    label = axes(pk.plot_ksd(trace, backend="matplotlib"))[0].get_yticklabels()[0]
    assert label.get_text() == r"x[Écija \$1 <b>\$]"
    figure = pk.plot_ksd(trace, backend="plotly").viz["figure"].item()
    assert figure.layout.yaxis.ticktext[0] == "x[Écija &#36;1 &lt;b&gt;&#36;]"


def test_plot_ksd_shows_the_chosen_elements_sizes(checked):
    _, trace = checked
    _, shift, ratio = axes(pk.plot_ksd(trace, var_names="x", coords={"site": ODD}))
    assert shift.collections[1].get_offsets()[:, 0].tolist() == pytest.approx([1], abs=0.05)
    assert 10 ** ratio.collections[1].get_offsets()[0, 0] == pytest.approx(0.5, abs=0.03)
    ticks = {tick.get_text(): tick.get_position()[0] for tick in ratio.get_xticklabels()}
    assert ticks["0.5"] == pytest.approx(np.log10(0.5))


def test_a_thousand_elements_get_few_labels_and_the_worst_is_one(rng):
    with pm.Model() as model:
        pm.Normal("x", shape=1000)
    x = rng.normal(np.arange(1000) == 617, size=(1, 300, 1000))
    trace = pk.compute_ksd(make_trace({"x": x}, model), model=model)
    labels = [label.get_text() for label in axes(pk.plot_ksd(trace))[0].get_yticklabels()]
    assert "x[617]" in labels and len(labels) <= 25


def test_plot_witness_puts_the_draws_and_the_posterior_where_they_are(checked):
    posterior, draws = axes(pk.plot_witness(checked[1], max_elements=1))[0].lines
    for line, mean in ((posterior, 0), (draws, 1)):
        x, density = line.get_data()
        assert np.trapezoid(x * density, x) == pytest.approx(mean, abs=0.1)


def test_bias_is_a_plateau_above_the_exact_line(checked):
    exact, chain = axes(pk.plot_ksd_evolution(checked[1], var_names="x", coords={"chain": 1}))[
        0
    ].lines
    assert np.polyfit(*exact.get_data(), 1)[0] == pytest.approx(-0.5)
    assert abs(np.polyfit(*chain.get_data(), 1)[0]) < 0.1


@pytest.mark.parametrize("plot", ["plot_ksd", "plot_witness", "plot_ksd_evolution"])
def test_stale_results_and_bad_choices_are_refused(plot, checked):
    _, trace = checked
    for data, arguments, pattern in [
        (trace.isel(draw=slice(50)), {}, "have changed"),
        (trace, {"coords": {"site": "nowhere"}}, "not in the results"),
        (trace, {"model": checked[0]}, "does not take model"),
        (trace, {"backend": "ascii"}, "backend"),
    ]:
        with pytest.raises(pk.KSDError, match=pattern):
            getattr(pk, plot)(data, **arguments)


def test_plot_impact_sets_each_interval_beside_the_posteriors(checked):
    posterior, draws = axes(pk.plot_impact(checked[1], var_names="x", coords={"site": ODD}))[
        0
    ].lines
    half = 1.6  # of an 89% interval; the draws are N(1, 0.5)
    assert list(posterior.get_xdata()) == [-1, 1]
    assert list(draws.get_xdata()) == pytest.approx([1 / half - 0.5, 1 / half + 0.5], abs=0.2)


def test_arvizs_own_arguments(checked):
    _, trace = checked
    first = pk.plot_ksd(
        trace,
        labeller=MapLabeller({"x": "effect"}),
        visuals={"title": False, "points": {"color": "red"}},
    )
    panel = axes(first)[1]
    assert axes(first)[0].get_yticklabels()[1].get_text() == "effect[plain]"
    assert not panel.get_title() and panel.collections[1].get_facecolor()[0].tolist() == [
        1,
        0,
        0,
        1,
    ]
    assert pk.plot_ksd(trace, plot_collection=first) is first and len(panel.collections) == 4

    mapped = pk.plot_ksd(trace, aes={"color": ["panel"]}, aes_by_visuals={"points": ["color"]})
    assert len({tuple(ax.collections[-1].get_facecolor()[0]) for ax in axes(mapped)}) == 3


def test_the_worst_of_many_are_named_each_variables_first(rng):
    with pm.Model(coords={"day": pd.date_range("2020-01-01", periods=61)}) as model:
        pm.Normal("x", dims="day")
        pm.Normal("scale")
    draws = {
        "x": rng.normal(3.0 * (np.arange(61) < 8), size=(1, 500, 61)),
        "scale": rng.normal(0.7, size=(1, 500)),
    }
    trace = pk.compute_ksd(make_trace(draws, model), model=model)
    labels = [label.get_text() for label in axes(pk.plot_ksd(trace))[0].get_yticklabels()]
    assert labels[1] == "scale" and {"x[2020-01-01]", "x[2020-01-02]", "46 others"} <= set(labels)
    assert axes(pk.plot_witness(trace))[1].get_xlabel() == "scale"

"""What we assume of each name that other packages do not promise to keep."""

import bambi
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from distributed import Client
from helpers import UNCOMPILED, from_groups
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, FunctionGraph, rewrite_graph

from benchmarks.sweep.formulas import table
from pymc_ksd._model import internals


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        scale = pm.Exponential("scale", 1)
        pm.Normal("y", pm.Data("x", [1.0, 2]), scale, observed=[3.0, 4])
    return model


def test_find_constants_and_find_observations(model):
    assert internals.find_constants(model)["x"].tolist() == [1, 2]
    assert internals.find_observations(model)["y"].tolist() == [3, 4]


def test_minibatch_op_has_the_data_first_and_the_stream_last():
    first, second = pm.Minibatch(np.arange(9.0), -np.arange(9.0), batch_size=2)
    assert isinstance(first.owner.op, internals.MinibatchOp)
    assert second.owner.inputs[second.index].eval(mode=UNCOMPILED)[1] == -1
    assert internals.find_rng_nodes([first]) == [first.owner.inputs[-1]]


def test_default_transform(model):
    assert internals.default_transform(model["scale"].owner.op, model["scale"]).name == "log"


def test_transformed_conditional_logp_and_replace_rvs_by_values(model):
    mappings = {"rvs_to_values": model.rvs_to_values, "rvs_to_transforms": model.rvs_to_transforms}
    point = {model.value_vars[0]: np.log(2.0)}
    (logp,) = internals.transformed_conditional_logp([model["scale"]], **mappings)
    assert logp.eval(point, mode=UNCOMPILED) == pytest.approx(np.log(2) - 2)
    (twice,) = internals.replace_rvs_by_values([2 * model["scale"]], **mappings)
    assert twice.eval(point, mode=UNCOMPILED) == pytest.approx(4)


def test_replace_vars_in_graphs_leaves_the_original(model):
    original = model["scale"] + 1
    (graph,) = internals.replace_vars_in_graphs(
        [original], {model["scale"]: pt.constant(2.0, dtype=float)}
    )
    assert graph.eval(mode=UNCOMPILED) == 3 and model["scale"] in original.owner.inputs


def test_rewrite_pregrad_stabilises():
    x = pt.scalar()
    stable = internals.rewrite_pregrad(pt.log(1 + pt.exp(x)))
    assert stable.eval({x: 1000.0}, mode=pytensor.compile.Mode("py", None)) == 1000


def test_io_connection_pattern_sees_through_a_use_of_the_shape():
    x = pt.vector()
    assert internals.io_connection_pattern([x], [x.sum(), pt.zeros_like(x).sum()]) == [
        [True, False]
    ]


def test_topo_constant_folding():
    graph = FunctionGraph(outputs=[pt.constant(2.0) + 1], clone=True)
    internals.topo_constant_folding.rewrite(graph)
    assert isinstance(graph.outputs[0], Constant)


@pytest.mark.parametrize(("check_bounds", "wanted"), [(True, -np.inf), (False, 1)])
def test_check_rewrites(check_bounds, wanted):
    x = pt.scalar()
    graph = pm.distributions.dist_math.check_parameters(x**2, x > 0)
    graph = rewrite_graph(
        graph, include=["fast_run", internals.CHECK_REWRITES[check_bounds]], exclude=["inplace"]
    )
    assert graph.eval({x: -1}, mode=UNCOMPILED) == wanted


def test_inline_ofg_node():
    x, y = pt.scalars("x", "y")
    (inlined,) = internals.inline_ofg_node(OpFromGraph([x], [pt.exp(x)])(y).owner)
    assert inlined.owner.op == pt.exp and inlined.owner.inputs == [y]


def test_import_func_from_string():
    name, n_inputs, _ = pt.sigmoid.scalar_op.nfunc_spec
    assert internals.import_func_from_string(name)(0.0) == 0.5 and n_inputs == 1


def test_array_indices():
    x, index = pt.matrix(), pt.lvector()
    assert internals.array_indices(x[index].owner)[0] is index
    assert internals.array_indices(x[1:, index].owner)[1] is index
    assert internals.array_indices((x + 1).owner) == ()


def test_bambi_tidy_and_bambi_terms():
    model = bambi.Model("y ~ x", data := table())
    model.build()
    posterior = xr.Dataset({name: (("chain", "draw"), [[1.0]]) for name in ("Intercept", "x")})
    tidied = internals.bambi_tidy(
        model, from_groups(posterior=posterior.assign_coords(chain=[0], draw=[0]))
    )
    assert tidied["posterior"]["Intercept"].item() == pytest.approx(1 - data["x"].mean())
    assert {"Intercept", "x"} <= {term.name for term in internals.bambi_terms(model)}


def test_dasks_executor_holds_its_client():
    with Client(n_workers=0, dashboard_address=None, host="127.0.0.1") as client:
        assert vars(client.get_executor())["_client"] is client

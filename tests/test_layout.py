"""Imports run one way, and each outside package is known to one layer only."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import pymc_ksd

ROOT = Path(pymc_ksd.__file__).parent
# A module may import from its own layer and from those before it.
LAYERS = [
    *("errors", "_types", "_runtime", "_elementary", "kernels", "_chains", "_stein", "_target"),
    *("_moves", "_modes", "_check", "_tools", "_arguments", "arrays", "_trace", "_model"),
    *("diagnostics", "comparison", "consequences", "refining", "postprocess", "testing", "plots"),
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import, which this test cannot follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): list(imports_of(path))
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def layer(name):
    return name.split(".")[1]


def ours(module):
    return [name for name in IMPORTS[module] if name.startswith("pymc_ksd.") and "__" not in name]


def test_no_layer_imports_a_later_one():
    place = LAYERS.index
    assert not [(m, n) for m in IMPORTS for n in ours(m) if place(layer(n)) > place(layer(m))]


def test_no_modules_import_each_other():
    graph = {m: {n if n in IMPORTS else n.rpartition(".")[0] for n in ours(m)} for m in IMPORTS}
    assert set(TopologicalSorter(graph).static_order()) >= set(IMPORTS)


@pytest.mark.parametrize("face", ["arrays", "plots"])
def test_a_public_packages_private_modules_stay_its_own(face):
    users = {layer(m) for m in IMPORTS for n in ours(m) if n.startswith(f"pymc_ksd.{face}._")}
    assert users == {face}


@pytest.mark.parametrize(
    ("packages", "layers"),
    [
        ({"pymc", "pytensor"}, {"_model"}),
        ({"arviz", "arviz_base", "arviz_plots"}, {"_trace", "plots"}),
        ({"threadpoolctl", "signal", "distributed", "rich"}, {"_runtime"}),
    ],
)
def test_outside_packages_keep_to_their_layers(packages, layers):
    users = {layer(m) for m, names in IMPORTS.items() for n in names if n.split(".")[0] in packages}
    assert users == layers

"""Imports run one way."""

import ast
import graphlib

import pytest
from support import ROOT, run_python

# From the bottom up. A module may import from its own layer and from those before it; the longest match places it.
LAYERS = [
    ["helpers"],
    ["symbolic"],
    ["interop"],
    ["util", "schedules", "updates", "helpers.waiting"],
    ["data", "dataset"],
    ["compiler.errors", "compiler.ir"],
    ["compiler.lower", "compiler.transforms", "compiler.plan"],
    ["compiler"],
    ["engines"],
    ["training"],
    ["base"],
    ["first_order", "adaptive", "solvers", "lbfgs"],
    ["fitting"],
    ["theano"],
    [""],
    ["cli", "__main__"],
]


def name_of(path):
    return ".".join(path.relative_to(ROOT / "downhill").with_suffix("").parts).removesuffix("__init__").rstrip(".")


PATHS = {name_of(path): path for path in sorted((ROOT / "downhill").rglob("*.py"))}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in PATHS.items()}


def imports_of(name):
    """Our modules, and the other packages, that a module imports: within functions and for types too."""
    ours, others = set(), set()
    for node in ast.walk(TREES[name]):
        if isinstance(node, ast.Import):
            others.update(each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            others.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            package = PATHS[name].parents[node.level - 1] / "__init__.py"
            source = ".".join(filter(None, [name_of(package), node.module]))
            named = (f"{source}.{each.name}".lstrip(".") for each in node.names)
            ours.update(each if each in PATHS else source for each in named)
    return ours, others


OURS, OTHERS = ({name: imports_of(name)[side] for name in PATHS} for side in (0, 1))


def is_within(name, package):
    return name == package or name.startswith(f"{package}.")


def layer_of(name):
    places = [(len(each), level) for level, layer in enumerate(LAYERS) for each in layer if is_within(name, each)]
    assert places, f"{name} needs a place in LAYERS"
    return max(places)[1]


def test_no_module_imports_from_a_layer_above():
    assert [(name, other) for name in PATHS for other in OURS[name] if layer_of(other) > layer_of(name)] == []


def test_there_are_no_cycles():
    assert set(graphlib.TopologicalSorter(OURS).static_order()) == set(PATHS)


@pytest.mark.parametrize(
    ("packages", "homes"),
    [
        ({"aesara", "pytensor", "theano", "downhill"}, ["symbolic"]),
        ({"llvmlite"}, ["engines.native"]),
        ({"jax"}, ["engines.jax", "symbolic.backends.jax_dispatch"]),
        ({"pymc", "pytensor_ml"}, ["interop", "fitting.pymc_models"]),
    ],
    ids=["libraries", "llvm", "jax", "models"],
)
def test_a_library_is_imported_in_its_own_place(packages, homes):
    importers = [name for name in PATHS if OTHERS[name] & packages]
    assert [name for name in importers if not any(is_within(name, home) for home in homes)] == []


def test_only_the_native_engine_loads_llvm():
    run_python("""
        import importlib, pkgutil, sys

        import downhill
        from downhill.symbolic.library import Mode, shared

        assert not [name for name in sys.modules if name.startswith(("downhill.engines.graph", "jax"))]
        for each in pkgutil.walk_packages(importlib.import_module("downhill.compiler").__path__, "downhill.compiler."):
            importlib.import_module(each.name)
        downhill.minimize(shared(1.0) ** 2, max_updates=1, engine="graph", mode=Mode("py", None), verbose=0)
        assert "llvmlite" not in sys.modules
        downhill.minimize(shared(1.0) ** 2, max_updates=1, verbose=0)
        assert "llvmlite" in sys.modules
    """)

"""Imports run one way, and what is known of the libraries and their ops stays in its place."""

import ast
import graphlib
import itertools
from collections import defaultdict

import pytest
from support import ROOT, run_python

# From the bottom up. A folder or a file may import from its own layer and from those before it.
LAYERS = [
    ["helpers", "pickles"],
    ["symbolic"],
    ["interop"],
    ["util", "schedules", "updates"],
    ["data"],
    ["compiler"],
    ["engines"],
    ["training"],
    ["base", "dataset"],
    ["first_order", "adaptive", "solvers", "lbfgs"],
    ["auto", "fitting", "sampling"],
    ["theano"],
    ["__init__"],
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


def crossings():
    """For each import, the folder in which the two modules part, and their files or folders there."""
    for name in PATHS:
        for other in OURS[name] - {name}:
            ours, theirs = (PATHS[each].relative_to(ROOT / "downhill").with_suffix("").parts for each in (name, other))
            depth = next(depth for depth, (a, b) in enumerate(zip(ours, theirs)) if a != b)
            yield ".".join(ours[:depth]), ours[depth], theirs[depth], f"{name} imports {other}"


def test_no_import_runs_up_a_layer():
    levels = {part: level for level, layer in enumerate(LAYERS) for part in layer}
    assert set(levels) == {name.partition(".")[0] or "__init__" for name in PATHS}
    assert [how for folder, ours, theirs, how in crossings() if not folder and levels[theirs] > levels[ours]] == []


def test_the_files_and_folders_of_each_folder_form_no_cycle():
    needs, examples = defaultdict(set), {}
    for folder, ours, theirs, how in crossings():
        needs[folder, ours].add((folder, theirs))
        examples[(folder, theirs), (folder, ours)] = how
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        pytest.fail("; ".join(examples[pair] for pair in itertools.pairwise(error.args[1])))


def test_the_library_is_reached_by_path_only_in_its_own_places():
    def reaches(tree):
        imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
        names = {each.name for node in imports if (node.module or "").endswith("library") for each in node.names}
        attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
        names |= {node.attr for node in attributes if getattr(node.value, "id", None) == "library"}
        return names & {"module", "linalg", "root"}

    outside = [name for name in PATHS if not is_within(name, "symbolic") and not is_within(name, "theano")]
    assert [name for name in outside if reaches(TREES[name])] == []


@pytest.mark.parametrize(
    ("packages", "homes"),
    [
        ({"aesara", "pytensor", "theano", "downhill"}, ["symbolic"]),
        ({"llvmlite"}, ["engines.native"]),
        ({"jax"}, ["engines.jax", "symbolic.backends.jax_dispatch"]),
        ({"pymc", "pytensor_ml"}, ["interop"]),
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

import collections
import math
import os
import random
import signal

import numpy as np
import pytest


def pytest_configure(config):
    """Tests leave the user's own cache alone, and keep theirs with pytest's."""
    os.environ.setdefault("DOWNHILL_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "downhill"))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores Ctrl-C for a job in the background.


@pytest.fixture(autouse=True, scope="session")
def no_c_compiler():
    """The libraries would compile C to fold constants, which is slow, and the native engine must not need it."""
    from downhill.symbolic import config

    with config.change_flags(cxx=""):
        yield


@pytest.fixture(autouse=True, scope="session")
def verified_passes():
    """Whatever a test compiles is checked after each pass."""
    from downhill.compiler import program
    from downhill.compiler.ir.verifier import verify_primitives
    from downhill.compiler.plan.verifier import verify_kernels, verify_stages

    fuse, form_stages = program.fuse, program.form_stages

    def verified_fuse(stores, checks):
        verify_primitives(stores, checks)
        verify_kernels(kernels := fuse(stores, checks))
        return kernels

    def verified_stages(kernels, value, threads):
        verify_stages(kernels, stages := form_stages(kernels, value, threads))
        return stages

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "fuse", verified_fuse)
        patch.setattr(program, "form_stages", verified_stages)
        yield


@pytest.fixture(autouse=True)
def same_draws_in_any_order(request):
    """From NumPy's global generator, and from any that the test's module holds."""
    np.random.seed(0)
    for each in vars(request.module).values():
        if isinstance(each, np.random.Generator):
            each.bit_generator.state = np.random.default_rng(1).bit_generator.state


@pytest.fixture(params=["native", "graph", "jax"])
def on(request):
    """The options that choose one engine and keep it quiet."""
    from support import GRAPH, JAX, NAME, NATIVE

    if request.param == "jax" and NAME != "pytensor":
        pytest.skip("the JAX engine needs PyTensor")
    return {"native": NATIVE, "graph": GRAPH, "jax": JAX}[request.param]


@pytest.fixture
def only_kernels(monkeypatch):
    """Fails a test in which the native engine would call an op back, and so be compared with itself."""
    from downhill.compiler.lower.lowering import ANY_OTHER, RULES

    monkeypatch.setitem(RULES, ANY_OTHER, lambda low, node, *args: pytest.fail(f"{node.op} has no kernel"))


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever the native engine lowers a step."""
    from downhill.compiler.program import Program

    seen, lower = [], Program._new_plan
    monkeypatch.setattr(Program, "_new_plan", lambda *args: seen.append(args) or lower(*args))
    return seen


@pytest.fixture
def theano(monkeypatch):
    """What its import patches in the library lasts only for one test."""
    import downhill
    from downhill.theano.patches import PATCHES

    for patch in PATCHES:
        monkeypatch.setattr(*patch, raising=False)
    downhill.use_theano_names()
    import theano

    return theano


@pytest.fixture
def as_in_a_terminal():
    """A job that a shell starts in the background inherits an ignored Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def pytest_addoption(parser):
    parser.addoption(
        "--share", type=float, default=1, metavar="N", help="run one in N of the cases of each test function"
    )


def pytest_collection_modifyitems(config, items):
    """A share is the same each time, and another on each library. A stride would keep to one engine or one dtype."""
    from downhill.symbolic import NAME

    cases, chosen = collections.defaultdict(list), set()
    for each in items:
        cases[f"{NAME} {each.path.name} {each.originalname}"].append(each)
    for function, group in cases.items():
        chosen.update(random.Random(function).sample(group, math.ceil(len(group) / config.option.share)))
    items[:] = [each for each in items if each in chosen]

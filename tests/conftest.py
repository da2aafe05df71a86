import os
import tempfile

import pytest

# Before NumPy's random state or any cache is touched: tests leave the user's own cache alone.
os.environ.setdefault("DOWNHILL_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"downhill-tests-{os.getuid()}"))


@pytest.fixture(autouse=True, scope="session")
def no_c_compiler():
    """The libraries would compile C to fold constants, which is slow, and the native engine must not need it."""
    from downhill.symbolic import config

    with config.change_flags(cxx=""):
        yield


@pytest.fixture(params=["native", "graph"])
def on(request):
    """The options that choose one engine and keep it quiet."""
    from support import GRAPH, NATIVE

    return {"native": NATIVE, "graph": GRAPH}[request.param]


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever the native engine lowers a step."""
    from downhill.engines.native.program import Program

    seen, lower = [], Program._new_plan
    monkeypatch.setattr(Program, "_new_plan", lambda *args: seen.append(args) or lower(*args))
    return seen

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

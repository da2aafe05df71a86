import os
import tempfile

import pytest

# Before NumPy's random state or any cache is touched: tests leave the user's own cache alone.
os.environ.setdefault("DOWNHILL_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"downhill-tests-{os.getuid()}"))


@pytest.fixture(params=["native", "graph"])
def on(request):
    """The options that choose one engine and keep it quiet."""
    from support import GRAPH, NATIVE

    return {"native": NATIVE, "graph": GRAPH}[request.param]

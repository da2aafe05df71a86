"""The code in the README and the manual, and the examples."""

import os
import re

import pytest
from support import ROOT, only_pytensor, run_python

from downhill.base import _registry
from downhill.updates.options import RUN_DEFAULTS, UPDATE_DEFAULTS


def code_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_in(page)]
# What each example must print: the number is checked against the bounds.
RESULTS = {
    "curve_fit": (r"centres\[1\] +([\d.]+)", 6, 6.4),
    "custom_optimizer": (r"found \[ ?([\d.]+)", 1.9, 2.1),
    "dask_cluster": (r"largest error in a weight is ([\d.]+)", 0, 0.1),
    "convolutional": (r"held-out accuracy: ([\d.]+)%", 96, 100),
    "decay_map": (r"within two errors of the truth: ([\d.]+)%", 92, 98),
    "digits": (r"held-out accuracy: ([\d.]+)%", 95, 100),
    "factorization": (r" 40 .* error ([\d.]+)", 0, 0.01),
    "pymc_model": (r"slopes\[0\] +([\d.]+)", 0.9, 1.1),
    "recommender": (r"held-out error ([\d.]+)", 0.3, 0.5),
    "recurrent": (r"squared error ([\d.]+)", 0, 0.2),
    "rosenbrock": (r"lbfgs: (\S+)", 0, 1e-8),
    "two_spirals": (r"irprop\+ +loss (\S+),", 0, 0.68),
    "vanishing_gradient": (r"sigmoid: the first layer's gradient is (\S+)", 0, 1e-3),
}


def run_in(folder, source, *args):
    settings = {"MPLBACKEND": "Agg", "AESARA_FLAGS": "cxx=", "PYTENSOR_FLAGS": "cxx="}
    return run_python(source, *args, cwd=folder, env=os.environ | settings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_without_warnings(page, tmp_path):
    assert "Warning" not in run_in(tmp_path, code_in(page)).stderr


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=only_pytensor if path.stem == "pymc_model" else ())
        for path in sorted(ROOT.glob("examples/*.py"))
    ],
)
def test_example(name, tmp_path):
    launch = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    printed = run_in(tmp_path, launch, ROOT / "examples" / f"{name}.py", "--quick").stdout
    pattern, low, high = RESULTS[name]
    assert low <= float(re.search(pattern, printed)[1]) <= high, printed


def test_reference_lists_every_option_and_algorithm():
    options, api = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("options.md", "api.md"))
    assert [name for name in UPDATE_DEFAULTS | RUN_DEFAULTS if f"`{name}`" not in options] == []
    built_in = [kind for kind in _registry.values() if kind.__module__.startswith("downhill.")]
    assert [kind for kind in built_in if f".{kind.__name__}()" not in api] == []

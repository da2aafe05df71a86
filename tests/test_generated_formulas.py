"""Stable forms with further factors, signs and terms around them, against mpmath and against the library."""

import os

import numpy as np
import pytest
from formulas import FORMS, POINTS, by_function, by_training, exact, generated, tangled
from support import by_library

from downhill.symbolic import function, grad
from downhill.symbolic import tensor as T
from downhill.symbolic.graph.traversal import walk
from downhill.symbolic.library import Mode
from downhill.symbolic.rewrite.library_rewrites import quick_building
from downhill.symbolic.rewrite.stabilize import stabilized

# Each form once, in both precisions, takes 160 seeds. The default is a share of them, in steps that reach each kind.
SEEDS = range(int(os.environ["DOWNHILL_TEST_SEEDS"])) if "DOWNHILL_TEST_SEEDS" in os.environ else range(2, 160, 11)


def by_default_rewrites(inputs, outputs):
    return function(inputs, outputs, mode=Mode("py", "fast_run").excluding("fusion"))


def errors(found, right, scale, dtype):
    """In units of the rounding of the result, or of ``scale``. NaN is as bad as can be."""
    limits = np.finfo(dtype)
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(abs(found - right) / (limits.eps * (abs(right) + scale) + 10 * limits.tiny), nan=np.inf)
    return np.where(abs(right) + scale < limits.max / 1e3, sizes, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_value_and_gradients_are_those_of_mpmath(seed):
    dtype = ["float64", "float32"][seed // len(FORMS) % 2]
    source = generated(seed, dtype)
    values, slopes = exact(source, dtype)
    found, taken = by_function(source, dtype)
    # An argument of several hundred, once rounded, moves an exponential by as many units.
    limit = 2 * max(POINTS[dtype])
    assert errors(found, values, 0, dtype).max() < limit, source
    assert np.isnan(found[np.isnan(values)]).all(), source
    for gradient in taken, by_training(source, dtype):
        assert errors(gradient, slopes, (1 + abs(values)) / 10, dtype).max() < limit, source


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_no_result_is_less_stable_than_with_the_rewrites_of_the_library(seed):
    source = generated(seed, "float64")
    pairs = zip(by_function(source, "float64"), by_function(source, "float64", by_default_rewrites))
    values, slopes = exact(source, "float64")
    for pair, right, scale in zip(pairs, (values, slopes), (0, (1 + abs(values)) / 10)):
        ours, theirs = (errors(each, right, scale, "float64") for each in pair)
        assert (ours / 10 <= theirs.clip(100)).all(), source


@pytest.mark.parametrize("seed", SEEDS)
def test_rules_change_no_ordinary_value_when_they_meet_each_other(seed):
    inputs, formula = tangled(seed)
    givens = {each: np.random.default_rng(seed + i).normal(size=each.type.shape) for i, each in enumerate(inputs)}

    def with_gradients(value):
        return [value, *grad(T.sin(value).sum(), inputs, disconnected_inputs="ignore")]

    written = with_gradients(formula)
    expected = by_library(written, givens, simplify=False)
    is_ordinary = (abs(expected[0]) < 1e3).all()
    for outputs in with_gradients(*stabilized([formula], {})), stabilized(written, {}, is_final=True):
        found = by_library(outputs, givens, simplify=False)
        for ours, theirs in list(zip(found, expected))[: None if is_ordinary else 1]:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)], rtol=1e-6, atol=1e-6)


CHAINS = {
    "gates": lambda h, x: T.sigmoid(x) * h[::-1] + T.exp(x) * T.tanh(h),
    "quotients": lambda h, x: h / T.sigmoid(x) + T.sigmoid(h) * T.exp(-x),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_work_grows_as_the_graph_does(chain):
    def nodes_made(steps):
        h = x = T.dvector()
        loss = 0
        for step in range(steps):
            h = CHAINS[chain](h, x + step)
            loss += T.log(h).sum()
        outputs = [loss, grad(loss, x)]
        before = T.dscalar()
        kept = len(walk(stabilized(outputs, {}, is_final=True))[1])
        made = [int(each.auto_name.rpartition("_")[2]) for each in (before, T.dscalar())]
        return np.array([kept, made[1] - made[0]])

    with quick_building():
        assert (nodes_made(16) < 2.5 * nodes_made(8)).all()

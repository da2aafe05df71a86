"""``ifelse`` on a computed condition."""

import numpy as np
import pytest
from support import assert_engines_agree, by_native_engine

from downhill.symbolic import NAME, grad, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module, root

ifelse = module("ifelse").ifelse if NAME == "aesara" else root.ifelse
Assert = module("raise_op").Assert


def skipping(x, w, c):
    for layer in range(4):
        x = ifelse(c * layer > 1, T.tanh(T.dot(x, w)), x)
    return x


def in_a_loop(x, w, c):
    return scan(lambda row, h: ifelse(h.sum() * c > 0, T.tanh(T.dot(h, w)) + row, h - row), x, x[0])[0]


BRANCHES = {
    "cheap": lambda x, w, c: ifelse(c > 0, T.sin(x), x * w[0]),
    "products": lambda x, w, c: ifelse(c > 0, T.dot(x, w), T.dot(T.sin(x), w.T)) + T.dot(x, w),
    "several values": lambda x, w, c: T.add(*ifelse(c > 0, [T.dot(x, w), x], [x**2, x.cumsum(axis=0)])),
    "nested": lambda x, w, c: ifelse(c > 0, ifelse(x[0, 0] > 0, T.dot(x, w), x[::-1]), x - x.mean()),
    "one after another": skipping,
    "in a loop": in_a_loop,
    "around a loop": lambda x, w, c: ifelse(c > 0, scan(lambda a, h: T.tanh(T.dot(h, w) + a), x, x[0])[0], x),
    "other shapes": lambda x, w, c: ifelse(c > 0, T.dot(x, w), x[1:]),
}


@pytest.mark.usefixtures("only_kernels")
@pytest.mark.parametrize("name", BRANCHES)
def test_value_and_gradient(name):
    rng, x, w, c = np.random.default_rng(0), T.dmatrix(), T.dmatrix(), T.dscalar()
    output = BRANCHES[name](x, w, c)
    outputs = [output, *grad(T.sin(output).sum(), [x, w])]
    for condition in (1.0, -1.0):
        givens = {x: rng.normal(size=(7, 5)), w: rng.normal(size=(5, 5)), c: np.array(condition)}
        assert_engines_agree(outputs, givens, simplify=False)


x, i = T.dvector(), T.lscalar()
FAILING = {
    "an index": (x[i], IndexError),
    "an index that no batch of this shape has": (x[5], IndexError),
    "a check": (Assert("too large")(x.sum(), i < 3), AssertionError),
    "a check that always fails": (Assert("never")(x.sum(), T.constant(False)), AssertionError),
}


@pytest.mark.parametrize("name", FAILING)
def test_only_the_branch_that_is_taken_can_fail(name):
    value, error = FAILING[name]
    givens = {x: np.array([7.0, 8, 9]), i: np.array(5)}
    assert by_native_engine([ifelse(i < 3, value, x[1])], givens, [()]) == [8]
    with pytest.raises(error):
        by_native_engine([ifelse(i > 3, value, x[1])], givens, [()])


def test_an_op_in_the_other_branch_is_never_called():
    calls = []

    class Noting(module("graph.op").Op):
        itypes = otypes = (T.dvector,)

        def perform(self, node, inputs, outputs):
            calls.append(inputs[0].tolist())
            outputs[0][0] = 2 * inputs[0]

    output = ifelse(i > 0, Noting()(x + 1), x).sum()
    assert by_native_engine([output], {x: np.ones(2), i: np.array(0)}, [()], may_call=True) == [2]
    assert calls == []
    assert by_native_engine([output], {x: np.ones(2), i: np.array(1)}, [()], may_call=True) == [8]
    assert calls[-1] == [2, 2]

"""The graph engine tells data of the wrong shape from other failures, whatever their wording."""

import numpy as np
import pytest
from support import GRAPH, param

import downhill
from downhill.symbolic import scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

x = T.dmatrix("x")


class Picky(module("graph.op").Op):
    def make_node(self, value):
        return module("graph.basic").Apply(self, [value], [value.type()])

    def perform(self, node, inputs, outputs):
        raise ValueError("my shape is of the wrong size")


def train(term):
    downhill.minimize(param(1) * term.sum(), -np.ones((3, 3)), max_updates=1, **GRAPH)


@pytest.mark.parametrize(
    "term",
    [
        lambda: x @ np.ones(2),
        lambda: x + T.ones((3, 2)),
        lambda: x.reshape((4, 2)),
        lambda: T.concatenate([x, x[:, :2]]),
        lambda: T.specify_shape(x, (3, 5)),
        lambda: scan(lambda row: row @ np.ones(2), [x], mode=GRAPH["mode"])[0],
    ],
)
def test_shapes_that_do_not_fit_name_the_inputs(term):
    with pytest.raises(ValueError, match=r"(?s)does not fit the loss.*'x' \(3, 3\)"):
        train(term())


@pytest.mark.parametrize(
    ("kind", "term"),
    [
        (ValueError, lambda: Picky()(x)),
        (AssertionError, lambda: module("raise_op").Assert("a bad shape")(x, x.min() > 0)),
        (ValueError, lambda: T.cast(x + 3, "int64") ** T.cast(x, "int64")),
    ],
)
def test_other_failures_arrive_as_they_are(kind, term):
    with pytest.raises(kind) as caught:
        train(term())
    assert "does not fit" not in str(caught.value)

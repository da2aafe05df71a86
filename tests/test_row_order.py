"""Telling from a graph whether it is indifferent to the order of the rows. Permuting real rows is the reference."""

import numpy as np
import pytest
from support import by_library, param

from downhill.symbolic import categorical_crossentropy, conv2d, log_softmax, pool_2d, random_stream, scan, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.analysis.row_order import follow_rows
from downhill.symbolic.library import module
from downhill.symbolic.ops import OpFromGraph

sparse = module("sparse")
RNG = np.random.default_rng(0)
ROWS = 6  # As many as the columns, so that no length gives an axis away.
X, Y = RNG.normal(size=(ROWS, 6)), np.array([0, 5, 2, 2, 1, 0])
x, y, w = T.dmatrix("x"), T.lvector("y"), param(RNG.normal(size=(6, 6)))
z, v, n = T.tanh(x @ w), w[0], x.shape[0]
e = z[:, 0] - y


def recurrent(steps, start):
    return scan(lambda step, h, w: T.tanh(step[:, None] + h @ w), steps, start, w)[0]


def wrapped(function):
    inner = T.dmatrix()
    return OpFromGraph([inner], [function(inner)])(z)


INDIFFERENT = {
    "labels": lambda: categorical_crossentropy(softmax(z), y),
    "labels counted by the scores": lambda: log_softmax(z)[T.arange(z.shape[0]).astype("int32"), y],
    "labels counted by a constant": lambda: z[T.arange(6), y],
    "labels along an axis": lambda: T.take_along_axis(z, y[:, None], 1)[:, 0] * e,
    "labels in flattened scores": lambda: z.flatten()[T.arange(n) * z.shape[1] + y] * e,
    "bins": lambda: v[T.extra_ops.searchsorted(np.arange(5.0), x[:, 0])] * e,
    "sparse function": lambda: sparse.dot(sparse.sin(sparse.csr_from_dense(x)), w) * z,
    "written over all rows": lambda: T.set_subtensor(T.zeros((n, 8))[0:n, 1:7], z) * e[:, None],
    "margin of no rows": lambda: T.set_subtensor(z[n:], 1) * x,
    "convolution": lambda: (
        pool_2d(conv2d(x.reshape((-1, 1, 2, 3)), w[None, None, :2, :2], border_mode="full"), (2, 2), True).flatten(2)
        * e[:, None]
    ),
    "own best": lambda: z[T.arange(n), z.argmax(axis=1)],
    "one-hot": lambda: T.extra_ops.to_one_hot(y, 6) * z + T.eye(6)[y],
    "root of a mean": lambda: T.sqrt((e**2).mean()),
    "batch statistics": lambda: (z - z.mean(axis=0)) / z.std(axis=0) * v / z.max(axis=0),
    "covariance": lambda: (z.T @ z) * w + e @ e,
    "pairs": lambda: abs(e[:, None] - e[None, :]) * (y[:, None] > y) * (1 - T.eye(n)),
    "contrast": lambda: log_softmax(z @ x.T)[T.arange(n), T.arange(n)] + T.diagonal(z @ x.T),
    "softmax over rows": lambda: softmax(z, axis=0) * x,
    "worst rows": lambda: T.sort(e)[-2:],
    "embedding": lambda: w[y] * z + w[y, y][:, None] + w[:, y].T,
    "group sums": lambda: T.inc_subtensor(T.zeros((6, 6))[y], z) * w,
    "columns": lambda: T.cumsum(z[:, 1:] - z[:, :-1], axis=1)[:, ::-1] * T.sort(z, axis=1)[:, 1:],
    "joined columns": lambda: T.concatenate([z, T.ones((n, 1)), x], axis=1)[:, 4:10] @ w,
    "joined rows": lambda: T.concatenate([e, y]) * T.concatenate([T.ones_like(e), T.zeros_like(e)]),
    "stacked": lambda: T.stack([e, y]).T * v[:2],
    "written columns": lambda: T.set_subtensor(T.zeros((n, 6))[:, :2], z[:, 2:4]) * v,
    "images": lambda: x.reshape((-1, 1, 2, 3)).max(axis=2).flatten(2) @ w[:3] * e[:, None],
    "merged and parted": lambda: (z.T.reshape((-1, 1)) @ w[:1]).reshape((6, n, 6)) * e[:, None],
    "flattened": lambda: z.flatten() * x.flatten(),
    "mask": lambda: e[y > 0] * z[y > 0, 1] + z[x > 0].sum(),
    "places of a mask": lambda: e[(y > 0).nonzero()] * z[(y > 0).nonzero()[0], 1],
    "tiled": lambda: T.tile(v, (n, 1)) * z + T.repeat(v[None], n, axis=0) + T.zeros_like(z[0]),
    "tensordot": lambda: T.tensordot(x.reshape((n, 2, 3)), w[:2, :3], 2) * e,
    "whitened": lambda: module("tensor.slinalg").solve(w, z.T) * e,
    "inside an op": lambda: wrapped(lambda a: a - a.mean(axis=0)) * x,
    "loop over time": lambda: recurrent(x.T, T.zeros((n, 6)))[-1] * z,
    "loop from a learned state": lambda: recurrent(x.T, T.alloc(v, n, 6)).reshape((-1, 6))[:, 0] * x.T.flatten(),
    "map over rows": lambda: scan(lambda row, label: row[label], [z, y])[0] * e,
}
ORDERED = {
    "differences": lambda: e[1:] - e[:-1],
    "first row": lambda: z[0],
    "every other row": lambda: z[::2],
    "reversed": lambda: e[::-1] * y,
    "cumsum": lambda: T.cumsum(e),
    "weights by position": lambda: e * T.arange(n),
    "parameter for each row": lambda: z * w,
    "product over the rows": lambda: w @ z,
    "transposed against itself": lambda: z.T * z,
    "roll": lambda: T.roll(e, 1) * e,
    "triangle": lambda: T.tril(e[:, None] * y),
    "diagonal of a column": lambda: T.diagonal(e[:, None]),
    "convolution over the rows": lambda: conv2d(x[None, None], w[None, None, :2, :2]),
    "pooled rows": lambda: pool_2d(z, (2, 2), True),
    "next diagonal": lambda: T.diagonal(z @ x.T, 1),
    "shifted identity": lambda: (z @ x.T) * T.eye(n, n, 1),
    "neighbours by reshape": lambda: e.reshape((-1, 2)).prod(axis=1),
    "rows cut by reshape": lambda: z.reshape((-1, 4)).max(axis=1),
    "flattened two ways": lambda: z.flatten() * x.T.flatten(),
    "labels as rows": lambda: z[y],
    "labels along the rows": lambda: T.take_along_axis(z, y[None, :], 0),
    "flattened with the wrong width": lambda: z.flatten()[T.arange(n) * 3 + y],
    "swapped index": lambda: z[y, T.arange(n)],
    "diagonal of the columns": lambda: z[T.arange(n), T.arange(n)],
    "some rows by count": lambda: z[T.arange(3), 0],
    "place of the best": lambda: e.argmax() * 1.0,
    "place of the best by column": lambda: T.max_and_argmax(z, axis=0)[1] * v,
    "ranks": lambda: T.argsort(e) * e,
    "sorted against unsorted": lambda: T.sort(e) * y,
    "two masks": lambda: e[y > 1] * e[y < 2],
    "places as numbers": lambda: (y > 0).nonzero()[0] * 1.0,
    "last of each group": lambda: T.set_subtensor(T.zeros(6)[y], e),
    "written row": lambda: T.set_subtensor(z[0], 0),
    "written into a table": lambda: T.set_subtensor(T.zeros((8, 6))[1:7], z)[:6] * w,
    "padded": lambda: T.concatenate([v[:1], e]) * T.concatenate([e, v[:1]]),
    "slice by a label": lambda: v[: y[0]],
    "inside an op": lambda: wrapped(lambda a: a[1:]),
    "loop over rows": lambda: recurrent(x, T.zeros((6, 6)))[-1],
    "loop with a state for each row": lambda: recurrent(x.T, w),
    "loop that shifts rows": lambda: scan(lambda step, h: h[::-1] * step + 1, x.T, T.zeros(n))[0],
    "map with a counter": lambda: scan(lambda row, i: row * i, [z, T.arange(n)])[0],
}


def verdict(loss):
    return follow_rows({x: X.shape, y: Y.shape}, [0, 0]).ordered_by([loss])


def changes_with_the_order(loss):
    orders = [np.arange(ROWS), [3, 0, 4, 5, 2, 1], [1, 3, 5, 0, 4, 2]]
    first, *others = (by_library([loss], {x: X[order], y: Y[order]}, simplify=False)[0] for order in orders)
    return not np.allclose(others, first, rtol=1e-10)


@pytest.mark.parametrize("name", INDIFFERENT)
def test_indifferent(name):
    loss = T.sin(INDIFFERENT[name]()).sum()
    assert not changes_with_the_order(loss)
    assert verdict(loss) is None


@pytest.mark.parametrize("name", ORDERED)
def test_ordered(name):
    loss = T.sin(ORDERED[name]()).sum()
    assert changes_with_the_order(loss)
    assert verdict(loss) is not None


def test_noise_is_alike_in_every_row():
    stream = random_stream(0)
    assert verdict((z * stream.binomial(1, 0.5, size=z.shape) + stream.normal(z, v)).sum()) is None
    assert verdict((z + stream.normal(w, 1)).sum()) is not None


def test_op_without_a_rule():
    determinant = module("tensor.nlinalg").det
    assert verdict(determinant(w) * z.sum()) is None
    assert "det" in verdict(determinant(z)).lower()

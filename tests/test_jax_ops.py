"""Each kind of op on the JAX engine, with its gradient, against the library's Python back end."""

import numpy as np
import pytest
import scipy.sparse
from support import assert_engines_agree, by_native_engine, only_pytensor
from test_native_ops import ANY_REAL, CUBE, PAIRS, UNIT_INTERVAL, at, given

from downhill.helpers.lru_cache import LRUCache
from downhill.symbolic import grad, scan, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import ifelse, module

pytestmark = only_pytensor


def agree(results, givens, with_gradient=True):
    floats = [each for each in givens if each.dtype.startswith("float") and not hasattr(each.type, "format")]
    total = sum(T.sin(each).sum() for each in results if each.dtype.startswith("float"))
    gradients = grad(total, floats, disconnected_inputs="ignore") if with_gradient else []
    assert_engines_agree([*results, *gradients], givens, engine="jax")


def by_jax(output, givens, shape=()):
    return by_native_engine([output], givens, [shape], engine="jax")[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementwise_functions(dtype):
    givens = given((5, 7), (7,), dtype=dtype, low=0.05, high=0.95)
    a, b = givens
    names = [name for name in ANY_REAL + UNIT_INTERVAL if name != "j0"]
    results = [getattr(T, name)(a) for name in names]
    agree([*results, *(grad(each.sum(), a) for each in results)], givens, with_gradient=False)
    agree([pair(2 * a - 1, 2 * b - 1) for pair in PAIRS.values()], givens, with_gradient=False)


def test_dtypes_mix_as_in_numpy():
    big, small, half = T.lvector(), T.bvector(), T.fvector()
    givens = {big: at(2**40 + 1, 3), small: np.array([100, 90], "int8"), half: np.array([0.5, 1e8], "float32")}
    results = [big * half, small.sum(), half.sum(dtype="float64"), small / 7, big > half, big @ half]
    found = by_native_engine(results, givens, [(2,), (), (), (2,), (2,), ()], engine="jax")
    assert [each.tolist() for each in found[:3]] == [[2**39 + 0.5, 3e8], 190, 1e8 + 0.5]
    np.testing.assert_allclose(found[3], [100 / 7, 90 / 7], rtol=1e-6)
    assert [each.tolist() for each in found[4:]] == [[True, False], 2**39 + 0.5 + 3e8]


@pytest.mark.parametrize("axis", [None, 1, (0, 2)], ids=str)
def test_reductions(axis):
    givens = given((5, 3, 4), low=0.5, high=1.5)
    (x,) = givens
    names = ["sum", "mean", "prod", "max", "min", "var", "logsumexp", "argmax", "argmin"]
    agree([*(getattr(T, name)(x, axis=axis) for name in names), (x > 0.6).all(axis), (x > 1.4).any(axis)], givens)


@pytest.mark.parametrize("name", CUBE)
def test_array_operation(name):
    givens = given((6, 4, 5))
    agree([CUBE[name](*givens)], givens)


def test_label_of_each_row():
    givens = given((70, 4), (70,)) | {T.bvector(): np.arange(70, dtype="int8") % 8 - 4}
    x, y, labels = givens
    chosen = x[T.arange(labels.shape[0]), labels]
    agree([chosen, T.set_subtensor(chosen, y), T.inc_subtensor(chosen, 2), x[T.arange(69), labels[1:]]], givens)


def test_matrices_and_sorting():
    givens = given((2, 4, 4), (4,))
    a, b = givens
    positive = a @ a.mT + T.eye(4)
    linalg = T.linalg
    agree([linalg.cholesky(positive), linalg.solve(positive[0], b), linalg.det(positive), T.sort(b)], givens)


def test_sparse_times_dense():
    sparse = module("sparse")
    x = sparse.csr_matrix(dtype="float64")
    matrix = scipy.sparse.random(50, 30, 0.1, "csr", random_state=0)
    givens = {x: matrix, **given((30, 4))}
    w = list(givens)[1]
    agree([sparse.dot(x, w), sparse.structured_dot(x, w), sparse.dot(sparse.as_sparse_variable(matrix), w)], givens)


def taps(x, w):
    sequences, states = {"input": x, "taps": [-1, 1]}, {"initial": x[:3], "taps": [-3, -1]}
    return scan(lambda a, b, old, last: T.tanh(a * old + b @ w + last), sequences, states)[0]


def nested(x, w):
    return scan(lambda row: scan(lambda a, total: T.sin(total * w[0, 0] + a), row, row[0])[0][-1], x)[0]


LOOPS = {
    "last state": lambda x, w: scan(lambda a, h: T.tanh(a + h @ w), x, x[0])[0][-1],
    "two states and a map": lambda x, w: T.stack(
        scan(lambda a, h, c: (T.tanh(h @ w + c), c * a, h * a), x, [x[0], x[1], None])[0]
    ),
    "products of the sequence": lambda x, w: scan(
        lambda a, h: T.tanh(T.dot(a, w) + T.dot(h, w.T)), x.reshape((-1, 1, 3)).repeat(2, axis=1), x[:2]
    )[0][-1],
    "sum of products": lambda x, w: scan(lambda a, total: total + T.dot(a.T, T.sin(a)), x[:, None], w)[0][-1],
    "taps": taps,
    "backwards": lambda x, w: scan(lambda a, h: T.tanh(a + h @ w), x, x[0], go_backwards=True)[0][-3:],
    "truncated": lambda x, w: scan(lambda a, h: T.tanh(a + h @ w), x, x[0], truncate_gradient=3)[0],
    "counted": lambda x, w: scan(lambda h: T.cos(h @ w), None, x[0], n_steps=x.shape[0] - 2)[0],
    "nested": nested,
}


@pytest.mark.parametrize("unrolled_nodes", [0, 25, 1000])
@pytest.mark.parametrize("name", LOOPS)
def test_scan(name, unrolled_nodes, monkeypatch):
    from downhill.engines.jax import devices, traced

    for tuning in (devices.CPU, devices.GPU):
        monkeypatch.setattr(tuning, "unrolled_in_scan", unrolled_nodes)
    monkeypatch.setattr(traced, "_programs", LRUCache(1))
    givens = given((9, 3), (3, 3), low=-1, high=1)
    agree([LOOPS[name](*givens)], givens)


def in_a_scan(x, i):
    return scan(lambda index, total: total + x[index], i, x[0])[0][-1]


def in_an_op(x, i):
    return module("compile.builders").OpFromGraph([x, i], [x[i].sum()])(x, i)


INDEXED = {
    "gather": lambda x, i: x[i].sum(),
    "scatter": lambda x, i: T.inc_subtensor(x[i], 1).sum(),
    "scalar": lambda x, i: x[i[1]],
    "labels": lambda x, i: T.stack([x, x])[T.arange(i.shape[0]), i].sum(),
    "in a scan": in_a_scan,
    "in an op": in_an_op,
    "for each": lambda x, i: T.vectorize(lambda row, index: row[index], "(n),()->()")(T.stack([x, x**2]), i).sum(),
}


@pytest.mark.parametrize("name", INDEXED)
def test_index_out_of_bounds_raises(name):
    x, i = T.dvector(), T.lvector()
    output = INDEXED[name](x, i)
    agree([output], {x: np.arange(5.0), i: at(-5, 4)}, with_gradient=False)
    for index in (5, -6, 2**40):
        with pytest.raises(IndexError, match="out of bounds for an axis of length 5"):
            by_jax(output, {x: np.ones(5), i: at(0, index)})


def test_assertions_are_kept():
    x = T.dvector()
    checked = module("raise_op").Assert("x must be positive")(x, (x > 0).all()).sum()
    assert by_jax(checked, {x: np.ones(3)}) == 3
    with pytest.raises(AssertionError, match="x must be positive"):
        by_jax(checked, {x: np.array([1.0, -1, 1])})


def test_only_the_chosen_branch_can_fail():
    x, i = T.dvector(), T.lscalar()
    givens = {x: np.array([7.0, 8, 9]), i: np.array(5)}
    assert by_jax(ifelse(x.shape[0] > 5, x[5], x[0]), givens) == 7
    assert by_jax(ifelse(i < x.shape[0], x[i], x[1]), givens) == 8
    with pytest.raises(IndexError):
        by_jax(ifelse(i > 0, x[i], x[1]), givens)


def test_shared_integer_sets_a_shape():
    x, count = T.dvector(), shared(2)
    for value, expected in [(2, 3), (3, 7)]:
        count.set_value(value)
        assert by_jax(x[:count].sum(), {x: np.array([1.0, 2, 4])}) == expected


class Doubling(module("graph.op").Op):
    itypes = otypes = (T.dvector,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * inputs[0]


@pytest.mark.parametrize(
    ("make", "named"),
    [(lambda x: x[x > 0].mean(), "depends on values"), (lambda x: Doubling()(x).sum(), "Doubling")],
)
def test_what_jax_cannot_run_is_named(make, named):
    x = T.dvector()
    with pytest.raises(ValueError, match=f"jax engine does not cover .*{named}"):
        by_jax(make(x), {x: np.ones(3)})

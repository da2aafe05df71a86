"""Each kind of op on the native engine, with its gradient, against the library's Python back end."""

import numpy as np
import pytest
import scipy.sparse
from support import assert_engines_agree, by_native_engine, only_pytensor
from targets import HOST, RUNNABLE, generate_for

import downhill
from downhill.symbolic import NAME, grad, log_softmax, shared, sign, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import IS_BEFORE_3, module

special = module("tensor.special")
sparse = module("sparse")


@pytest.fixture(autouse=True, params=dict.fromkeys([HOST, RUNNABLE[0]]), ids=lambda each: f"{each.vector_bytes}B")
def widest_and_narrowest_vectors(request, monkeypatch):
    generate_for(request.param, monkeypatch)


def given(*shapes, dtype="float64", low=-2, high=2):
    rng = np.random.default_rng(0)
    return {
        T.TensorType(dtype, (None,) * len(shape))(): rng.uniform(low, high, shape).astype(dtype) for shape in shapes
    }


def check_with_gradient(result, givens):
    outputs = [result]
    if result.dtype.startswith("float"):
        floats = [each for each in givens if each.dtype.startswith("float") and not hasattr(each.type, "format")]
        outputs += grad(T.sin(result).sum(), floats, disconnected_inputs="ignore")
    assert_engines_agree(outputs, givens)


ANY_REAL = """abs arcsinh arctan ceil cos cosh deg2rad erf erfc erfcx exp exp2 expm1 floor i0 j0 neg rad2deg round
round_half_away_from_zero sigmoid sin sinh softplus square tan tanh trunc""".split()
UNIT_INTERVAL = "arccos arcsin arctanh erfcinv erfinv gamma gammaln log log10 log1p log2 reciprocal sqrt".split()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ANY_REAL + UNIT_INTERVAL)
def test_function_of_one_argument(name, dtype):
    givens = (
        given((3, 19), dtype=dtype, low=0.05, high=0.95)
        if name in UNIT_INTERVAL
        else given((3, 19), dtype=dtype, low=-1.4, high=1.4)
    )
    (x,) = givens
    result = getattr(T, name)(x)
    assert_engines_agree([result, grad(result.sum(), x)], givens)


PAIRS = {
    "arithmetic": lambda a, b: (a + b) * (a - b) / (b * b + 1),
    "arccosh": lambda a, b: T.arccosh(2 + abs(a)),
    "arctan2": T.arctan2,
    "casts": lambda a, b: (a * 50).astype("int8") + (b > 0).astype("uint16") + a.astype("float32").astype(a.dtype),
    "clip": lambda a, b: T.clip(a, -abs(b), 0.5),
    "comparisons": lambda a, b: ((a < b) ^ (a >= 0)) | (T.eq(T.floor(a), 0) & ~T.neq(T.ceil(b), 1)) | (a <= -1),
    "extremes": lambda a, b: T.maximum(a, b) * T.minimum(a, 0.25),
    "integers": lambda a, b: (a * 9).astype("int32") // (3 + (b > 0) * -8) + (a * 9).astype("int64") % -4,
    "log1mexp": lambda a, b: T.log1mexp(-abs(a)),
    "powers": lambda a, b: abs(a) ** b + a**3 + abs(b) ** 0.5 + (abs(a) + 1) ** -2 + abs(a) ** 1.5 + a**18,
    "remainder": lambda a, b: a % b + a // b,
    "sign": lambda a, b: sign(a) * b,
    "switch": lambda a, b: T.switch(a > 0, T.log(a), b),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PAIRS)
def test_function_of_two_arguments(name, dtype):
    givens = given((5, 7), (7,), dtype=dtype, low=-1.1, high=1.1)
    assert_engines_agree([PAIRS[name](*givens)], givens)


def test_digamma():
    givens = given((40,), low=-3.3, high=30)
    assert_engines_agree([T.psi(*givens)], givens)


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)], ids=str)
@pytest.mark.parametrize(
    "name", ["sum", "mean", "prod", "max", "min", "var", "logsumexp", "argmax", "argmin", "all", "any"]
)
def test_reduction(name, axis):
    givens = given((5, 3, 19), low=0.5, high=1.5)
    (x,) = givens
    argument = x > 0.55 if name == "all" else x > 1.45 if name == "any" else x
    check_with_gradient((getattr(special, name, None) or getattr(T, name))(argument, axis=axis), givens)


def at(*values):
    return np.array(values, "int64")


CUBE = {
    "slices": lambda x: x[1:, ::2, -3:],
    "backwards": lambda x: x[::-1, 3:0:-2, ::-3],
    "integer": lambda x: x[-1, :, 2],
    "empty slice": lambda x: x[:, 3:3].sum(axis=1) + x[:, 0],
    "new axes": lambda x: x[:, None, 1] * x[None, :, 2],
    "transpose": lambda x: T.exp(x.dimshuffle(2, 0, 1)) * x.dimshuffle(2, 0, 1),
    "mixed orders": lambda x: x[:4, :, 0] * x[:4, :, 1].T,
    "reshape": lambda x: T.tanh(x).reshape((-1, 10)).sum(axis=0),
    "reshape a transpose": lambda x: x.T.reshape((x.shape[2], -1)),
    "flatten": lambda x: x.flatten(2)[:, 3:] * x.flatten()[5],
    "join rows": lambda x: T.concatenate([x, 2 * x[:2], T.ones_like(x[:1])], axis=0),
    "join columns": lambda x: T.concatenate([x[..., :1], x, T.exp(x[..., 2:])], axis=-1),
    "stack many": lambda x: T.stack([x[i % 6, 0] * i for i in range(11)], axis=1),
    "stack scalars": lambda x: T.stack([x[0, 0, 0], x.sum(), x.shape[0].astype(x.dtype)]),
    "split": lambda x: T.mul(*T.split(x, [2, 2], n_splits=2, axis=1)),
    "set": lambda x: T.set_subtensor(x[1:3, 0], x[:2, 1] ** 2),
    "set a number": lambda x: T.set_subtensor(x[:, :, -1], 7),
    "set with steps": lambda x: T.set_subtensor(x[::2, 1, ::-2], x[:3, 0, :3] * 2),
    "add": lambda x: T.inc_subtensor(x[:, 1:], x[:, :-1]),
    "add with steps": lambda x: T.inc_subtensor(x[:, ::3], x[:, :2]),
    "gather rows": lambda x: x[at(0, 5, -1, 0, 2)],
    "gather columns": lambda x: x[:, :, at(4, 0, 0)],
    "gather pairs": lambda x: x[at(0, 1, 1), at(3, 2, 2)],
    "gather apart": lambda x: x[at(0, 1, 1), :, at(3, 2, 2)],
    "gather with an integer": lambda x: x[1, :, at(3, 2)],
    "gather a grid": lambda x: x[:, at(0, 3)[:, None], at(1, 2, 4)[None]],
    "gather by data": lambda x: x[T.arange(x.shape[0]), x[:, :, 0].argmax(axis=1)],
    "gather by a scalar": lambda x: x[x[:, 0, 0].argmax()],
    "gather a diagonal": lambda x: x[:4, :, 0][T.arange(4), T.arange(4)],
    "gather along an axis": lambda x: T.take_along_axis(x, x.argmax(axis=2, keepdims=True), axis=2),
    "constant mask": lambda x: x[np.array([True, False, True, True, False, False])],
    "scatter add": lambda x: T.inc_subtensor(x[at(1, 1, 4)], x[:3]),
    "scatter set": lambda x: T.set_subtensor(x[:, at(3, 0)], x[:, :2] * 3),
    "scatter labels": lambda x: T.set_subtensor(x[T.arange(x.shape[0]), at(0, 1, 2, 3, 0, 1)], 0.5),
    "cumsum": lambda x: T.cumsum(x, axis=0) + T.cumsum(x, axis=1) * T.cumsum(x, axis=2),
    "cumsum flat": lambda x: T.cumsum(x),
    "cumprod": lambda x: T.cumprod(x, axis=2),
    "eye": lambda x: x[0] * T.eye(4, 5, 1) + T.tril(x[1]),
    "diagonal": lambda x: T.diagonal(x[0, :, 1:]) * T.diagonal(x[:4, :, 1]),
    "arange": lambda x: x * T.arange(2, 12, 2) + T.arange(x.shape[0])[:, None, None],
    "repeat": lambda x: T.repeat(x, 2, axis=1),
    "tile": lambda x: T.tile(x[0], (2, 3)),
    "roll": lambda x: T.roll(x, 2, axis=0),
    "broadcast": lambda x: T.broadcast_to(x[0, 0], (3, 5)) + T.zeros((3, 5)),
    "softmax": lambda x: softmax(x, 1) + log_softmax(x, -1) * softmax(x, 0),
    "batch statistics": lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
    "tensordot": lambda x: T.tensordot(x, x, axes=[[0, 2], [0, 2]]),
    "tensor times matrix": lambda x: T.dot(x, x[0].T),
    "outer": lambda x: T.outer(x[0, 0], x[1, :, 0]),
    "norm": lambda x: T.sqrt((x**2).sum(axis=-1)),
}
if NAME == "pytensor":
    CUBE |= {
        "einsum": lambda x: T.einsum("abc,adc,ae->abde", x, x, x[:, 0]),
        "matmul": lambda x: x @ x.swapaxes(1, 2),
        "matmul with one matrix": lambda x: (x @ x[0].T) + (x[0] @ x.swapaxes(1, 2)),
        "matmul over two axes": lambda x: x[:2, None] @ x[None, 2:].swapaxes(2, 3),
        "logaddexp": lambda x: T.logaddexp(x, 2 * x),
        "pad": lambda x: T.pad(x[0], 1),
    }
else:
    CUBE |= {"batched_dot": lambda x: T.batched_dot(x, x.dimshuffle(0, 2, 1)) + T.batched_dot(x, x[:, 0])[..., None]}


@pytest.mark.parametrize("name", CUBE)
def test_array_operation(name):
    givens = given((6, 4, 5))
    check_with_gradient(CUBE[name](*givens), givens)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1), (7, 1, 3), (1, 9, 40), (40, 9, 1), (13, 5, 2), (33, 17, 70), (6, 300, 129), (500, 37, 83)],
    ids=str,
)
def test_matrix_product(sizes, dtype):
    rows, depth, columns = sizes
    givens = given((rows, depth), (depth, rows), (rows, depth, 2), dtype=dtype)
    a, transposed, strided = givens
    rng = np.random.default_rng(1)
    b, b_transposed = (
        shared(rng.normal(size=shape).astype(dtype)) for shape in [(depth, columns), (columns, 2 * depth)]
    )
    outputs = [
        T.dot(a, b),
        T.dot(transposed.T, b_transposed[:, :depth].T),
        T.dot(strided[:, ::-1, 1], b_transposed[:, ::2].T),
    ]
    assert_engines_agree([*outputs, T.dot(a.T, outputs[0]), T.dot(a, b[:, 0]), T.dot(a[:, 0], a)], givens)


def test_product_of_integers():
    givens = given((4, 3), (3, 5), dtype="int32", low=-9, high=9)
    assert_engines_agree([T.dot(*givens)], givens)


@pytest.mark.parametrize("kind", ["csr", "csc"])
@pytest.mark.parametrize("shape", [(30,), (30, 1), (30, 21)], ids=str)
def test_sparse_times_dense(kind, shape):
    x = sparse.matrix(kind, dtype="float64")
    givens = {x: scipy.sparse.random(50, 30, 0.1, kind, random_state=0), **given(shape)}
    w = list(givens)[1]
    if len(shape) == 1 and IS_BEFORE_3:  # They cannot differentiate this.
        assert_engines_agree([sparse.dot(x, w)], givens)
    else:
        check_with_gradient(sparse.dot(x, w) - 1, givens)
    if len(shape) == 2:
        check_with_gradient(sparse.structured_dot(x, w), givens)


def test_constant_indices_are_checked_once():
    values = np.arange(5.0)
    for places, has_check in [([4, 0, 4], False), ([4, -1], True)]:
        pick = downhill.function([], shared(values)[places])
        np.testing.assert_array_equal(pick(), values[places])
        assert ("assert" in pick.explain()) == has_check
    with pytest.raises(IndexError, match="out of bounds"):
        downhill.function([], shared(values)[[0, 5]])()


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_index_out_of_bounds_raises(index):
    x, i = T.dvector(), T.lvector()
    for output in (x[i], T.inc_subtensor(x[i], 1)[:2]):
        with pytest.raises(IndexError, match="out of bounds"):
            by_native_engine([output], {x: np.ones(5), i: at(0, index)}, [(2,)])


def test_assertions_of_the_graph_are_kept():
    x = T.dvector()
    checked = module("raise_op").Assert("x must be positive")(x, (x > 0).all())
    np.testing.assert_array_equal(by_native_engine([checked], {x: np.ones(3)}, [(3,)])[0], 1)
    with pytest.raises(AssertionError, match="x must be positive"):
        by_native_engine([checked], {x: np.array([1.0, -1, 1])}, [(3,)])


@only_pytensor
def test_undeclared_broadcast_is_refused_as_in_pytensor():
    givens = given((4, 3), (4, 1))
    with pytest.raises(ValueError, match="declared"):
        by_native_engine([T.sub(*givens)], givens, [(4, 3)])

"""Theano's names for tensors, graphs and settings."""

import collections
import functools
import importlib
import inspect
import os
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from support import INTERPRETED, JAX, bowl, by_library, run_python

import downhill
from downhill.symbolic import NAME, tensor
from downhill.theano.modules import MODULES

A = np.array([[1.0, -2, 0.5], [-0.25, 4, 3]])
P = scipy.special.softmax(A, axis=1)
R = np.random.default_rng(0)
B, C, TALL, SQUARE = (R.normal(size=shape) for shape in [(2, 3, 4, 5), (2, 6, 5, 3), (5, 2), (3, 3)])
pytestmark = pytest.mark.filterwarnings("error")

COUNTERPARTS = """Apply FunctionGraph Mode scan_checkpoints compile.function_module.Function compile.io.Out
compile.mode.get_default_mode compile.monitormode.MonitorMode compile.nanguardmode.NanGuardMode compile.ops.Shape_i
compile.debugmode.DebugMode compile.profiling.ProfileStats gof.MissingInputError gof.local_optimizer
gof.fg.FunctionGraph gof.op.PureOp gof.opt.TopoOptimizer gof.toolbox.ReplaceValidate gof.type.Generic
gof.utils.MethodNotDefined gof.null_type.NullType ifelse.IfElse misc.ordered_set.OrderedSet scalar.basic.Scalar
scalar.basic.TrueDiv scalar.basic_scipy.Erf scan_module.scan_op.Scan scan_module.scan_utils.until sparse.SparseType
sparse.basic.MulSD sparse.basic.AddSS tensor.Sum tensor.elemwise.All tensor.fft.rfft tensor.opt.register_canonicalize
tensor.sort.SortOp tensor.subtensor.IncSubtensor tensor.type_other.MakeSlice tensor.xlogx.xlogy0
typed_list.TypedListType"""
MEANINGS = {
    "softmax": (lambda T, a: T.nnet.softmax(a), P),
    "softmax of a vector": (lambda T, a: T.nnet.softmax(a[0]), P[:1]),
    "logsoftmax": (lambda T, a: T.nnet.logsoftmax(a), np.log(P)),
    "sigmoid": (lambda T, a: T.nnet.sigmoid(a) + T.nnet.softplus(a), 1 / (1 + np.exp(-A)) + np.log1p(np.exp(A))),
    "relu": (lambda T, a: T.nnet.relu(a) + T.nnet.relu(a, 0.1), np.where(A > 0, 2 * A, 0.1 * A)),
    "elu": (lambda T, a: T.nnet.elu(a), np.where(A > 0, A, np.expm1(A))),
    "hard_sigmoid": (lambda T, a: T.nnet.hard_sigmoid(a), np.clip(0.2 * A + 0.5, 0, 1)),
    "labels": (lambda T, a: T.nnet.categorical_crossentropy(T.nnet.softmax(a), [2, 0]), -np.log(P[[0, 1], [2, 0]])),
    "one-hot": (lambda T, a: T.nnet.categorical_crossentropy(T.nnet.softmax(a), np.eye(2, 3)), -np.log(np.diag(P))),
    "binary": (lambda T, a: T.nnet.binary_crossentropy(T.nnet.softmax(a), a > 0), -np.log(np.where(A > 0, P, 1 - P))),
    "renamed": (lambda T, a: T.abs_(a) + T.sgn(a) + T.sqr(a) + T.inv(a), abs(A) + np.sign(A) + A**2 + 1 / A),
    "division": (lambda T, a: T.true_div(a, 2) + T.int_div(a, 2), A / 2 + A // 2),
    "addbroadcast": (lambda T, a: T.addbroadcast(a[:1], 0) + T.patternbroadcast(a[1:], (1, 0)) + a, A.sum(0) + A),
    "stack": (lambda T, a: T.stack(a[0], a[1]) + T.stack([a[0], a[1]], 1).T, 2 * A),
    "flatten": (lambda T, a: T.flatten(a[:, :, None], outdim=2), A),
    "batched_dot": (lambda T, a: T.batched_dot(a[:, :, None] * a[:, None], a), A * (A**2).sum(1, keepdims=True)),
    "Rop": (lambda T, a: T.Rop(a**2, a, a), 2 * A**2),
    "nlinalg": (lambda T, a: T.nlinalg.trace(T.nlinalg.matrix_inverse(a[:, :2])), np.trace(np.linalg.inv(A[:, :2]))),
    "batched_dot, 1 and 1": (lambda T, a: T.batched_dot(a[0], a[1]), A[0] * A[1]),
    "batched_dot, 1 and 4": (lambda T, a: T.batched_dot(a[:, 0], B), np.einsum("b,bijk->bijk", A[:, 0], B)),
    "batched_dot, 2 and 1": (lambda T, a: T.batched_dot(a, a[:, 0]), A * A[:, :1]),
    "batched_dot, 2 and 2": (lambda T, a: T.batched_dot(a, P), (A * P).sum(1)),
    "batched_dot, 4 and 2": (lambda T, a: T.batched_dot(C, a), np.einsum("bijk,bk->bij", C, A)),
    "batched_dot, 4 and 4": (lambda T, a: T.batched_dot(B, C), np.einsum("bijk,blkm->bijlm", B, C)),
    "batched_tensordot": (
        lambda T, a: T.batched_tensordot(B, C, [[1, -1], [3, 2]]),
        np.einsum("bijk,blki->bjl", B, C),
    ),
    "batched_tensordot, a count": (lambda T, a: T.batched_tensordot(C, a, 1), np.einsum("bijk,bk->bij", C, A)),
    "batched_tensordot, none": (lambda T, a: T.batched_tensordot(a, a, 0), A[:, :, None] * A[:, None]),
    "no axes": (lambda T, a: T.stack([f(a, axis=[]) for f in (T.max, T.min, T.argmax, T.argmin)]), [4, -2, 4, 1]),
    "one axis": (lambda T, a: T.max(a, 1, keepdims=True) + T.max_and_argmax(a, ())[1], [[5], [8]]),
    "tile": (lambda T, a: T.tile(a, (2, 3), ndim=3), np.tile(A, (1, 2, 3))),
    "tile by a vector": (lambda T, a: T.tile(a, a[1, 1:].astype("int64"), ndim=3), np.tile(A, (1, 4, 3))),
    "Elemwise": (lambda T, a: T.Elemwise(T.mul.scalar_op)(a, a), A**2),
    "DimShuffle": (lambda T, a: T.DimShuffle((0, 0), (1, "x", 0))(a), A.T[:, None]),
    "Assert": (lambda T, a: T.opt.Assert("too low")(a, a.min() > -3), A),
    "selu": (lambda T, a: T.nnet.selu(a), 1.0507009873554805 * np.where(A > 0, A, 1.6732632423543772 * np.expm1(A))),
    "ultra_fast_sigmoid": (
        lambda T, a: T.nnet.ultra_fast_sigmoid(a[0] * [0, -1, -8] + [-7, 0, 0]),
        [(1 - 0.99505475368673) / 2, 0.875, (1 - 0.935409070603099 - 0.3 * 0.0458812946797165) / 2],
    ),
    "sigmoid_binary_crossentropy": (
        lambda T, a: T.nnet.sigmoid_binary_crossentropy(300 * a, P),
        -P * scipy.special.log_expit(300 * A) - (1 - P) * scipy.special.log_expit(-300 * A),
    ),
    "its gradient at zero": (
        lambda T, a: T.grad(T.nnet.sigmoid_binary_crossentropy(a - 1, P).sum(), a),
        scipy.special.expit(A - 1) - P,
    ),
    "1hot": (lambda T, a: T.nnet.crossentropy_categorical_1hot(T.nnet.softmax(a), [2, 0]), -np.log([P[0, 2], P[1, 0]])),
    "softmax_1hot": (lambda T, a: T.nnet.crossentropy_softmax_1hot(a, [0, 1])[0], -np.log(np.diag(P))),
    "extract_diag": (lambda T, a: T.nlinalg.alloc_diag(T.nlinalg.extract_diag(a)), np.diag([1, 4])),
    "qr": (lambda T, a: T.concatenate(T.nlinalg.qr(TALL)), np.concatenate(np.linalg.qr(TALL))),
    "qr, r": (lambda T, a: T.nlinalg.qr(TALL, "r"), np.linalg.qr(TALL, "r")),
    "qr, complete": (lambda T, a: T.nlinalg.qr(TALL, "complete")[0], np.linalg.qr(TALL, "complete")[0]),
    "eigh": (lambda T, a: T.nlinalg.eigh(SQUARE)[0], np.linalg.eigvalsh(SQUARE, "L")),
    "eigh, U": (lambda T, a: T.nlinalg.eigh(SQUARE, "U")[0], np.linalg.eigvalsh(SQUARE, "U")),
    "lower": (lambda T, a: T.slinalg.solve_lower_triangular(SQUARE, a.T), np.linalg.solve(np.tril(SQUARE), A.T)),
    "upper": (
        lambda T, a: T.slinalg.Solve(A_structure="upper_triangular")(SQUARE, a[0]),
        np.linalg.solve(np.triu(SQUARE), A[0]),
    ),
    "Solve": (lambda T, a: T.slinalg.Solve(lower=True)(SQUARE, a[0]), np.linalg.solve(SQUARE, A[0])),
    "Cholesky": (lambda T, a: T.slinalg.Cholesky(lower=False)(a @ a.T), scipy.linalg.cholesky(A @ A.T)),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_meaning(name, theano):
    build, expected = MEANINGS[name]
    a = theano.tensor.dmatrix()
    (found,) = by_library([build(theano.tensor, a)], {a: A})
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["selu", "ultra_fast_sigmoid", "elu", "hard_sigmoid", "softsign"])
def test_activation_keeps_float32(name, theano):
    assert getattr(theano.tensor.nnet, name)(theano.tensor.fvector()).dtype == "float32"


def test_relu_of_an_array_is_an_array(theano):
    found = theano.tensor.nnet.relu(A.astype("float32"))
    assert found.dtype == "float32" and found.tolist() == np.maximum(A, 0).tolist()


def test_hierarchical_softmax(theano):
    w1, b1, w2, b2 = (R.normal(size=shape) for shape in [(3, 2), (2,), (2, 3, 4), (2, 4)])
    within = scipy.special.softmax(np.einsum("bi,cio->bco", A, w2) + b2, axis=2)
    expected = (scipy.special.softmax(A @ w1 + b1, axis=1)[:, :, None] * within).reshape(2, 8)[:, :7]
    a, target = theano.tensor.dmatrix(), theano.tensor.lcol()
    outputs = [theano.tensor.nnet.h_softmax(a, 2, 7, 2, 4, w1, b1, w2, b2, each) for each in (None, target)]
    whole, picked = by_library(outputs, {a: A, target: np.array([[6], [1]])})
    np.testing.assert_allclose(whole, expected, rtol=1e-12)
    np.testing.assert_allclose(picked, expected[[0, 1], [6, 1]], rtol=1e-12)


@pytest.mark.parametrize(("axes", "over"), [("per-activation", (0,)), ("spatial", (0, 2, 3)), ((3, 0), (0, 3))])
@pytest.mark.parametrize("keepdims", [False, True])
def test_batch_normalization(axes, over, keepdims, theano):
    bn, x = theano.tensor.nnet.bn, theano.tensor.dtensor4()
    mean, variance, unbiased = (B.mean(over, keepdims=True), *(B.var(over, ddof=i, keepdims=True) for i in (0, 1)))
    gamma, beta, old_mean, old_variance = R.uniform(1, 2, (4, *mean.shape))
    shape = mean.shape if keepdims else mean.squeeze().shape
    given = [theano.shared(each.reshape(shape)) for each in (gamma, beta, old_mean, old_variance)]
    outputs = [*bn.batch_normalization_train(x, *given[:2], axes, 0.01, 0.25, *given[2:])]
    result, *statistics, tested = by_library([*outputs, bn.batch_normalization_test(x, *given, axes, 0.01)], {x: B})
    np.testing.assert_allclose(result, (B - mean) / np.sqrt(variance + 0.01) * gamma + beta, rtol=1e-12)
    np.testing.assert_allclose(tested, (B - old_mean) / np.sqrt(old_variance + 0.01) * gamma + beta, rtol=1e-12)
    expected = [mean, (variance + 0.01) ** -0.5, 0.75 * old_mean + mean / 4, 0.75 * old_variance + unbiased / 4]
    np.testing.assert_allclose(statistics, np.reshape(expected, (4, *shape)), rtol=1e-12)


def test_failed_checks_raise(theano):
    T, a = theano.tensor, theano.tensor.dmatrix()
    with pytest.raises(AssertionError, match="too low"):
        by_library([T.opt.Assert("too low")(a, a.min() > 0)], {a: A})
    with pytest.raises(np.linalg.LinAlgError):
        by_library([T.slinalg.cholesky(-a @ a.T)], {a: A})
    with pytest.raises(ValueError, match="the batch"):
        T.batched_tensordot(a, a, [[0], [0]])
    with pytest.raises(ValueError, match="ndim=1"):
        T.tile(a, (2,), ndim=1)


def test_variables_are_true_but_for_comparisons(theano):
    a = theano.tensor.dmatrix()
    assert a and a + 1 and theano.shared(np.zeros(2)) and theano.tensor.constant(0) and theano.tensor.gt(a, 0)
    assert theano.sparse.csr_matrix()
    for comparison in (a < 0, a <= 0, a > 0, a >= 0):
        with pytest.raises(TypeError):
            bool(comparison)


def test_types_take_broadcast_flags(theano):
    T = theano.tensor
    assert T.TensorType("float32", (0, 1)) == T.fcol == T.tensor("float32", broadcastable=[False, True]).type
    assert T.tensor("int32", (0,), name="labels").name == "labels"
    assert isinstance(T.matrix().type, T.TensorType) and not isinstance(T.matrix(), T.TensorType)
    assert isinstance(T.matrix().T.owner.op, T.DimShuffle)


def test_parameters_and_constants_are_not_tensor_variables(theano):
    T = theano.tensor

    class Own(T.TensorVariable):
        pass

    variables = [T.matrix() + 1, T.TensorVariable(T.dvector), Own(T.dvector, None), theano.shared(A), T.constant(A)]
    assert [isinstance(each, T.TensorVariable) for each in variables] == [True, True, True, False, False]
    assert [isinstance(each, Own) for each in variables] == [False, False, True, False, False]
    assert all(isinstance(each, theano.Variable) for each in variables)


def test_default_update_of_a_static_shape(theano):
    count, fixed = theano.shared(np.zeros(3)), theano.shared(np.zeros(1))
    alias = theano.clone(count, share_inputs=False)
    alias.default_update, fixed.default_update = alias + np.arange(3), np.ones(1)
    step = theano.function([], alias.sum() + fixed.sum(), mode=INTERPRETED)
    assert [step(), step(), count.get_value().tolist()] == [0, 4, [0, 2, 4]]
    w = theano.shared(np.ones(3))
    next(downhill.build("sgd", (w**2).sum() + 0 * alias.sum()).iterate(engine="native", verbose=0))
    assert count.get_value().tolist() == [0, 3, 6]


def test_inputs_are_in_theanos_order(theano):
    a, b, c, d = theano.tensor.scalars(*"abcd")
    graph, product = theano.gof.graph, b * c
    assert graph.inputs([product + a]) == [b, c, a]
    assert graph.inputs([a + b, d * product]) == [d, b, c, a]
    assert graph.inputs([product + a], blockers=[product]) == [a]
    assert graph.is_same_graph(a * c, product, givens={a: b}) and not graph.is_same_graph(a * c, product)
    assert theano.pprint(product + a) == "((b * c) + a)"


def test_users_ops(theano):
    T = theano.tensor
    a, b = T.dmatrices("a", "b")
    flip = theano.as_op([T.dmatrix], [T.TensorType("float64", (0, 0))])(np.flipud)
    overrides = [
        lambda inputs, gradients: [2 * gradients[0], inputs[0] * gradients[0]],
        [lambda inputs, gradients: 2 * gradients[0], "default"],
    ]
    products = [theano.OpFromGraph([a, b], [a * b], grad_overrides=each)(a, b) for each in overrides]
    gradients = [each for product in products for each in T.grad(product.sum(), [a, b])]
    found = by_library([flip(a), theano.OpFromGraph([a], [a**2])(a), *gradients], {a: A, b: P})
    np.testing.assert_allclose(found, [A[::-1], A**2, *[np.full_like(A, 2), A] * 2], rtol=1e-12)


def test_change_flags(theano):
    @theano.configparser.change_flags({"warn.round": False}, floatX="float32", compute_test_value="raise")
    def fail():
        raise KeyError(theano.tensor.vector().dtype, theano.config.compute_test_value, theano.config.warn.round)

    for _ in range(2):
        with pytest.raises(KeyError, match="'float32', 'raise', False"):
            fail()
    assert (theano.config.floatX, theano.config.compute_test_value) == ("float64", "off")


@pytest.mark.parametrize("name", MODULES)
def test_module_imports_whole(name, theano):
    if not (MODULES[name].own or NAME == "aesara"):
        pytest.importorskip(name)
    names = {}
    exec(f"from {name} import *", names)
    assert {each for each in MODULES[name].own if not each.startswith("_")} <= set(names)


@pytest.mark.parametrize("path", COUNTERPARTS.split())
def test_name_with_a_counterpart_is_served(path, theano):
    home, _, name = f"theano.{path}".rpartition(".")
    assert callable(getattr(importlib.import_module(home), name))


def test_function_outlives_the_import_of_its_namesake(theano):
    for name in ("tensor.var", "tensor.sort", "compile.function", "compile.pfunc", "scan_module.scan"):
        importlib.import_module(f"theano.{name}")
        assert callable(functools.reduce(getattr, name.split("."), theano))


def test_inputs_with_defaults(theano):
    a, b, c = theano.tensor.dscalars(*"abc")
    inputs = [a, theano.In(b, value=1.0), theano.Param(c, default=2, name="last")]
    f = theano.function(inputs, theano.Out(100 * a + 10 * b + c, borrow=True))
    assert [f(3), f(3, 4), f(3, last=5), f(b=6, a=7), f(3)] == [312, 342, 315, 762, 312]
    f[b] = 9
    assert f(1) == 192
    for args, named in [((), {}), ((1, 2, 3, 4), {}), ((1,), {"a": 1}), ((1,), {"c": 1})]:
        with pytest.raises(TypeError):
            f(*args, **named)
    with pytest.raises(TypeError):
        theano.function([theano.In(a, strict=True)], a)(1)


def test_input_that_is_updated_and_shared(theano):
    step, total = theano.tensor.dvectors("step", "total")
    add = theano.function([step, theano.In(total, value=[1, 1], update=total + step)], total)
    subtract = theano.function([step, theano.In(total, value=add.container[total], update=total - step)], [])
    assert [add([1, 2]).tolist(), add([1, 2]).tolist(), subtract([0, 5])] == [[1, 1], [2, 3], []]
    assert add.value["total"].tolist() == [3, 0]
    add([1, 1], [7, 7])
    assert subtract[total].tolist() == [8, 8]


def test_eval_is_native(theano, monkeypatch):
    a = theano.tensor.dmatrix()
    monkeypatch.setattr(type(INTERPRETED), "get_linker_optimizer", lambda *args: pytest.fail("it compiles"))
    doubled, noise = 2 * a, theano.tensor.shared_randomstreams.RandomStreams(0).uniform((2,))
    assert [doubled.eval({a: each}).tolist() for each in (A, P)] == [(2 * A).tolist(), (2 * P).tolist()]
    assert len({*noise.eval(), *noise.eval()}) == 4


def test_downhill_and_the_library_keep_their_own_indexing(theano):
    column = theano.tensor.dcol()
    assert column[:, None].ndim == 2
    for package in ("downhill.symbolic", f"{NAME}.tensor", "pymc"):
        assert eval("column[:, None]", {"__name__": package, "column": column}).ndim == 3


def test_pixels_are_centred_in_float32_training(theano):
    with theano.change_flags(floatX="float32"):
        pixels, w = theano.tensor.vector("pixels", "uint8"), theano.shared(np.float32(0))
        target = ((pixels - 128) / 128.0).mean()
        theano.function([pixels], updates={w: w + target / theano.tensor.sqrt(9)})(np.zeros(2, "uint8"))
    assert w.get_value() == np.float32(-1 / 3)


def test_subclasses_of_ops(theano):
    T = theano.tensor

    class Cube(theano.gof.op.Op):
        __props__ = ()

        def make_node(self, x):
            return theano.Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0] ** 3

        def infer_shape(self, node, shapes):
            return shapes

        def grad(self, inputs, gradients):
            return [3 * inputs[0] ** 2 * gradients[0]]

    class StraightThrough(theano.scalar.basic.UnaryScalarOp):
        def impl(self, x):
            return np.round(x)

        def grad(self, inputs, gradients):
            return gradients

    a = T.dmatrix()
    rounded = T.Elemwise(StraightThrough(theano.scalar.basic.same_out_nocomplex, name="round"))(a / 3)
    outputs = [Cube()(a), T.grad(Cube()(a).sum(), a), rounded, T.grad(rounded.sum(), a)]
    expected = [A**3, 3 * A**2, np.round(A / 3), np.full_like(A, 1 / 3)]
    np.testing.assert_allclose(theano.function([a], outputs)(A), expected, rtol=1e-12)
    assert theano.function([a], Cube()(a).shape, mode=INTERPRETED.including("ShapeOpt"))(A).tolist() == [2, 3]
    assert isinstance(T.exp, theano.Op) and issubclass(T.Elemwise, theano.Op) and not isinstance(T.exp, Cube)


def test_removed_aliases_are_back(theano):
    assert isinstance([], collections.Iterable) and inspect.getargspec(lambda a, b=2: 0).defaults == (2,)
    assert np.zeros(1, np.float).dtype == "float64" and np.cast["float32"](0.1) == np.float32(0.1)


def test_scan_clone_ifelse_and_sparse(theano):
    from theano.ifelse import ifelse

    a = theano.tensor.dmatrix()
    sums, updates = theano.scan(lambda row: row.sum(), sequences=a)
    chosen = ifelse(a[0, 0] > 0, theano.clone(sums, replace={a: 2 * a}), sums)
    np.testing.assert_allclose(by_library([chosen], {a: A})[0], 2 * A.sum(1))
    assert updates + [] == {}  # noqa: RUF005
    assert isinstance(theano.sparse.csr_matrix("x"), theano.sparse.SparseVariable)


def test_names_of_the_library_are_unchanged(theano):
    assert theano.tensor.stack is not tensor.stack
    assert "abs_" not in vars(tensor) and not hasattr(sys.modules[NAME], "clone")


def test_off_unless_asked_for_and_flags_are_honoured():
    source = """
        import importlib.util, downhill
        print(importlib.util.find_spec("theano"))
        downhill.use_theano_names()
        import theano.tensor
        print(theano.tensor.vector().dtype)
    """
    assert run_python(source, env={**os.environ, "THEANO_FLAGS": "floatX=float32"}).stdout.split() == [
        "None",
        "float32",
    ]


def test_device_setting_uses_a_gpu_or_says_why_not():
    source = """
        import downhill, numpy as np
        downhill.use_theano_names()
        import theano
        w = theano.shared(np.ones(2))
        downhill.minimize((w**2).sum(), algo="sgd", learning_rate=0.25, max_updates=1)
        print(theano.config.device, w.get_value())
    """
    hidden = {"JAX_PLATFORMS": "cpu"} if JAX["device"] == "cpu" else {}
    printed = run_python(source, env=os.environ | hidden | {"THEANO_FLAGS": "device=cuda0"}).stdout
    assert ("engine: native; it stays on the CPU" if hidden else "engine: jax, on ") in printed
    assert printed.endswith("cuda0 [0.5 0.5]\n")


@pytest.mark.skipif(NAME != "aesara", reason="needs Aesara")
@pytest.mark.parametrize("options", [{"engine": "jax"}, {"device": "gpu"}])
def test_jax_is_refused_on_aesara(options):
    with pytest.raises(ValueError, match="needs PyTensor"):
        downhill.minimize(bowl()[1], **options)

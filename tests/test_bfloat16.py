"""``precision='bfloat16'``: which products round their factors, and that they add in float32."""

import numpy as np
import pytest
from support import GRAPH, JAX, NATIVE, only_pytensor, param, regression, run_epochs, values_of
from targets import RUNNABLE, generate_for

import downhill
from downhill.symbolic import matmul, scan, shared
from downhill.symbolic import tensor as T

ENGINES = [pytest.param(NATIVE, id="native"), pytest.param(JAX, id="jax", marks=only_pytensor)]


def rounded(x):
    """To eight significant bits. NumPy rounds a tie to the even neighbour."""
    fraction, exponent = np.frexp(np.asarray(x, "float64"))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def computed(outputs, shapes, givens, **options):
    """Through ``updates=``, which are a model's values like its loss."""
    results, w = [shared(np.zeros(shape, each.dtype)) for each, shape in zip(outputs, shapes)], param(1, "w", "float32")
    optimizer = downhill.SGD(w * w, [w], list(givens), updates=list(zip(results, outputs)))
    run_epochs(optimizer, 1, [list(givens.values())], precision="bfloat16", **NATIVE | options)
    return [each.get_value() for each in results]


def assert_is_product(found, a, b):
    """Rounding to bfloat16 changes a product a thousand times as much as is allowed here."""
    size = np.sqrt(np.square(a) @ np.square(b))
    assert np.max(abs(found - rounded(a) @ rounded(b)) / size) < 4e-6


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("shape", [(1, 7, 5), (13, 1, 20), (9, 33, 1), (29, 301, 168), (1101, 70, 37)], ids=str)
def test_each_layout_of_the_factors(shape, target, monkeypatch):
    generate_for(target, monkeypatch)
    rows, depth, columns = shape
    a, b = normal(rows, depth), normal(depth, columns)
    x, turned, spread = T.fmatrix(), shared(a.T.copy()).T, shared(a.repeat(2, 1))[:, ::2]
    rights = shared(b), shared(b.T.copy()).T, shared(b.repeat(2, 1))[:, ::2]
    outputs = [T.dot(*pair) for pair in zip((x, turned, spread), rights)] + [T.dot(x, rights[1])]
    for found in computed(outputs, [(rows, columns)] * 4, {x: a}, threads=3):
        assert_is_product(found, a, b)


@pytest.mark.parametrize("engine", ENGINES)
def test_stacks_and_vectors(engine):
    x, a, b, v = T.ftensor4(), normal(3, 2, 11, 19), normal(3, 2, 19, 18), normal(19)
    outputs = [matmul(x, shared(b)), T.dot(x[0, 0], shared(v))]
    stack, vector = computed(outputs, [(3, 2, 11, 18), (11,)], {x: a}, **engine)
    assert_is_product(stack, a, b)
    assert_is_product(vector, a[0, 0], v)


@pytest.mark.parametrize("target", RUNNABLE)
def test_ties_go_to_even_and_special_values_stay(target, monkeypatch):
    generate_for(target, monkeypatch)
    quiet_bits = np.array([0x7F800001, 0x7FFFFFFF], "uint32").view("float32")  # NaNs that rounding could carry away.
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8 - 2**-20, 3.4e38, -np.inf, *quiet_bits], "float32")
    x, a = T.fmatrix(), np.pad(values[:, None], [(0, 0), (0, 2)])
    (found,) = computed([T.dot(x, shared(np.ones((3, 4), "float32")))], [(7, 4)], {x: a})
    np.testing.assert_array_equal(found[:, 0], [1, 1 + 2**-6, -1 - 2**-7, np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("engine", ENGINES)
def test_gradient_rounds_and_the_parameters_do_not(engine):
    data, start = normal(50, 21), normal(21, 40)
    w = shared(start.copy())
    optimizer = downhill.SGD((T.dot(T.fmatrix(), w) * normal(50, 40)).sum())
    run_epochs(optimizer, 1, [[data]], learning_rate=1, precision="bfloat16", **engine)
    assert w.get_value().dtype == "float32"
    assert_is_product(start - w.get_value().astype("float64"), data.T, normal(50, 40))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("width", [2, 24], ids=["unrolled", "in kernels"])
def test_products_in_a_loop(engine, width):
    data, start = normal(2, 1 if width == 2 else 9, width), normal(width, width)
    x, w = T.ftensor3(), shared(start)
    (states,) = scan(lambda item, h: T.dot(h, w) + T.dot(item, w), x, [x[0]], return_list=True)[0]
    (found,) = computed([states], [data.shape], {x: data}, **engine)
    expected = [
        rounded(h) @ rounded(start) + rounded(item) @ rounded(start) for h, item in zip([data[0], found[0]], data)
    ]
    np.testing.assert_allclose(found, expected, atol=2e-6 * abs(found).max())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("algo", ["muon", "soap"])
def test_products_of_a_rule_keep_their_digits(algo, engine):
    ends = []
    for precision in ("highest", "bfloat16"):
        w = shared(normal(12, 9))
        downhill.minimize(((w - 1) ** 4).sum(), algo=algo, max_updates=12, precision=precision, keep="last", **engine)
        ends.append(w.get_value())
    np.testing.assert_array_equal(*ends)


@pytest.mark.parametrize(("dtype", "differs"), [("float32", True), ("float64", False)])
def test_one_optimizer_follows_the_option_and_float64_is_never_rounded(dtype, differs):
    params, loss, data = regression(dtype=dtype)
    optimizer, start, ends = downhill.SGD(loss), [each.get_value() for each in params], []
    for precision in ("highest", "bfloat16", "highest"):
        for each, value in zip(params, start):
            each.set_value(value)
        run_epochs(optimizer, 1, [data], learning_rate=0.1, precision=precision, **NATIVE)
        ends.append(values_of(params))
    assert np.array_equal(ends[0], ends[2]) and np.array_equal(ends[0], ends[1]) != differs


def test_what_cannot_round_is_refused():
    _, loss, data = regression(dtype="float32")
    with pytest.raises(ValueError, match="needs the native or the JAX engine"):
        downhill.minimize(loss, data, algo="adam", precision="bfloat16", **GRAPH)
    with pytest.raises(ValueError, match="lbfgs compares losses to their last digits"):
        downhill.minimize(loss, data, algo="lbfgs", precision="bfloat16")
    with pytest.raises(ValueError, match="fit compares losses to their last digits"):
        downhill.fit(loss, data, precision="bfloat16")


def test_auto_takes_an_update_rule():
    _, loss, data = regression(dtype="float32")
    optimizer = downhill.build("auto", loss)
    optimizer.minimize(data, max_updates=1, precision="bfloat16", verbose=0)
    assert optimizer.choice["algo"] == "soap"

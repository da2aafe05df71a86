"""Expressions that an engine, a rewrite or a gradient once got wrong, through the path that training takes."""

import numpy as np
import pytest
import scipy.special
from random_graphs import ENGINES
from support import NATIVE, param, run_python

import downhill
from downhill.symbolic import NAME, categorical_crossentropy, config, random_stream, scan, shared, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.symbolic.random import streams

OpFromGraph = module("compile.builders").OpFromGraph
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.* encountered in:RuntimeWarning")


@pytest.fixture(params=ENGINES)
def on(request):
    """An engine with all its rewrites, none of which may fail."""
    with config.change_flags(on_opt_error="raise"):
        yield {**ENGINES[request.param], "verbose": 0}


def inputs_for(*arrays):
    return [T.TensorType(each.dtype.name, (None,) * each.ndim)() for each in arrays]


def computed(on, build, *arrays):
    """The values of the expressions that ``build`` makes of inputs."""
    arrays = [np.asarray(each) for each in arrays]
    inputs = inputs_for(*arrays)
    pairs = [(shared(np.zeros(shape)), result) for result, shape in build(*inputs)]
    next(downhill.SGD(param(0) ** 2, inputs=inputs, updates=pairs).iterate([arrays], **on))
    return [kept.get_value().tolist() for kept, _ in pairs]


def loss_and_gradient(on, build, start, *arrays):
    w, inputs = shared(np.array(start)), inputs_for(*arrays)
    optimizer, kept = downhill.Optimizer(build(w, *inputs), [w], inputs), shared(np.zeros_like(start))
    optimizer._get_updates_for = lambda _, gradient: iter([(kept, gradient)])
    train, _ = next(optimizer.iterate([list(arrays)], **on))
    return train["loss"], kept.get_value()


def log_erfc(x):
    return np.log(scipy.special.erfcx(x)) - x**2, -2 / np.sqrt(np.pi) / scipy.special.erfcx(x)


TINY = np.exp(-40.0)
FAR, SLOPE = log_erfc(50 / np.sqrt(2))
STABLE = {
    "1 - exp": (lambda z: T.log(1 - T.exp(z)), -TINY, -40, -1 / TINY),
    "log1p of -exp": (lambda z: T.log1p(-T.exp(z)), -TINY, -40, -1 / TINY),
    "exp - 1": (lambda z: T.log(T.exp(z) - 1), 1000.0, 1000, 1),
    "erfc": (lambda m: T.log(T.erfc((50 - m) / np.sqrt(2))), 0.0, FAR, -SLOPE / np.sqrt(2)),
    "halves": (lambda m: T.log(0.5 + 0.5 * T.erf(m / np.sqrt(2))), -50.0, FAR - np.log(2), -SLOPE / np.sqrt(2)),
    "normal tail": (lambda m: T.log(0.5 - T.erf(m / np.sqrt(2)) / 2), 50.0, FAR - np.log(2), SLOPE / np.sqrt(2)),
    "normal cdf": (lambda m: T.log((1 + T.erf(m / np.sqrt(2))) / 2), -50.0, FAR - np.log(2), -SLOPE / np.sqrt(2)),
    "exp + exp": (lambda z: T.log(T.exp(z) + T.exp(2 * z - 1000)), 1000.0, 1000 + np.log(2), 1.5),
    "exp - exp": (lambda z: T.log(T.exp(z) - T.exp(z / 2)), 2000.0, 2000, 1),
    "mean of exp": (lambda z: T.log(T.exp(z * np.ones(3)).mean()), -1000.0, -1000, 1),
    "product": (lambda z: T.log(z * T.sigmoid(-z)), 1000.0, np.log(1000) - 1000, -0.999),
    "cosh and softplus": (lambda z: T.log(T.cosh(z)) + 2 * T.log(T.softplus(z)), -999.0, -999 - np.log(2), 1),
}


@pytest.mark.parametrize("name", STABLE)
def test_logarithm_is_finite_with_its_gradient(on, name):
    build, start, *expected = STABLE[name]
    np.testing.assert_allclose(loss_and_gradient(on, build, start), expected, rtol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_logarithm_of_erfc_on_both_sides_of_its_series(on, dtype, tolerance):
    x = np.array([-4, 0, 1, 5.99, 6, 6.01, 14.99, 15, 15.01, 30], dtype)
    loss, gradient = loss_and_gradient(on, lambda w: T.log(T.erfc(w)).sum(), x)
    values, slopes = log_erfc(x.astype("float64"))
    np.testing.assert_allclose([loss, *gradient], [values.sum(), *slopes], rtol=tolerance)


@pytest.mark.parametrize(
    ("build", "spoiled", "expected"),
    [
        (lambda z: T.exp(z).sum(1)[:1], -np.inf, (np.log(2) - 1, 0.5)),
        (lambda z: (1 - T.exp(z))[0], 0, (2 * np.log(1 - np.exp(-1)), -1 / (np.e - 1))),
        (lambda z: (T.exp(z) + T.exp(z[:, 0, None]))[0, 1], -np.inf, (np.log(2) - 1, 0.5)),
    ],
    ids=["sum of exp", "1 - exp", "exp + exp"],
)
def test_logarithm_of_a_selection_ignores_the_rest(on, build, spoiled, expected):
    offsets = np.array([[-1, -1], [spoiled, spoiled]], "float64")
    loss, gradient = loss_and_gradient(on, lambda w, x: T.log(build(w + x)).sum(), np.zeros((2, 2)), offsets)
    np.testing.assert_allclose([loss, *gradient.ravel()], [*expected, expected[1], 0, 0], rtol=1e-12)


ROWS, GRID = np.array([2, 0, 2]), np.array([[1, 0], [3, 3], [2, 1]])
INDEXED = {
    "backwards": lambda w, xp, i: w[::-1][:1],
    "array and slice": lambda w, xp, i: w[i, 1:3],
    "array and step": lambda w, xp, i: w[i, ::2],
    "grid among slices": lambda w, xp, i: w[:, GRID, :].mean(0),
    "slice of a pair of arrays": lambda w, xp, i: w[:1, 0][np.array([0, 0, 0]), i][:-1],
    "product with a length of one": lambda w, xp, i: xp.dot(w[:1], np.eye(5)[::-1]),
    "several counts": lambda w, xp, i: xp.repeat(w, [2, 2, 2, 2, 2], axis=-1).sum(-1),
    "unequal counts": lambda w, xp, i: xp.repeat(w, [1, 0, 3, 2], axis=-2),
    "mask among slices": lambda w, xp, i: w[1:, np.array([True, False, True, True]), ::-2],
}


@pytest.mark.parametrize("name", INDEXED)
def test_indexing_has_numpys_values(on, name):
    start = np.arange(60.0).reshape(3, 4, 5)

    def build(w, i, xp=T):
        return (INDEXED[name](w, xp, i) ** 2).sum()

    steps = np.eye(60).reshape(60, 3, 4, 5)  # Central differences are exact for a quadratic.
    slopes = [(build(start + step, ROWS, np) - build(start - step, ROWS, np)) / 2 for step in steps]
    loss, gradient = loss_and_gradient(on, build, start, ROWS)
    np.testing.assert_allclose([loss, *gradient.ravel()], [build(start, ROWS, np), *slopes], rtol=1e-10)


def test_values_of_fewer_dimensions_are_written_with_their_gradient(on):
    def build(w):
        return (T.set_subtensor(T.zeros((1, 3))[:, 1:], w) ** 2).sum()

    loss, gradient = loss_and_gradient(on, build, [1.0, 2.0])
    assert [loss, *gradient] == [5, 2, 4]


def test_gathered_values_are_broadcast_into_a_write_with_their_gradient(on):
    def build(w, x):
        return (T.inc_subtensor(x[::-1], w[np.array([1])]) ** 2).sum()

    loss, gradient = loss_and_gradient(on, build, [[5.0, 5.0], [1.0, 2.0]], np.zeros((3, 2)))
    assert [loss, *gradient.ravel()] == [15, 0, 0, 6, 12]


def test_rewrite_that_fails_an_assertion_is_left_out(on):
    loss, gradient = loss_and_gradient(on, lambda w: (T.dot(w, np.ones((2, 3))) ** 2).sum(), np.ones((1, 2, 2)))
    assert [loss, *gradient.ravel()] == [24, 12, 12, 12, 12]


def test_power_of_a_small_integer_has_the_type_of_the_result(on):
    found = computed(on, lambda n: [(n ** np.int16(2), ()), (n ** np.float64(0.5), ())], np.uint8(99))
    assert found == [99**2, 99**0.5]


def test_reciprocal_of_a_small_integer_is_double(on):
    assert computed(on, lambda n: [(np.float64(1) / n + 1, ())], np.int8(3)) == [1 / 3 + 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_of_powers_are_whole(dtype):
    n = np.arange(1, 11)

    def build(tens, twos):
        return [(rounded(log), 10) for log in (T.log10(tens), T.log2(twos) / 8) for rounded in (T.floor, T.ceil)]

    assert computed(NATIVE, build, (10**n).astype(dtype), (256.0**n).astype(dtype)) == [n.tolist()] * 4


def test_quotients_round_as_in_numpy(on):
    a, b = np.array([[1, -1, 0.3, 49, -1, 6, 1, -4], [0.1, 0.1, 0.1, 49, np.inf, -2, 3, 2]])

    def build(a, b):
        return [(each, 8) for each in (a // b, a % b, T.floor(a / 49), (a / np.float64(0.1)).astype("int32"))]

    np.testing.assert_array_equal(computed(on, build, a, b), [a // b, a % b, np.floor(a / 49), (a / 0.1).astype(int)])


def test_sums_keep_their_types(on):
    def build(x, small, cancelling):
        return [
            (T.cumsum(x > 0), 4),
            (T.cumsum(small), 4),
            (x.sum(dtype="int64"), ()),
            ((x * x[0]).sum(dtype="int64"), ()),
            (small.sum(acc_dtype="int8"), ()),
            (cancelling.sum(acc_dtype="float64"), ()),
            (cancelling.astype("float64").sum(dtype="float32"), ()),
        ]

    found = computed(on, build, [0.75, -0.25, 0.75, 0.75], np.full(4, 100, "int8"), np.float32([1e8, 1, 1, -1e8]))
    assert found == [[1, 1, 2, 3], [100, 200, 300, 400], 2, 1, -112, 2, 2]


MISFITS = {
    "short mask": lambda x: x[np.array([True, False])],
    "long mask": lambda x: x[:, np.array([True, False, False, False])],
    "written mask": lambda x: T.set_subtensor(x[np.array([True, False])], 0),
    "counts": lambda x: T.repeat(x, [2, 2], axis=0),
}


@pytest.mark.parametrize("name", MISFITS)
def test_mask_or_counts_of_the_wrong_length_are_refused(on, name):
    with pytest.raises(ValueError, match=r"length|does not fit"):
        loss_and_gradient(on, lambda w, x: MISFITS[name](x).mean() * w, 1.0, np.ones((3, 3)))
    with pytest.raises((IndexError, ValueError), match=r"length|did not match"):
        loss_and_gradient(on, lambda w: MISFITS[name](w).mean(), np.ones((3, 3)))


@pytest.mark.parametrize("bad", [-1, 3])
def test_label_that_names_no_class_is_refused_with_its_row(on, bad):
    x, y, w = T.dmatrix("x"), T.lvector("y"), param(np.zeros((2, 3)))
    optimizer = downhill.SGD(categorical_crossentropy(softmax(x @ w), y).mean())
    features, labels = np.ones((100, 2)), np.arange(100) % 3
    clean = [features, labels.copy()]
    labels[71] = bad
    for valid in (None, clean):
        with pytest.raises(IndexError, match=f"label {bad} in row 71 of the input 'y'"):
            optimizer.minimize([features, labels], valid, max_updates=1, **on)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_generator_that_is_its_own_update_repeats_its_draw(on, is_frozen):
    loss = param(0) ** 2 + random_stream(0).normal(size=(3,)).sum()
    updates = {rng: rng for rng in streams.implicit_updates([loss], ())} if is_frozen else {}
    optimizer = downhill.SGD(loss, updates=updates)
    optimizer.minimize(max_updates=5, validate_every=3, **on)
    assert len(set(optimizer.history.train["loss"])) == (1 if is_frozen else 5)


def doubled(inputs, outputs, gradients):
    return [gradients[0] * 2 * np.ones(2)]


@pytest.mark.parametrize("inline", [False, True])
def test_op_from_graph_trains(on, inline):
    v = T.dvector()

    def closing(w, x):
        return OpFromGraph([v], [(v * w**2).sum()], inline=inline)(x)

    def taking(w, x):
        return OpFromGraph([v], [(v**2).sum()], inline=inline)(w * x)

    def overriding(w, x):
        return OpFromGraph([v], [v.sum()], inline=inline, lop_overrides=doubled)(w * x)

    cases = [(taking, [73, 18, 64]), (overriding, [11, 6, 8]), (closing, [19, 6, 16])]
    for build, expected in cases if NAME == "aesara" else cases[:2]:  # PyTensor's cannot close over anything.
        loss, gradient = loss_and_gradient(on, build, [1.0, 2.0], np.array([3.0, 4.0]))
        assert [loss, *gradient] == expected


@pytest.mark.parametrize("size", [3, 1000])
def test_refilled_constant_gives_its_new_values(on, size):
    def minimum(target):
        return -loss_and_gradient(on, lambda w: ((w - target) ** 2).sum() / 2, np.zeros(size))[1]

    first = np.arange(size) + 0.5
    target = first.copy()
    for values in (first, -first):
        target[:] = values
        np.testing.assert_array_equal(minimum(target), values)
    np.testing.assert_array_equal(minimum(first), first)  # Compiled while `target` held these.


def test_refilled_constant_inside_a_loop_gives_its_new_values():
    def build(w):
        return scan(lambda h: h * (T.constant(factors) + 1), outputs_info=w, n_steps=2)[0][-1].sum()

    factors = np.empty(2)
    for values in ([1.0, 2.0], [3.0, 4.0]):
        factors[:] = values
        gradient = loss_and_gradient({**ENGINES["graph"], "verbose": 0}, build, [1.0, 1.0])[1]
        np.testing.assert_array_equal(gradient, (factors + 1) ** 2)


def test_floor_division_in_the_librarys_compiled_code():
    source = """
        import downhill
        from downhill.symbolic import shared, tensor

        a, b, w = tensor.dscalar(), tensor.dscalar(), shared(1.0)
        optimizer = downhill.SGD(a // b * w, inputs=[a, b])
        print(next(optimizer.iterate([[1.0, 0.1]], engine="graph", verbose=0))[0]["loss"])
    """
    assert run_python(source).stdout == "9.0\n"


def test_body_of_a_loop_is_stabilized_and_mended():
    def build(w, x):
        def body(row, total):
            picked = (row * w)[None, :, None][:, np.array([[0, 1], [1, 1]]), :].mean(0).sum()
            return total + T.log(1 - T.exp(-TINY * w[0])) + picked, row.sum() * w[1]

        (totals, sums), _ = scan(body, x, [T.constant(np.float64(0)), None])
        return totals[-1] + sums.sum()

    loss, gradient = loss_and_gradient({**ENGINES["graph"], "verbose": 0}, build, [1.0, 2.0], np.ones((3, 2)))
    np.testing.assert_allclose([loss, *gradient], [3 * (-40 + 7 + 4), 3 * (1 + 1), 3 * (3 + 2)], rtol=1e-12)


@pytest.mark.parametrize(
    "index",
    [np.s_[[0, 2, 2], None], np.s_[None, [0, 2, 2]], np.s_[[0, 2, 2], None, :], np.s_[:, None, [1, 0, 1]]],
    ids=str,
)
def test_new_axis_beside_an_index_array_broadcasts(on, index):
    start = np.arange(6.0).reshape(3, 2)
    picked = start[index]
    weights = np.random.default_rng(0).normal(size=[4 if length == 1 else length for length in picked.shape])
    loss, gradient = loss_and_gradient(on, lambda w: (w[index] * weights).sum(), start)
    expected = np.zeros_like(start)
    for place in np.ndindex(start.shape):
        expected[place] = ((start == start[place])[index] * weights).sum()
    np.testing.assert_allclose([loss, *gradient.ravel()], [(picked * weights).sum(), *expected.ravel()], atol=1e-13)

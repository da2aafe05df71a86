"""``vmap``, and what is built on it: ``Blockwise``, ``vectorize_graph``, hoisting and tangents."""

import os

import numpy as np
import pytest
import random_batches
import scipy.sparse
import scipy.special
from matrices import S, eigh
from own_ops import Pointwise, sine
from support import assert_engines_agree, only_pytensor, param

import downhill
from downhill.compiler.ir import nodes
from downhill.compiler.transforms.vmap import batch_rule
from downhill.symbolic import conv2d, grad, pool_2d, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import RELEASE, ifelse, module
from downhill.symbolic.vmap import vmap

SEEDS = range(int(os.environ.get("DOWNHILL_TEST_SEEDS", 3)))
RNG = np.random.default_rng(0)
until, Assert = module("scan.utils").until, module("raise_op").Assert
each_way = pytest.mark.parametrize("way", random_batches.WAYS)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def inputs_for(values):
    return [T.TensorType(each.dtype.name, [1 if n == 1 else None for n in each.shape])() for each in values]


def batched(graph, values, places=(0,), way="vmap"):
    """The function and its results. The values at ``places`` have a first axis of items."""
    inputs = inputs_for(values)
    items = [T.TensorType(x.dtype, x.type.shape[1:])() if place in places else x for place, x in enumerate(inputs)]
    batches = {items[place]: inputs[place] for place in places}
    outputs = random_batches.WAYS[way](graph(*items), batches, inputs[places[0]].shape[0])
    function = downhill.function(inputs, outputs, verbose=0)
    return function, function(*values)


def assert_as_one_by_one(graph, values, places=(0,), way="vmap", may_call=False):
    function, found = batched(graph, values, places, way)
    assert may_call or "call_python" not in function.explain()
    items = [[x[i, ...] if place in places else x for place, x in enumerate(values)] for i in range(len(found[0]))]
    inputs = inputs_for(items[0])
    one = random_batches.interpreted(inputs, graph(*inputs))
    for ours, theirs in zip(found, zip(*(one(*item) for item in items)), strict=True):
        np.testing.assert_allclose(np.broadcast_to(ours, np.shape(theirs)), theirs, rtol=1e-10, atol=1e-10)
    return function.explain()


def with_gradients(graph):
    return lambda *xs: [y := graph(*xs), *grad(T.sin(y).sum(), [x for x in xs if x.dtype == "float64"])]


def normal(*shapes):
    return [RNG.normal(size=shape) for shape in shapes]


def recurrent(xs, w):
    return scan(lambda x, state, w: T.tanh(state @ w + x), [xs], [T.zeros_like(xs[0])], [w])[0]


@each_way
@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs(seed, way):
    try:
        random_batches.check_batch(seed, way)
    except random_batches.NoReference:
        pytest.skip("the library cannot compute this itself")


@each_way
@pytest.mark.parametrize("places", [(0,), (1,), (0, 1)])
def test_a_scan_is_one_loop_for_all_items(way, places):
    values = normal(*((7, *shape) if place in places else shape for place, shape in enumerate([(5, 3), (3, 3)])))
    listing = assert_as_one_by_one(with_gradients(lambda *xs: recurrent(*xs)[-1]), values, places, way)
    assert listing.count("= Loop(") == 2


@each_way
def test_the_last_state_needs_no_trace(way):
    assert "trace" not in assert_as_one_by_one(lambda *xs: [recurrent(*xs)[-1]], normal((7, 5, 3), (3, 3)), way=way)


def root_by_newton(a):
    """Checks that would fail after the last step, states with taps, a sum, and a result that is no state."""

    def step(x, older, old, total, a):
        x = Assert("a step too many")(x, abs(x * x - a) >= 1e-9 * a)
        new = (x + a / x) / 2
        return [new, older - old * x / a, total + x, x * 2], until(abs(new * new - a) < 1e-9 * a)

    starts = [a + 1, {"initial": T.stack([a, -a]), "taps": [-2, -1]}, 0 * a, None]
    return scan(step, None, starts, [a], n_steps=60)[0]


@each_way
def test_loops_end_at_their_own_steps(way):
    squares = 10 ** RNG.uniform(0, 9, 300)
    listing = assert_as_one_by_one(lambda a: [each[-1] for each in root_by_newton(a)], [squares], way=way)
    assert listing.count("= Loop(") == 1


def test_each_item_counts_its_own_steps():
    assert_as_one_by_one(lambda a: [root_by_newton(a)[0].shape[0]], [10.0 ** np.arange(9)])


def test_blocks_of_items_stop_by_themselves():
    def halvings(x):
        return [scan(lambda x, n: ([x / 2, n + 1], until(x < 2)), None, [x, 0 * x], n_steps=500)[0][1][-1]]

    powers = RNG.integers(0, 200, 50_000)
    np.testing.assert_array_equal(batched(halvings, [1.5 * 2.0**powers])[1][0], powers + 1)


@only_pytensor
def test_all_steps_are_an_array_only_if_they_are_as_many():
    function, (found,) = batched(lambda a: root_by_newton(a)[:1], [np.array([100.0, 101])], way="vectorize_graph")
    np.testing.assert_allclose(found[:, [0, -1]], [[(101 + 100 / 101) / 2, 10], [(102 + 101 / 102) / 2, 101**0.5]])
    with pytest.raises(ValueError, match="end at different steps"):
        function(np.array([2.0, 1e9]))


def test_a_loop_with_until_inside_another():
    def graph(squares):
        return [scan(lambda a, total: total + root_by_newton(a + total)[0][-1], [squares], [0 * squares[0]])[0]]

    assert_as_one_by_one(graph, [10 ** RNG.uniform(0, 9, (5, 4))])


def test_a_branch_is_checked_only_for_the_items_that_take_it():
    def graph(i, x):
        return [ifelse(i < 3, x[i] * T.sort(x * i), scan(lambda each: each - i, [x])[0])]

    (x,), numbers = normal(3), np.array([0, 7, 2, 9])
    function, (found,) = batched(graph, [numbers, x])
    np.testing.assert_allclose(found, [x[i] * np.sort(x * i) if i < 3 else x - i for i in numbers])
    assert "call_python" not in function.explain()
    with pytest.raises(IndexError):
        function(np.array([0, 7, -4]), x)


def test_a_scan_over_scans_is_vectorized():
    xs, w = inputs_for(values := normal((9, 3, 3), (3, 3)))
    last = scan(lambda x, w: recurrent(x, w)[-1], [xs], None, [w])[0]
    assert_engines_agree([last, *grad(T.sin(last).sum(), [xs, w])], dict(zip((xs, w), values)))
    function = downhill.function([xs, w], last, verbose=0)
    function(*values)
    assert function.explain().count("= Loop(") == 1


KERNELS = {
    "sort": (lambda x, y: T.sort(x * y, 0) * T.argsort(x), (5, 3), (3,)),
    "search": (lambda x, y: T.extra_ops.searchsorted(T.sort(y), x) * (x + y.sum()), (5,), (9,)),
    "spectrum": (lambda x, y: eigh(x @ x.T + y)[0], (3, 3), ()),
    "solve": (lambda x, y: S.solve(x + 4 * T.eye(3), y), (3, 3), (3, 2)),
    "series": (lambda x, y: T.gammainc(T.exp(x), T.exp(y)), (4,), (4,)),
    "pooling": (lambda x, y: pool_2d(x * y, (2, 2), True, (1, 1)), (2, 2, 4, 4), ()),
    "convolution": (lambda x, y: conv2d(x, y, border_mode="half"), (2, 3, 5, 4), (5, 3, 3, 3)),
    "winograd": (lambda x, y: conv2d(x, y / 20), (2, 20, 7, 7), (20, 20, 3, 3)),
}


@pytest.mark.parametrize("places", [(0,), (1,)])
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_take_a_batch(name, places):
    graph, *shapes = KERNELS[name]
    values = normal(*((3, *shape) if place in places else shape for place, shape in enumerate(shapes)))
    if name == "search":  # It has no gradient.
        listing = assert_as_one_by_one(lambda *xs: [graph(*xs)], values, places)
    else:
        listing = assert_as_one_by_one(with_gradients(graph), values, places)
    assert ("= Loop(" in listing) == ((name, places) == ("search", (1,)))


@pytest.mark.parametrize("name", ["sort", "convolution"])
def test_kernels_leave_a_loop_whose_state_does_not_need_them(name):
    graph, *shapes = KERNELS[name]
    xs, y = inputs = inputs_for(values := normal((4, *shapes[0]), shapes[1]))

    def step(x, state, y):
        return T.tanh(state + graph(x, y).sum()), graph(x + state, y)

    (states, results), _ = scan(step, [xs], [0 * y.sum(), None], [y])
    loss = T.sin(states).sum() + T.sin(results).sum()
    assert_engines_agree([states, results, *grad(loss, inputs)], dict(zip(inputs, values)))
    function = downhill.function(inputs, results, verbose=0)
    function(*values)
    body = [line for line in function.explain().partition("# From these primitives")[2].splitlines() if line[:1] == " "]
    assert body and not [line for line in body if "= Output(" in line or "= Contraction(" in line]


@pytest.mark.skipif(RELEASE < (3, 4), reason="earlier releases vectorize this gradient with an undeclared broadcast")
def test_sorts_and_convolutions_under_vectorize_graph():
    def graph(x, y):
        return T.sort(conv2d(x, y), 2) + module("tensor.signal").convolve1d(x[0, 0, 0], y[0, 0, 0]).sum()

    assert_as_one_by_one(with_gradients(graph), normal((3, 2, 3, 5, 4), (3, 5, 3, 2, 2)), (0, 1), "vectorize_graph")


def test_a_sparse_product_takes_a_batch():
    sparse, matrix = module("sparse"), scipy.sparse.random(6, 4, 0.5, "csr", random_state=0)
    a, w, ws = sparse.csr_matrix(dtype="float64"), T.dmatrix(), T.dtensor3()
    (values,), outputs = normal((5, 4, 3)), vmap([sparse.dot(a.T, T.sin(sparse.dot(a, w)))], {w: ws}, 5)
    function = downhill.function([a, ws], outputs[0], verbose=0)
    np.testing.assert_allclose(function(matrix, values), [matrix.T @ np.sin(matrix @ each) for each in values])
    assert "= Loop(" not in function.explain()


def test_an_op_without_a_rule_is_called_for_each_item():
    def graph(x):
        return [T.sort(sine(Pointwise)(x * 2)), abs(x.astype("complex128") + 1j)]

    assert assert_as_one_by_one(graph, normal((4, 3)), may_call=True).count("= Loop(") == 1


def test_each_primitive_has_a_rule_or_is_known_to_have_none():
    def kinds(base):
        return {each for kind in base.__subclasses__() for each in ({kind} | kinds(kind))}

    leaves = kinds(nodes.Leaf) | {nodes.Leaf, nodes.Elementwise, nodes.Effect, nodes.KernelOp, nodes.Check}
    without = {kind.__name__ for kind in kinds(nodes.Node) - leaves - set(batch_rule.registry)}
    assert without == {"Callback", "Nonzero", "DistinctRows", "RowWrite"}


@only_pytensor
def test_a_batch_that_only_shapes_or_modes_have_is_kept():
    x, shape, is_full = T.dvector(), T.lvector(shape=(2,)), T.scalar(dtype="bool")
    shapes, modes, values = T.lmatrix(shape=(None, 2)), T.vector(dtype="bool"), np.arange(6.0)
    outputs = [x.reshape(shape), module("tensor.signal.conv").Convolve1d()(x, x[:2], is_full)]
    outputs = random_batches.by_vectorize_graph(outputs, {shape: shapes, is_full: modes}, None)
    function = downhill.function([x, shapes, modes], outputs, verbose=0)
    reshaped, convolved = function(values, [[2, 3], [-1, 3], [2, -1]], [True, True])
    np.testing.assert_array_equal(reshaped, [values.reshape(2, 3)] * 3, strict=True)
    np.testing.assert_array_equal(convolved, [np.convolve(values, [0, 1])] * 2, strict=True)
    with pytest.raises(ValueError, match="shape"):
        function(values, [[2, 3], [3, 2]], [True, True])
    for count in (2, 100):
        (output,) = random_batches.by_vectorize_graph([x.reshape(shape)], {shape: T.as_tensor([[3, 2]] * count)}, None)
        function = downhill.function([x], output, verbose=0)
        np.testing.assert_array_equal(function(values), [values.reshape(3, 2)] * count, strict=True)
        assert "call_python" not in function.explain()


def test_every_engine_runs_it(on):
    (rows, start), x = normal((4, 3), 3), T.dvector()
    w = param(start)
    (each,) = vmap([T.sort(x * w)[-1]], {x: T.as_tensor(rows)}, 4)
    downhill.SGD(each.sum()).minimize(learning_rate=1, max_updates=1, keep="last", **on)
    np.testing.assert_allclose(start - w.get_value(), (rows * np.eye(3)[(rows * start).argmax(1)]).sum(0))

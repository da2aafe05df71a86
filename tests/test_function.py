"""`downhill.function` against the library's own."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from support import param

import downhill
from downhill.symbolic import config, grad, random_stream, scan, shared, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import Mode, function, module, undeprecated
from downhill.theano import function as compiling_names

PLAIN = Mode("py", None)
x, v, i = T.dmatrix("x"), T.dvector("v"), T.lscalar("i")


def assert_same(ours, theirs):
    assert type(ours) is np.ndarray and (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12 if ours.dtype != "float32" else 1e-6)


def test_outputs_of_every_shape_and_dtype_follow_the_shapes_of_the_arguments():
    w = param(np.arange(6.0).reshape(3, 2) / 7)
    outputs = [x, x.T, x[::-1, 1:], x @ w, x @ w, w, x.sum(), x > 0, x.argmax(axis=1), x.astype("float32")[:, None]]
    outputs += [x.shape, x[:0], (9 * x).astype("int8"), T.zeros_like(x), T.constant(3), x[x > 0], x * 1j]
    ours, theirs = downhill.function([x], outputs), function([x], outputs, mode=PLAIN)
    for rows in (5, 1, 37, 5, 0):
        value = np.random.default_rng(rows).normal(size=(rows, 3))
        for pair in zip(ours(value), theirs(value), strict=True):
            assert_same(*pair)


def test_a_large_result_is_written_by_several_threads():
    value, w = np.random.default_rng(0).normal(size=(4099, 67)), param(np.eye(67)[::-1])
    assert_same(downhill.function([x], T.tanh(x @ w), threads=3)(value), np.tanh(value[:, ::-1]))


def test_a_loop_and_a_sparse_input_and_output():
    sparse = module("sparse")
    s = sparse.csc_matrix("s", dtype="float64")
    sums = scan(lambda row, total: total + row, [sparse.structured_dot(s, x)], [T.zeros_like(x[0])])[0]
    matrix = scipy.sparse.csc_matrix(np.triu(np.arange(12.0).reshape(4, 3)))
    compiled = downhill.function([s, x], [sums, s * 2, x.sum()])
    for scale in (1, 2):
        totals, doubled, total = compiled(scale * matrix, np.ones((3, 2)))
        assert_same(totals, scale * np.cumsum(matrix @ np.ones((3, 2)), axis=0))
        assert doubled.format == "csc" and not (doubled != 2 * scale * matrix).nnz and total == 6


def test_the_form_of_the_outputs_is_kept():
    total = v.sum()
    assert downhill.function([v], total)([1, 2]) == 3
    assert downhill.function([v], (total,))([1, 2]) == [3]
    assert downhill.function([v], {"b": total, "a": -total})(v=[1, 2]) == {"b": 3, "a": -3}
    assert downhill.function([], None)() == []


def test_results_are_the_callers_to_keep_and_arguments_are_not_held():
    w = param([1, 2])
    compiled = downhill.function([v], [v, w, w * v], updates={w: w + v})
    argument = np.ones(2)
    first, second = compiled(argument), compiled(argument)
    assert np.array(first).tolist() == [[1, 1], [1, 2], [1, 2]]
    for each in second:
        each[:] = 9
    assert (argument.tolist(), w.get_value().tolist()) == ([1, 1], [3, 4])
    held = [weakref.ref(each) for each in (argument, *second)]
    del argument, second, each
    gc.collect()
    assert [each() for each in held] == [None] * 4


def test_updates_are_simultaneous_and_follow_set_value_and_default_updates():
    a, b, calls, grown = param([1, 2]), param([10, 20]), shared(np.int64(0)), param([])
    undeprecated(setattr)(calls, "default_update", calls + 1)
    swap = downhill.function([], a * calls, updates=[(a, b), (b, a[::-1]), (grown, T.concatenate([grown, a]))])
    assert [swap().tolist() for _ in range(3)] == [[0, 0], [10, 20], [4, 2]]
    a.set_value([1, 2, 3])
    b.set_value([4, 5, 6])
    assert (swap().tolist(), b.get_value().tolist(), calls.get_value()) == ([3, 6, 9], [3, 2, 1], 4)
    assert grown.get_value().tolist() == [1, 2, 10, 20, 2, 1, 1, 2, 3]
    downhill.function([], calls + 0, no_default_updates=True)()
    assert calls.get_value() == 4


def test_an_argument_may_be_the_state_that_is_written():
    w = param(np.arange(10000.0).reshape(100, 100))
    turn = downhill.function([x], updates={w: x.T + 1})
    for _ in range(3):
        turn(w.get_value(borrow=True))
    np.testing.assert_array_equal(w.get_value(), np.arange(10000.0).reshape(100, 100).T + 3)


def test_givens_cut_a_batch_and_an_input_may_cut_the_graph():
    data = param(np.arange(10.0))
    batch_sum = downhill.function([i], (2 * v).sum(), givens={v: data[4 * i : 4 * (i + 1)]})
    assert [batch_sum(index) for index in (0, 1, 2, 0)] == [12, 44, 34, 12]
    hidden = T.exp(v)
    assert downhill.function([hidden], hidden + 1)([2]).tolist() == [3]


def test_the_updates_of_an_optimizer_train_like_a_run():
    ends = []
    for is_own_loop in (False, True):
        w = param([1, -1])
        optimizer = downhill.Adam(((v * w - 3) ** 2).sum())
        if is_own_loop:
            step = downhill.function([v], updates=optimizer.get_updates(learning_rate=0.1))
            for _ in range(20):
                step([1, 2])
        else:
            optimizer.minimize([[np.array([1.0, 2.0])]], learning_rate=0.1, max_updates=20, keep="last", verbose=0)
        ends.append(w.get_value())
    assert_same(*ends)


def test_what_would_overflow_is_stabilized_even_in_a_gradient_that_the_user_took():
    losses = [T.log(1 + T.exp(v)).sum(), -T.log(1 - T.sigmoid(v)).sum(), -T.log(softmax(v[None]))[0, 1]]
    results = downhill.function([v], [*losses, *(grad(each, v) for each in losses)])([800, 0])
    np.testing.assert_allclose(results[:3], [800 + np.log(2), 800 + np.log(2), 800])
    np.testing.assert_allclose(results[3:], [[1, 0.5], [1, 0.5], [1, -1]])


def noisy():
    w, stream = param([0, 0]), random_stream(7)
    return w, downhill.function([i], [stream.normal(size=(500,)), w[i]], updates={w: w + 1})


def test_streams_advance_and_a_failed_call_changes_nothing():
    (_, steady), (w, failing) = noisy(), noisy()
    expected = [steady(0)[0] for _ in range(2)]
    assert abs(np.corrcoef(*expected)[0, 1]) < 0.2 and 0.85 < np.std(expected) < 1.15
    first = failing(0)[0]
    for error, argument in ((IndexError, 2), (TypeError, 0.5)):
        with pytest.raises(error):
            failing(argument)
    assert w.get_value().tolist() == [1, 1]
    np.testing.assert_array_equal([first, failing(0)[0]], expected)


def test_shapes_that_do_not_fit_are_named():
    w = param([1, 2])
    with pytest.raises(ValueError, match=r"shapes do not fit.*'v' \(3,\)"):
        downhill.function([v], updates={w: w + v})(np.ones(3))
    assert w.get_value().tolist() == [1, 2]


ARGUMENTS = [
    1, 300, -1, 2**70, 0.1, 0.5, True, np.float64(0.1), np.float32(2), "1", [1, 2], [0.1], [[1], [2, 3]],
    np.ones(2), np.ones(2, "float32"), np.arange(4, dtype="int16")[::2], np.ones((2, 1), order="F"), np.ones((2, 2)),
    np.ones(2, ">f8"), np.arange(2),
]  # fmt: skip


@pytest.mark.parametrize("downcast", [None, True, False])
@pytest.mark.parametrize("floatX", ["float32", "float64"])
def test_arguments_are_converted_and_refused_as_in_the_library(downcast, floatX):
    def outcome(compiled, argument):
        try:
            result = compiled(argument)
        except (TypeError, ValueError, OverflowError) as error:
            return type(error)
        return result.dtype.name, result.shape, result.astype("float64").tobytes()

    with config.change_flags(floatX=floatX):
        for each in (T.fscalar(), T.dscalar(), T.bscalar(), T.lscalar(), T.fvector(), T.dvector(), T.dcol()):
            ours = downhill.function([each], each, allow_input_downcast=downcast)
            theirs = function([each], each.copy(), allow_input_downcast=downcast, mode=PLAIN)
            assert [outcome(ours, a) for a in ARGUMENTS] == [outcome(theirs, a) for a in ARGUMENTS], each.type


@pytest.mark.parametrize(
    ("message", "misuse"),
    [
        ("must be a list", lambda: downhill.function(v, v)),
        ("outputs must be symbolic arrays", lambda: downhill.function([v], 3)),
        (r"needs \[x\]", lambda: downhill.function([v], x + v)),
        (r"does not use its inputs \[x\]", lambda: downhill.function([v, x], v)),
        ("has a value of its own", lambda: downhill.function([param(1)], v)),
        ("twice", lambda: downhill.function([v, v], v)),
        ("same type", lambda: downhill.function([v], updates={param(1): v})),
        ("got 2 by position", lambda: downhill.function([v], v)([1], [2])),
        (r"\['u'\] by name", lambda: downhill.function([v], v)(u=[2])),
        ("the input 'i'.*it is None", lambda: downhill.function([i], i)(None)),
        ("the input 'v'.*it is symbolic", lambda: downhill.function([v], v)(v)),
    ],
)
def test_misuse(message, misuse):
    with pytest.raises(Exception, match=message):
        misuse()


def test_threads_get_their_own_results_and_lose_no_update():
    total = param(np.zeros(64))
    reading, writing = downhill.function([v], T.cumsum(v)), downhill.function([v], total[0], updates={total: total + v})

    def work(number):
        value = np.full(2000 + number, float(number))
        assert all(reading(value)[-1] == value.sum() for _ in range(200))
        return [float(writing(np.ones(64))) for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(seen for each in pool.map(work, range(4)) for seen in each) == list(range(800))


@pytest.mark.parametrize("make", [downhill.function, compiling_names.function])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_has_state_of_its_own(make, duplicate):
    w = param(1)
    doubling = make([], w, updates={w: 2 * w})
    doubling()
    other = duplicate(doubling)
    assert [other(), other(), doubling()] == [2, 4, 2]


def test_theanos_function_is_native_unless_its_arguments_need_the_library():
    native = compiling_names.function([v], v + 1, "FAST_RUN")
    assert isinstance(native, compiling_names.NativeFunction) and native([1]).tolist() == [2]
    with config.change_flags(mode="FAST_COMPILE"):
        assert len(native.maker.fgraph.outputs) == 1
        renamed = compiling_names.function([module("compile.io").In(v, name="u")], v + 1)
    assert renamed(u=[1]).tolist() == [2]
    assert compiling_names.function([v], v + 1, PLAIN).maker.mode is PLAIN

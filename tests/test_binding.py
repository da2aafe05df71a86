"""Binding is all or nothing: after an exception at any point, the next call is right."""

import itertools
import os
import signal
import sys

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from support import GRAPH, NATIVE, param

import downhill
from downhill.helpers.blas import one_blas_thread
from downhill.helpers.interrupts import uninterrupted
from downhill.symbolic import random_stream
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

# An exception that is raised on entering a finalizer is only reported.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
IS_THOROUGH = "DOWNHILL_TEST_SEEDS" in os.environ
x, y, i, n = T.dvector("x"), T.dvector("y"), T.lvector("i"), T.lscalar("n")


def cut_short(work, point, error=KeyboardInterrupt):
    """Whether ``work`` came to the point at which it gets the error. Python delivers signals at such points."""
    points = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(points) == point:
            raise error

    sys.setprofile(profile)
    try:
        work()
    except error:
        pass
    finally:
        sys.setprofile(None)
    return next(points) > point


def overwrite_freed_memory(*lengths):
    return [np.full(length, np.nan) for length in lengths for _ in range(4)]


class Case:
    """A function of ``w``, and the same in NumPy. ``change(turn)`` gives other arguments, and may set ``w``."""

    def __init__(self, inputs, formula, change, start=(1, 2, 3)):
        self.w, self.count, self.formula, self._change = param(start), param(0), formula, change
        result, update = formula(T, self.w, *inputs)
        self.function = downhill.function(inputs, result, {self.w: update, self.count: self.count + 1}, threads=2)

    def change(self, turn):
        return self._change(self.w, turn)

    def state(self):
        return self.w.get_value(), self.count.get_value()

    def expected(self, arguments):
        result, update = self.formula(np, self.w.get_value(), *arguments)
        return result, (update, self.count.get_value() + 1)

    def check_call(self, arguments):
        result, state = self.expected(arguments)
        found = self.function(*arguments)
        np.testing.assert_allclose(*(getattr(each, "toarray", each.copy)() for each in (found, result)), rtol=1e-12)
        assert are_close(self.state(), state)


def are_close(state, other):
    return all(a.shape == b.shape and np.allclose(a, b, 1e-12, 0) for a, b in zip(state, map(np.asarray, other)))


def new_value(w, turn):
    w.set_value(np.arange(3.0) + turn)
    return [np.full(3, 2.0)]


def new_length(w, turn):
    w.set_value(np.arange([3.0, 40_000.0][turn % 2]) + turn)
    return [np.ones([5, 300][turn % 2])]


def new_mask(*counts):
    return lambda w, turn: [np.where(np.arange(400) < counts[turn % 2], 1.0 + turn, -1.0)]


def short_again(w, turn):
    w.set_value(np.ones(2 + turn % 2))
    return [np.array([turn, 2.0])]


def new_rows(w, turn):
    w.set_value(w.get_value() + 1)
    return [np.arange([8, 20][turn % 2]) * 3 + turn % 7]


def add_to_rows(xp, w, i):
    return w[i], T.inc_subtensor(w[i], 1) if xp is T else w + np.isin(np.arange(len(w)), i)[:, None]


def doubled(xp, w, s):
    return s * 2, w + (module("sparse").sp_sum(s) if xp is T else s.sum())


CASES = {
    "set_value": lambda: Case([x], lambda xp, w, x: (w * x, w / 2 + x), new_value),
    "shapes": lambda: Case([x], lambda xp, w, x: (xp.tanh(w) * x.sum(), xp.sin(w) + x.sum()), new_length),
    "near masks": lambda: Case([x], lambda xp, w, x: (x[x > 0], w + x[x > 0].sum()), new_mask(7, 9)),
    "far masks": lambda: Case([x], lambda xp, w, x: (x[x > 0], w + x[x > 0].sum()), new_mask(3, 390)),
    "growing": lambda: Case([x], lambda xp, w, x: (w, xp.concatenate([w, x])), short_again),
    "called op": lambda: Case([x], lambda xp, w, x: (xp.abs(w * 1j + x), w + x), new_value),
    "table": lambda: Case([i], add_to_rows, new_rows, np.zeros((2000, 4))),
    "sparse": lambda: Case(
        [module("sparse").csr_matrix("s", "float64")],
        doubled,
        lambda w, turn: [scipy.sparse.eye(3 + turn % 2, format="csr") * turn],
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("goes_back", [False, True], ids=["the same call", "the earlier call"])
def test_function_is_right_after_an_exception_at_any_point(name, goes_back):
    case = CASES[name]()
    for turn in range(1, 5):
        case.check_call(case.change(turn))
    for point in itertools.count():
        turn = 2 * point + 1
        case.check_call(earlier := case.change(turn))
        arguments = case.change(turn + 1)
        before, (_, after) = case.state(), case.expected(arguments)
        was_cut = cut_short(lambda arguments=arguments: case.function(*arguments), point)
        assert are_close(case.state(), after) or (was_cut and are_close(case.state(), before))
        overwrite_freed_memory(3, 19, 400, 40_016)
        case.check_call(earlier if goes_back else arguments)
        if not was_cut:
            break
    assert point > 10


def test_a_stream_advances_together_with_the_state():
    def counted_draws():
        count = param(0)
        return count, downhill.function([], random_stream(3).normal(size=(2,)), {count: count + 1})

    (count, draw), (_, undisturbed) = counted_draws(), counted_draws()
    expected = [undisturbed() for _ in range(300)]
    draw()
    for point in itertools.count():
        was_cut, position = cut_short(draw, point), int(count.get_value())
        np.testing.assert_array_equal(draw(), expected[position])
        if not was_cut:
            break


@pytest.mark.parametrize("is_result", [False, True])
def test_a_length_that_needs_too_much_memory_fails_each_time(is_result):
    w, sines = param(0), T.sin(T.arange(n))
    function = downhill.function([n], sines if is_result else T.cumsum(sines)[::-1][:2], {w: w + 1})
    for _ in range(2):
        expected = np.sin(np.arange(5)) if is_result else np.cumsum(np.sin(np.arange(5)))[::-1][:2]
        np.testing.assert_allclose(function(5), expected, rtol=1e-12)
        for _ in range(2):
            with pytest.raises(MemoryError):
                function(2**50)
    assert w.get_value() == 2


def test_lengths_of_an_earlier_call_do_not_make_this_one_too_large():
    m = T.lscalar("m")
    function = downhill.function([n, m], T.arange(n)[:, None] + T.arange(m))
    for rows, columns in [(2, 3), (3, 2**20), (2**20, 3), (3, 2**20)]:
        np.testing.assert_array_equal(function(rows, columns), np.arange(rows)[:, None] + np.arange(columns))


def test_training_fails_each_time_on_a_length_that_needs_too_much_memory():
    w = param(1)
    optimizer = downhill.SGD(w * T.cumsum(T.ones(i[0]))[::-1][0])
    for _ in range(2):
        assert optimizer.f_eval([5]) == [5]
        for _ in range(2):
            with pytest.raises(MemoryError):
                optimizer.f_eval([2**50])


def points_of(work, most):
    """All of them if the tests are thorough, and else about ``most`` of those that enter one of our functions."""
    events = []
    sys.setprofile(lambda frame, event, _: event in ("call", "c_return") and events.append((event, frame.f_code)))
    work()
    sys.setprofile(None)
    ours = [place for place, (event, code) in enumerate(events) if event == "call" and "engines" in code.co_filename]
    return range(len(events)) if IS_THOROUGH else ours[:: -(-len(ours) // most)]


@pytest.fixture
def process_is_left_as_it_was(as_in_a_terminal):
    def blas_threads():
        return [each["num_threads"] for each in threadpoolctl.threadpool_info()]

    import scipy.linalg  # noqa: F401  # It brings a BLAS of its own.

    with threadpoolctl.threadpool_limits(2):
        before = blas_threads()
        yield
        assert blas_threads()[: len(before)] == before
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("context", [one_blas_thread, uninterrupted])
@pytest.mark.usefixtures("process_is_left_as_it_was")
def test_a_setting_of_the_process_is_put_back_after_an_exception_at_any_point(context):
    def work():
        with context():
            pass

    work()
    assert next(point for point in itertools.count() if not cut_short(work, point)) > 10


def masked_line():
    """A line through the points with a positive ``y``; data of two sizes; and the slope of each."""
    slope, rng = param(0, "slope"), np.random.default_rng(0)
    sets = [[rng.uniform(1, 2, rows), rng.normal(1, 1, rows)] for rows in (12, 300)]
    kept = (y > 0).nonzero()[0]
    return slope, ((slope * x[kept] - y[kept]) ** 2).mean(), sets


@pytest.mark.parametrize("algo", ["lm", "lbfgs"])
@pytest.mark.usefixtures("process_is_left_as_it_was")
def test_fit_is_right_after_an_exception_at_any_point(algo):
    slope, loss, sets = masked_line()

    def fit(turn):
        slope.set_value(0)
        return downhill.fit(loss, sets[turn % 2], inputs=[x, y], algo=algo)

    def check(turn):
        a, b = (each[sets[turn % 2][1] > 0] for each in sets[turn % 2])
        found, best = fit(turn), a @ b / (a @ a)
        error = np.sqrt(((best * a - b) ** 2).sum() / (len(a) - 1) / (a @ a))
        np.testing.assert_allclose([found.params["slope"], found.stderr["slope"]], [best, error], rtol=1e-6)

    for turn in range(3):
        check(turn)
    for number, point in enumerate(points_of(lambda: fit(1), 100)):
        check(0)
        cut_short(lambda: fit(1), point)
        check(number)


def descending_line():
    slope, loss, sets = masked_line()

    def after(epochs, a, b):
        a, b, value = a[b > 0], b[b > 0], 0
        for _ in range(epochs):
            value -= 0.125 * 2 * np.mean((value * a - b) * a)
        return value

    return slope, loss, [x, y], sets, after


def descending_table():
    table, sets = param(np.zeros((3000, 4))), [[np.arange(rows) * 5, np.arange(rows) / 8] for rows in (6, 40)]

    def after(epochs, rows, targets):
        values = np.zeros((3000, 4))
        values[rows] = (1 - 0.75**epochs) * targets[:, None]
        return values

    return table, ((table[i] - y[:, None]) ** 2).sum(), [i, y], sets, after


@pytest.mark.parametrize(
    ("model", "options"),
    [(descending_line, NATIVE), (descending_table, NATIVE), (descending_line, GRAPH)],
    ids=["mask", "table", "graph"],
)
@pytest.mark.usefixtures("process_is_left_as_it_was")
def test_minimize_is_right_after_an_exception_at_any_point(model, options):
    w, loss, inputs, sets, after = model()
    optimizer, zeros = downhill.SGD(loss, inputs=inputs), w.get_value()

    def train(turn):
        w.set_value(zeros)
        optimizer.minimize([sets[turn % 2]], max_updates=3, learning_rate=0.125, keep="last", **options)

    def check(turn):
        train(turn)
        np.testing.assert_allclose(w.get_value(), after(3, *sets[turn % 2]), rtol=1e-12)

    for turn in range(3):
        check(turn)
    for number, point in enumerate(points_of(lambda: train(1), 100)):
        check(0)
        cut_short(lambda: train(1), point, [KeyboardInterrupt, MemoryError][number // 2 % 2])
        check(number)

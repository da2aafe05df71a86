"""``scan`` on the native engine, with its gradient, against the library's Python back end."""

import numpy as np
import pytest
from support import NATIVE, assert_engines_agree, by_native_engine, param, run_epochs

import downhill
from downhill.symbolic import grad, log_softmax, random_stream, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

until = module("scan.utils").until
pytestmark = pytest.mark.usefixtures("only_kernels")


def over(*args, **kwargs):
    return scan(*args, **kwargs)[0]


def start(x):
    return T.tanh(x[:, 0])


def steps(x):
    return x.dimshuffle(1, 0, 2)


def gated(x, w):
    def step(item, output, cell):
        z = T.dot(item, T.tile(w, (1, 3))) + T.dot(output, T.tile(w.T, (1, 3)))
        admit, keep, new = (z[:, i * w.shape[0] : (i + 1) * w.shape[0]] for i in range(3))
        cell = T.sigmoid(keep) * cell + T.sigmoid(admit) * T.tanh(new)
        return T.tanh(cell), cell

    return over(step, steps(x), [start(x), T.zeros_like(start(x))])[0][-1]


def nested(x, w):
    def outer(row, state):
        return T.tanh(over(lambda item, h: T.sin(T.dot(h, w) + item), row, state)[-1] + row[0])

    return over(outer, x, w[0])


def filtered(x, w):
    def step(y, mean, covariance):
        mean, covariance = T.dot(a, mean), T.dot(T.dot(a, covariance), a.T) + T.eye(2)
        variance = covariance[0, 0] + 1
        gain, surprise = covariance[:, 0] / variance, y - mean[0]
        return mean + gain * surprise, covariance - T.outer(gain, gain) * variance, T.log(variance) + surprise**2

    a = w[:2, :2]
    return over(step, x[:, 0, 0], [w[0, :2], T.eye(2, dtype=x.dtype), None])[2]


def tokens(x, w):
    def step(token, h):
        h = T.tanh(w[token] + T.dot(h, w))
        return h, log_softmax(T.dot(h, w.T))[T.arange(token.shape[0]), token]

    return over(step, (x[:, :, 0] > 0).astype("int32").T, [start(x), None])[1]


# Each is a function of rows of sequences, and of a square matrix.
LOOPS = {
    "every state": lambda x, w: over(lambda a, h: T.tanh(T.dot(a, w) + T.dot(h, w.T)), steps(x), start(x)),
    "gates": gated,
    "steps first": lambda x, w: over(lambda a, h: T.tanh(a + T.dot(h, w)), x, x[0])[-1],
    "a vector": lambda x, w: over(lambda a, h: T.tanh(T.dot(w, a) + T.dot(h, w) + T.dot(w, h)), x[:, 0], w[0]),
    "a scalar": lambda x, w: over(lambda a, s: w[0, 0] + a**2 + T.sin(s) * w[1, 1], x[:, 0, 0], w[0, 1]),
    "a scalar for each row": lambda x, w: over(lambda a, s: w[0, 0] * s + T.exp(a), x[:, :, 0].T, x[:, 0, 1]),
    "rows last": lambda x, w: over(lambda a, h: T.tanh(a + T.dot(w, h)), x.dimshuffle(1, 2, 0), start(x).T),
    "rows that meet": lambda x, w: over(lambda a, h: T.tanh(a + T.dot(h - h.mean(axis=0), w)), steps(x), start(x)),
    "flattened": lambda x, w: over(
        lambda a, h: T.sin(h.flatten()[::-1]).reshape(h.shape) * a + w[0], steps(x), start(x)
    ),
    "a rate for each step": lambda x, w: over(
        lambda a, r, h: h + T.sin(h * a) * (r + 1), [steps(x), x[0, :, 0]], start(x)
    ),
    "no state": lambda x, w: over(lambda a: T.tanh(T.dot(a, w)).sum(axis=1), x),
    "a running sum": lambda x, w: over(lambda a, total: total + T.dot(a.T, T.sin(T.dot(a, w))), x, w),
    "a sum that is read": lambda x, w: over(lambda a, s: (s + a, T.sin(s)), x[:, 0] * w[0], [w[1], None])[1],
    "states that swap": lambda x, w: over(lambda a, p, q: (q, T.sin(p + a)), steps(x), [start(x), start(x) * w[0]])[0],
    "taps": lambda x, w: over(
        lambda a, b, old, new: T.tanh(T.dot(old, w) + new * a - b),
        [{"input": x[:, 0], "taps": [-1, 0]}],
        [{"initial": T.stack([w[0], w[1], w[0] * 2]), "taps": [-3, -1]}],
    ),
    "backwards": lambda x, w: over(lambda a, h: T.tanh(a + T.dot(h, w)), steps(x), start(x), go_backwards=True)[-2:],
    "truncated": lambda x, w: over(lambda a, h: T.tanh(a + T.dot(h, w)), steps(x), start(x), truncate_gradient=2),
    "counted": lambda x, w: over(lambda h: T.cos(T.dot(h, w)), None, start(x), n_steps=x.shape[1] - 1),
    "by position": lambda x, w: over(lambda t, h: T.sin(h * x[:, t] + w[0]) / (t + 1), T.arange(x.shape[1]), start(x)),
    "a window": lambda x, w: over(
        lambda t, h: T.sin(h + (x[:, t : t + 2] * w[:2]).sum(axis=1)), T.arange(x.shape[1] - 1), start(x)
    ),
    "until": lambda x, w: over(
        lambda h: (T.dot(h, w) / 4 + 1, until(abs(T.dot(h, w) / 4 + 1 - h).max() < 0.01)), None, start(x), n_steps=10**5
    ),
    "until, with a sequence and a sum": lambda x, w: T.add(
        *over(lambda a, s: ([s + a**2 * w[0, 0] ** 2, T.sin(a)], until(a > 0.5)), x.flatten(), [w[1, 1], None])
    ),
    "steps from the data": lambda x, w: over(
        lambda h: T.cos(T.dot(h, w)), None, start(x), n_steps=(x[0, :2, 0] > 0).sum() + 2
    ),
    "work from outside": lambda x, w: over(
        lambda a, h: T.tanh(
            a * T.switch(w[0] > 0, T.exp(w[1]), 2) + h * T.dot(start(x), w) / w.var() + w[[1, 1]].sum(0)
        ),
        steps(x),
        start(x),
    ),
    "tokens": tokens,
    "forward algorithm": lambda x, w: over(lambda e, a: T.log(T.exp(a[:, None] + w).sum(axis=0)) + e, x[:, 0], w[0]),
    "filter": filtered,
    "nested": nested,
}
SHAPES = {"tiny": (4, 3, 2), "odd": (37, 5, 19)}


def given(shape, dtype="float64"):
    rng = np.random.default_rng(0)
    x, w = T.TensorType(dtype, (None,) * 3)("x"), T.TensorType(dtype, (None, None))("w")
    values = rng.uniform(-1, 1, shape), rng.normal(size=(shape[2],) * 2) / shape[2] ** 0.5
    return {x: values[0].astype(dtype), w: values[1].astype(dtype)}


def with_gradients(output, variables):
    weights = T.cos(T.arange(output.size).astype(output.dtype)).reshape(output.shape, ndim=output.ndim)
    return [output, *grad((output * weights).sum(), list(variables), disconnected_inputs="ignore")]


def agree(outputs, givens, threads=None):
    assert_engines_agree(outputs, givens, threads, simplify=False)


@pytest.mark.parametrize("size", SHAPES)
@pytest.mark.parametrize("name", LOOPS)
def test_loop_with_its_gradient(name, size):
    givens = given(SHAPES[size])
    x, w = givens
    agree(with_gradients(LOOPS[name](x, T.specify_shape(w, givens[w].shape)), givens), givens)


@pytest.mark.parametrize("name", ["gates", "tokens", "a scalar for each row", "a rate for each step"])
def test_blocks_of_rows_on_threads(name):
    givens = given((701, 6, 32), "float32")
    x, w = givens
    agree(with_gradients(LOOPS[name](x, T.specify_shape(w, (32, 32))), [w]), givens, threads=3)


def test_second_derivative():
    givens = given((5, 4, 3))
    x, w = givens
    slope = grad(LOOPS["every state"](x, w).sum(), w)
    agree(with_gradients(slope, [w]), givens)


def test_index_out_of_bounds_in_a_step():
    x, i = T.dvector(), T.lvector()
    by_sequence = over(lambda index, total: T.sin(total) + x[index], i, x[0])[-1]
    by_state = over(lambda index, at: i[at], i, i[0])[-1]
    for output in (by_sequence, by_state):
        agree([output], {x: np.arange(5.0), i: np.array([1, -1, 0])})
        with pytest.raises(IndexError, match="out of bounds"):
            by_native_engine([output], {x: np.arange(5.0), i: np.array([1, 7, 0])}, [()])


def test_sequences_of_changing_length_compile_twice_at_most(compilations):
    x, w = T.dmatrix("x"), param([0.5, -0.5])
    loss = over(lambda a, h: h * 0.5 + a * w, x.dimshuffle(1, 0, "x"), T.zeros((x.shape[0], 2)))[-1].sum()
    batches = [[np.ones((2, length))] for length in range(3, 40)]
    downhill.SGD(loss).minimize(batches, learning_rate=1, max_updates=1, **NATIVE)
    moved = sum(2 * (2 - 0.5 ** (length - 1)) for length in range(3, 40))
    np.testing.assert_allclose(w.get_value(), np.array([0.5, -0.5]) - moved, rtol=1e-13)
    assert len(compilations) <= 4


def test_draws_inside_a_loop(on):
    import scipy.stats

    stream, w = random_stream(0), param(0)
    walks, updates = scan(lambda at: at + w + stream.normal(0, 1, size=(50,)), None, T.zeros(50, "float64"), n_steps=80)
    moves, later = param(np.zeros((79, 50))), param(np.zeros(50))
    updates |= {moves: walks[1:] - walks[:-1], later: stream.normal(0, 1, size=(50,))}
    optimizer = downhill.SGD(walks[-1].mean() + 0 * w**2, [w], updates=updates)
    steps = optimizer.iterate(learning_rate=2**-20, **on)
    first, second = ((moves.get_value(), later.get_value()) for _ in zip(range(2), steps))
    assert w.get_value() == pytest.approx(-2 * 80 * 2**-20, rel=1e-12)
    assert scipy.stats.kstest(first[0].ravel(), "norm").pvalue > 1e-3
    series = [first[0], second[0], np.roll(first[0], 1, axis=0), np.roll(first[0], 1, axis=1)]
    assert abs(np.corrcoef([each.ravel() for each in series]) - np.eye(4)).max() < 0.06
    assert not np.isin(first[1].round(9), first[0].round(9)).any()


def test_steps_until_a_condition_change_from_update_to_update():
    """Halving ``w`` until it is below one takes 7 steps, then 6, then 5. The slope is the product of the halves."""
    w = param(100)
    halves = over(lambda at: (at / 2, until(at / 2 < 1)), None, w * 1, n_steps=1000)
    optimizer = downhill.SGD(halves[-1], monitors={"steps": halves.shape[0]})
    epochs = run_epochs(optimizer, 3, learning_rate=lambda count: 6400 / 4.0**count, **NATIVE)
    assert [each["steps"] for each in epochs] == [7, 6, 5]
    assert w.get_value() == 12.5


def test_no_steps():
    x = T.dmatrix()
    states = over(lambda a, h: T.sin(a + h), x, T.ones(3, "float64"))
    assert by_native_engine([states.sum(), states.shape[0]], {x: np.zeros((0, 3))}, [(), ()]) == [0, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_esgd_has_the_curvature_of_a_loop(dtype):
    def step(item, state, w):
        return T.tanh(item + T.dot(state, w))

    items, moved = T.constant(np.sin(np.arange(24, dtype=dtype)).reshape(4, 2, 3)), []
    for is_written_out in (False, True):
        w, states = param(np.cos(np.arange(9)).reshape(3, 3) / 2, dtype=dtype), [items[0]]
        for place in range(4):
            states.append(step(items[place], states[-1], w))
        states = T.stack(states[1:]) if is_written_out else over(step, items, items[0], w)
        run_epochs(downhill.ESGD(T.sin(states).sum()), 1, learning_rate=0.01, rng=0, **NATIVE)
        moved.append(w.get_value())
    np.testing.assert_allclose(*moved, rtol=1e-4 if dtype == "float32" else 1e-11)

"""One compiled graph meets batches of many shapes."""

import os

import numpy as np
import pytest
from support import NATIVE, param, run_epochs

import downhill
from downhill.data.batches import Batches
from downhill.engines import Engines
from downhill.symbolic import grad, random_stream
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.symbolic.rewrite.stabilize import stabilized
from downhill.updates.step import Step

SEEDS = range(int(os.environ.get("DOWNHILL_TEST_SEEDS", 30)) // 3)
SHAPES = [(5, 4), (6, 4), (6, 6), (19, 3), (2, 18), (1, 2), (7, 1), (5, 4)]
ENDS = [None, None, None, 1, 2, -1, -2, 9, lambda n: n // 2, lambda n: n - 1]


def random_move(rng):
    """A function from a matrix to a matrix, for NumPy and the library alike. No shape makes it an error."""
    bounds, steps = [ENDS[each] for each in rng.integers(len(ENDS), size=4)], rng.choice([1, 1, 2, 3, -1, -2], 2)
    picks = rng.integers(-9, 9, size=3)

    def span(x, axis):
        start, stop = (each(x.shape[axis]) if callable(each) else each for each in bounds[2 * axis : 2 * axis + 2])
        return slice(start, stop, int(steps[axis]))

    def padded(xp, x):
        return xp.concatenate([x, xp.ones((1, x.shape[1]), x.dtype)])

    def mixed(xp, x):
        x = padded(xp, x)
        return x[picks % x.shape[0], span(x, 1)]

    def added(xp, x):
        where = span(x, 0), span(x, 1)
        if xp is T:
            return T.inc_subtensor(x[where], T.cos(x[where]))
        result = x.copy()
        result[where] += np.cos(x[where])
        return result

    moves = [
        lambda xp, x: padded(xp, x[span(x, 0)]),
        lambda xp, x: padded(xp, x[span(x, 0), span(x, 1)].T),
        mixed,
        added,
        lambda xp, x: xp.concatenate([xp.sin(x), x], 1)[:, : x.shape[1] + 1],
        lambda xp, x: xp.tanh(xp.dot(x, x.T)),
        lambda xp, x: (x[:, None, :] - x[None, :, :] / 3).reshape((x.shape[0] * x.shape[0], x.shape[1]))[::2],
        lambda xp, x: x * xp.sin(x.sum(0)) + x.sum(1)[:, None],
    ]
    return moves[rng.integers(len(moves))]


def summary(xp, x):
    """A number that depends on the place of each element."""
    flat = x.flatten()
    return (flat * xp.sin(xp.arange(flat.shape[0]) + 1.0)).sum()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_with_its_gradient(seed):
    rng = np.random.default_rng(seed)
    moves = [random_move(rng) for _ in range(3)]

    def formula(xp, x):
        for move in moves:
            x = move(xp, x)
        return summary(xp, x)

    x = T.dmatrix()
    (value,) = stabilized([formula(T, x)], {})
    outputs = [value, summary(T, grad(value, x))]
    runner = Engines("native", threads=1).runner(Step([x], outputs, {}, [], outputs))
    for shape in SHAPES:
        data, found = rng.uniform(-1, 1, shape), np.empty((1, 3))
        assert runner.run(Batches([data], 1), found) == (1, None)
        way = 1e-20j * np.sin(np.arange(data.size) + 1.0).reshape(shape)  # The slope by a complex step.
        expected = formula(np, data + way)
        np.testing.assert_allclose(found[0, :2], [expected.real, expected.imag * 1e20], rtol=1e-9, atol=1e-11)


def one_pass(loss, batches):
    """The mean loss of the batches, with the parameters held still."""
    optimizer = downhill.SGD(loss)
    (train,) = run_epochs(optimizer, 1, batches, learning_rate=1e-30, **NATIVE)
    return train["loss"]


def test_dropout_over_sequences_of_two_lengths():
    x, w = T.dtensor3(), param(np.full((8, 32), 0.125))
    hidden = T.dot(x, w)
    kept = random_stream(1).binomial(1, 0.5, size=hidden.shape)
    loss = (hidden * kept).mean() + 10 * (hidden * (1 - kept) + hidden * kept).mean()
    assert one_pass(loss, [[np.ones((4, length, 8))] for length in (5, 6)]) == pytest.approx(10.5, abs=0.06)


def test_flattened_differences_of_pairs():
    x, w = T.dtensor3(), param(2)
    batches = [[np.random.default_rng(length).normal(size=(4, length, 8))] for length in (5, 6)]

    def formula(x):
        return ((x[:, None, :, None] - x[None, :, None, :]).flatten()[1:] ** 2).mean()

    assert one_pass(formula(x * w), batches) == pytest.approx(np.mean([formula(2 * each) for (each,) in batches]))


def test_branch_that_is_not_taken_may_index_past_a_short_batch():
    x, w = T.dvector(), param(1)
    loss = w * module("ifelse").ifelse(x.shape[0] > 5, x[5], x[0])
    optimizer = downhill.SGD(loss)
    data = downhill.Dataset(np.arange(11.0), batch_size=8, shuffle_rows=False)
    run_epochs(optimizer, 1, data, learning_rate=1, **NATIVE)
    assert w.get_value() == 1 - 5 - 8


def test_many_models_whose_rows_are_pinned_all_run_natively():
    for rows in range(2, 18):
        x, w = T.dvector(), param(np.zeros(rows))
        optimizer = downhill.SGD(((x - w) ** 2).sum())
        run_epochs(optimizer, 1, [[np.arange(float(rows))]], learning_rate=0.5, verbose=0)
        assert optimizer.engine == "native"
        np.testing.assert_array_equal(w.get_value(), np.arange(rows))


def test_cycle_of_many_shapes_is_planned_once(monkeypatch, compilations):
    from downhill.compiler import program

    planned, schedule = [], program.schedule
    monkeypatch.setattr(program, "schedule", lambda *args: planned.append(1) or schedule(*args))
    x, w = T.dvector(), param(0)
    batches = [[np.ones(rows)] for rows in range(2, 1102)]
    epochs = downhill.SGD(w * x.sum() * 0.4375).iterate(
        batches, batches[:1], learning_rate=1, patience=np.inf, **NATIVE
    )
    next(epochs)
    after_one = len(planned)
    next(epochs)
    assert len(planned) == after_one >= 1100
    assert len(compilations) <= 2
    assert w.get_value() == -2 * 0.4375 * sum(range(2, 1102))

"""An update that is not healthy reports its outputs and changes nothing, on both engines."""

import copy

import numpy as np
import pytest
from support import param

from downhill.data.batches import Batches, FullBatch
from downhill.data.columns import Column
from downhill.data.convert import ports_for
from downhill.engines import Engines, rollback
from downhill.symbolic import random_stream, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import Mode, is_random
from downhill.symbolic.random import streams
from downhill.updates.step import HEALTHY, Step

IN_PLACE = Mode("py", "fast_run").excluding("fusion")  # As by default, the library overwrites the state.


class Walk:
    """A parameter, a moving sum, a counter and a generator, all of which every update changes."""

    def __init__(self, engine, size, is_noisy=True):
        x, self.rate = T.dvector("x"), param(0.125)
        self.w, total, count = param(np.ones(size)), param(np.zeros(size)), shared(np.array(0))
        loss = x.sum() * self.w[0] + (random_stream(0).normal() if is_noisy else 0)
        updates = {total: total / 2 + loss, count: count + 1, self.w: self.w - self.rate * T.tanh(total) * x.max() ** 2}
        updates |= streams.implicit_updates([loss], updates)
        self.step = Step([x], [loss], updates, [loss, updates[self.w]], [])
        self.runner = Engines(engine, IN_PLACE, 1, None, None).runner(self.step)

    def run(self, data):
        values = np.zeros((len(data) // 2, 2))
        starts = np.arange(0, len(data), 2, dtype="int64")
        done, error = self.runner.run(Batches([data], 2, len(values), starts, 2), values)
        assert error is None
        return values[:done]

    def state(self):
        values = {each: copy.deepcopy(each.get_value()) for each in self.step.updates}
        return [value.bit_generator.state if is_random(each) else value for each, value in values.items()]


@pytest.mark.parametrize("engine", ["native", "graph"])
@pytest.mark.parametrize("model", [(3, False), (3, True), (300, True)], ids=str)
@pytest.mark.parametrize(("bad", "health"), [(np.nan, 0), (1e200, -1)], ids=["loss", "parameter"])
@pytest.mark.parametrize(("calls", "good"), [(0, 0), (0, 3), (7, 0), (60, 2)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
def test_bad_update_changes_nothing(engine, model, bad, health, calls, good, monkeypatch):
    monkeypatch.setattr(rollback, "_SMALL_STATE_BYTES", 1000)
    failing, clean = Walk(engine, *model), Walk(engine, *model)
    rng, reused = np.random.default_rng(0), np.empty(4)
    for call in range(calls):
        reused[:] = rng.normal(size=4)
        for each in (failing, clean):
            if call == 4:
                each.rate.set_value(0.25)
            each.run(reused)
    data = rng.normal(size=10)
    data[2 * good] = bad
    values = failing.run(data)
    assert values[:, -1].tolist() == [HEALTHY] * good + [health]
    assert not abs(values[-1, 0]) < 1e100
    if good:
        np.testing.assert_array_equal(clean.run(data[: 2 * good]), values[:-1])
    np.testing.assert_equal(failing.state(), clean.state())
    np.testing.assert_array_equal(failing.run(data[-2:]), clean.run(data[-2:]))


@pytest.mark.parametrize("engine", ["native", "graph"])
def test_edits_in_place_are_kept(engine):
    walk = Walk(engine, 3)
    walk.run(np.ones(4))
    walk.w.get_value(borrow=True)[:] = 7
    walk.run(np.full(2, np.nan))
    assert walk.w.get_value().tolist() == [7, 7, 7]


def test_bad_update_on_a_full_batch_in_blocks_changes_nothing():
    rows = pytest.importorskip("dask.array").ones(100, chunks=50)
    x, w = T.dvector("x"), param(4)
    loss = (x * T.sqrt(w)).mean()
    step = Step([x], [loss], {w: w - 3}, [loss], [loss])
    runner, values = Engines("native", None, 1, None, None).runner(step), np.zeros((1, 2))
    batch = FullBatch([Column(rows, 0, *ports_for([x]), 100)], None)
    for after, health in [(1, HEALTHY), (-2, HEALTHY), (-2, 0)]:
        assert runner.run(runner.take_in(batch), values) == (1, None)
        assert (w.get_value(), values[0, -1]) == (after, health)

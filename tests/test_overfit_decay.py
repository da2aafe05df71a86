"""``overfit_decay=``: weight decay that a run raises while it overfits."""

import numpy as np
import pytest
from support import NATIVE, param

import downhill
from downhill.symbolic import tensor as T

OPTIONS = {"learning_rate": 0.1, "validate_every": 1, "patience": 99, "keep": "last", "overfit_decay": 2}


def pulled():
    """Training pulls a matrix and a vector to one, and validation wants them at minus one."""
    w, b, y = param([[0.0]], "w"), param([0.0], "b"), T.dvector("y")
    return w, b, ((w[0] - y) ** 2 + (b - y) ** 2).mean()


def test_it_follows_the_losses_step_by_step(on):
    matrix = vector = decay = 0.0
    trains, valids, decays = [], [], []
    for _ in range(25):
        trains.append((matrix - 1) ** 2 + (vector - 1) ** 2)
        matrix, vector = matrix * (1 - 0.1 * decay) - 0.2 * (matrix - 1), vector - 0.2 * (vector - 1)
        valids.append((matrix + 1) ** 2 + (vector + 1) ** 2)
        if len(valids) > 1 and valids[-1] > valids[-2]:
            decay = min(2, max(0.2, 2 * decay)) if trains[-1] < trains[-2] else 0.6 * decay
        decays.append(decay)
    assert max(decays) == 2
    assert np.diff(decays).min() < 0
    w, b, loss = pulled()
    downhill.SGD(loss).minimize(np.ones(1), -np.ones(1), 25, **OPTIONS, **on)
    np.testing.assert_allclose([w.get_value().item(), b.get_value().item()], [matrix, vector], rtol=1e-12)


def test_a_run_that_does_not_overfit_is_left_alone_after_one_that_did():
    w, b, loss = pulled()
    optimizer = downhill.SGD(loss)
    for target in (-1, 1):
        w.set_value(np.zeros((1, 1)))
        b.set_value(np.zeros(1))
        optimizer.minimize(np.ones(1), np.full(1, float(target)), 9, **OPTIONS, **NATIVE)
    assert w.get_value().item() == pytest.approx(1 - 0.8**9, rel=1e-12)


@pytest.mark.parametrize("has_file", [False, True])
def test_a_resumed_run_keeps_its_decay(has_file, tmp_path):
    ends = []
    for stops in ([12], [5, 12]):
        w, _, loss = pulled()
        optimizer, checkpoint = downhill.SGD(loss), tmp_path / str(stops) if has_file else None
        for epochs in stops:
            optimizer.minimize(np.ones(1), -np.ones(1), epochs, checkpoint=checkpoint, resume=True, **OPTIONS, **NATIVE)
        ends.append(w.get_value().item())
    assert ends[0] == ends[1]


def test_a_lazy_table_keeps_the_rows_that_it_never_meets():
    table, ids, y = param(np.ones((20_000, 4)), "table"), T.lvector("ids"), T.dvector("y")
    optimizer = downhill.SGD(((table[ids].mean(1) - y) ** 2).sum())
    train, valid = ([np.arange(3), np.full(3, target)] for target in (9.0, -9.0))
    optimizer.minimize(train, valid, 9, lazy_rows=True, **OPTIONS, **NATIVE)
    assert (table.get_value()[:3] < 9 - 8 * 0.95**9 - 0.1).all()
    assert (table.get_value()[3:] == 1).all()


def test_auto_takes_it_only_where_validation_chooses_the_result():
    _, _, loss = pulled()
    optimizer, data = downhill.build("auto", loss + param([[1.0]]).sum() ** 2), np.ones(1)
    for valid, options, expected in [(-data, {}, 0.3), (None, {}, None), (-data, {"keep": "last"}, None)]:
        optimizer.minimize(data, valid, 0, **options, **NATIVE)
        assert optimizer.choice.get("overfit_decay") == expected


def test_what_is_no_amount_is_refused():
    with pytest.raises(ValueError, match="overfit_decay must be the most weight decay"):
        downhill.minimize(pulled()[2], np.ones(1), algo="sgd", overfit_decay=-1)

"""Loops whose innermost axis is so short that a vector holds several of its lines."""

import numpy as np
import pytest
from support import by_native_engine
from targets import RUNNABLE, generate_for

from downhill.symbolic import tensor as T


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("shape", [(23, 2), (7, 3), (4, 7), (3, 8), (5, 7, 2), (9, 5, 3), (2, 3, 4, 5)], ids=str)
def test_every_way_to_read_and_total_short_lines(shape, target, monkeypatch):
    generate_for(target, monkeypatch)
    rng = np.random.default_rng(0)
    x, along, down = T.TensorType("float32", (None,) * len(shape))(), T.fvector(), T.fvector()
    givens = {x: shape, along: shape[-1:], down: shape[-2:-1]}
    givens = {each: rng.integers(1, 9, its_shape).astype("float32") for each, its_shape in givens.items()}

    def formulas(xp, x, along, down):
        y = x * along - 99 * down[:, None] + xp.arange(x.shape[-1]).astype("float32")  # Below an idle lane's zero.
        return [y, y.sum(-1), y.sum(-2), y.sum(0), y.max(-1), y.max(-2), y.max(), y.reshape((-1, x.shape[-1])).sum(0)]

    expected = formulas(np, *givens.values())
    found = by_native_engine(formulas(T, *givens), givens, [each.shape for each in expected])
    for ours, theirs in zip(found, expected):
        np.testing.assert_array_equal(ours, theirs)


def test_totals_go_on_from_block_to_block():
    x = T.fmatrix()
    data = np.random.default_rng(0).integers(-3, 4, (200_003, 3)).astype("float32")
    shifted = x - x.max(1, keepdims=True)
    totals, rows = by_native_engine([shifted.sum(0), shifted.sum(1)], {x: data}, [(3,), (len(data),)], threads=3)
    expected = data - data.max(1, keepdims=True)
    np.testing.assert_array_equal(totals, expected.sum(0))
    np.testing.assert_array_equal(rows, expected.sum(1))

"""Loops whose innermost axis is so short that a vector holds several of its lines."""

import numpy as np
import pytest
from support import by_native_engine
from targets import RUNNABLE, generate_for

import downhill
from downhill.symbolic import grad, shared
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


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_column_of_any_narrow_table(dtype, target, monkeypatch):
    generate_for(target, monkeypatch)
    tables = [np.arange(37 * width).astype(dtype).reshape(37, width) for width in range(2, 10)]
    givens = {T.matrix(dtype=dtype): table for table in tables}
    found = by_native_engine([x[:, -1] - x[::-1, 0] for x in givens], givens, [(37,)] * len(tables))
    np.testing.assert_array_equal(found, [table[:, -1] - table[::-1, 0] for table in tables])


@pytest.mark.parametrize("shape", [(63, 3), (64, 3), (101, 7), (101, 8), (2**14, 2), (2**14 + 1, 2)], ids=str)
def test_tall_table_of_fixed_size_in_either_order(shape):
    rng = np.random.default_rng(0)
    constant, held = rng.integers(-9, 9, (2, *shape)).astype("float64")
    down, across = (rng.integers(-9, 9, length).astype("float64") for length in shape)

    def formulas(xp, held, down, across):
        outer = down[:, None] * across
        mixed, joined = outer - constant + held, xp.concatenate([outer, constant], 1)
        sums = [mixed.sum(0), mixed.max(1), xp.dot(constant, across), xp.dot(down, mixed), xp.cumsum(outer, 1)]
        return [mixed, mixed.ravel(), joined, outer[1:] * constant[:-1], outer.T * constant.T, outer[[5, 0]], *sums]

    expected = formulas(np, held, down, across)
    for ours, theirs in zip(downhill.function([], formulas(T, *map(shared, (held, down, across))))(), expected):
        np.testing.assert_array_equal(ours, theirs)


def test_one_pick_from_each_line_needs_no_scatter():
    x, picks = T.dmatrix(), T.lvector()
    picked = x[T.arange(x.shape[0])[:, None], picks[:, None]]
    slope = downhill.function([x, picks], grad((picked**2).sum() / 2, x))
    np.testing.assert_array_equal(slope([[1, 2, 3], [4, 5, 6]], [-1, 1]), [[0, 0, 3], [0, 5, 0]])
    assert "Scatter" not in slope.explain()
    with pytest.raises(IndexError, match="out of bounds"):
        slope([[1, 2, 3], [4, 5, 6]], [0, 3])

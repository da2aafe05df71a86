"""Lengths that depend on values: the right result after any history, and few lowerings."""

import itertools

import numpy as np
import pytest
from support import NATIVE, assert_engines_agree, by_native_engine, param
from test_masks import KEPT, LABELS, MEASURED, W, X, Y, values, with_gradients

import downhill
from downhill.compiler import program
from downhill.symbolic import tensor as T
from downhill.symbolic.library import ifelse
from downhill.updates.step_cache import StepCache


@pytest.mark.parametrize("seed", range(2))
def test_slices_from_data_in_any_order(seed):
    x, begin, end = T.dvector(), T.lscalar(), T.lscalar()
    sliced = downhill.function([x, begin, end], [x[begin:end] * (seed + 1), x[end:begin:-2], T.arange(begin, end)])
    values, pairs = np.arange(5.0), list(itertools.product([-7, -2, 0, 1, 4, 6], repeat=2))
    for b, e in [(4, 4), (1, 4), *np.random.default_rng(seed).permutation(pairs).tolist()]:
        expected = [values[b:e] * (seed + 1), values[e:b:-2], np.arange(b, e)]
        assert [each.tolist() for each in sliced(values, b, e)] == [each.tolist() for each in expected]


def test_empty_slices_share_a_plan(compilations):
    x, begin, end = T.dvector(), T.lscalar(), T.lscalar()
    total = downhill.function([x, begin, end], x[begin:end].sum() + 0.125)
    assert [total(np.ones(40), place, place) for place in range(1, 40)] == [0.125] * 39
    assert len(compilations) <= 3


def grouped(groups, rows, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(rows, 3)), rng.normal(size=rows), rng.integers(groups, size=rows)]


def worst_two(groups):
    x, y, ids, w = T.dmatrix(), T.dvector(), T.lvector(), param([0.1, 0.2, 0.3])
    errors = (x @ w - y) ** 2
    return w, sum(T.sort(errors[T.eq(ids, group)])[-2:].sum() for group in range(groups))


def descend_by_hand(w, batches, rate):
    for x, y, ids in batches:
        r = x @ w - y
        worst = [
            row for group in set(ids) for row in sorted(np.flatnonzero(ids == group), key=lambda i: abs(r[i]))[-2:]
        ]
        w = w - rate * 2 * r[worst] @ x[worst]
    return w


@pytest.mark.parametrize(
    ("groups", "rows", "most_lowerings"), [(12, 32, 12), (12, 540, 4), (16, 320, 4)], ids=["short", "hovering", "many"]
)
def test_the_worst_two_of_each_group_are_lowered_a_few_times(groups, rows, most_lowerings, compilations, monkeypatch):
    scheduled, schedule = [], program.schedule
    monkeypatch.setattr(program, "schedule", lambda *args: scheduled.append(1) or schedule(*args))
    batches, (w, loss) = [grouped(groups, rows, seed) for seed in range(30)], worst_two(groups)
    expected = descend_by_hand(w.get_value(), batches, 1e-3)
    downhill.SGD(loss).minimize(batches, learning_rate=1e-3, max_updates=1, keep="last", **NATIVE)
    np.testing.assert_allclose(w.get_value(), expected, rtol=1e-10)
    assert len(compilations) <= most_lowerings and len(scheduled) <= 12


KINDS = {
    "selections": lambda xp, x, bounds, k: x[x > bounds[k]][::2],
    "masks": lambda xp, x, bounds, k: x[x > bounds[k]],
    "slices": lambda xp, x, bounds, k: x[bounds[k] : bounds[k - 1]] * 2,
    "called ops": lambda xp, x, bounds, k: (np.unique if xp is np else T.extra_ops.Unique())(x[: bounds[k]] // 2),
}


@pytest.mark.parametrize("kind", KINDS)
def test_many_results_of_changing_lengths(kind, compilations):
    x, bounds, total = T.dvector(), T.lvector(), param(np.zeros(0))
    results = [KINDS[kind](T, x, bounds, k) for k in range(10)]
    compiled, rng = (
        downhill.function([x, bounds], results, updates={total: T.concatenate(results)}),
        np.random.default_rng(0),
    )
    for _ in range(15):
        given = rng.permutation(np.arange(-2.0, rng.integers(4, 7))), rng.integers(-3, 8, 10)
        expected = [KINDS[kind](np, *given, k) for k in range(10)]
        assert [each.tolist() for each in compiled(*given)] == [each.tolist() for each in expected]
        assert total.get_value().tolist() == np.concatenate(expected).tolist()
    assert len(compilations) <= 14


@pytest.fixture
def unmeasured(monkeypatch):
    """As if the lengths had already needed too many plans."""
    monkeypatch.setattr(program, "_programs", StepCache(4))
    monkeypatch.setattr(program.Program, "_has_too_many_variants", lambda *_: True)


SEEN = Y[KEPT]
PADDED = {
    "slices": lambda: SEEN[1:].sum() * SEEN[-2:].sum() + SEEN[1:-1:2].sum() ** 2 + (SEEN[-9::3] ** 2).sum(),
    "nested slices": lambda: (X[KEPT][::-1][:3, 1:][1:] @ W[1:]).sum(axis=0),
    "written slice": lambda: (T.set_subtensor(SEEN[2:4], 7) * T.cumsum(SEEN)).sum(),
    "top": lambda: T.cumsum(T.sort(SEEN)[-3:]).sum() + T.cumsum(T.sort(-SEEN)[::-1][:2]).sum(),
    "gathered": lambda: T.cumsum(X[KEPT][T.argsort(LABELS[KEPT], kind="stable")[-4:]] @ W[0]).sum(),
    "from the end": lambda: T.cumsum(SEEN[-1 - T.argsort(SEEN)]).sum(),
}


@pytest.mark.parametrize("name", PADDED)
def test_padded_forms_have_kernels(name, unmeasured):
    outputs = with_gradients(PADDED[name]())
    for share, rows in [(0.6, 11), (0, 11), (0.05, 11), (1, 1)]:
        assert_engines_agree(outputs, values(share, rows), simplify=False)


def test_padding_stays_behind_nan_and_an_index_is_checked(unmeasured):
    given = {Y: np.array([5, np.nan, 0, np.inf, np.nan, 1]), LABELS: np.array([-1, 0, -1, 3, 0, 2])}
    order, picked = by_native_engine([T.argsort(SEEN), T.sort(SEEN)[LABELS[KEPT]]], given, [(4,), (4,)])
    assert order.tolist() == [3, 1, 0, 2]
    np.testing.assert_array_equal(picked, [1, np.nan, 1, np.nan])
    with pytest.raises(IndexError, match="out of bounds"):
        by_native_engine([SEEN[LABELS[KEPT] + 1].sum()], given, [()])


@pytest.mark.parametrize("name", ["places", "unique", "slice", "shape", "in a loop", "branch"])
def test_any_other_length_stays_in_python(name, unmeasured):
    result = MEASURED[name]() if name in MEASURED else ifelse(SEEN.shape[0] > 1, T.sort(SEEN)[-2:].mean(), W[0, 0])
    outputs = [result] if name == "places" else [result, *with_gradients(result)]
    for share in (0.6, 0):
        assert_engines_agree(outputs, values(share), simplify=False, may_call=True)

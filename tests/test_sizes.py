"""Sizes as polynomials, against Python's integers and slices."""

import itertools
import operator
import random

import pytest

from downhill.compiler.errors import Unsupported
from downhill.compiler.ir.builder import Builder
from downhill.compiler.ir.sizes import Pin, Sizes, along, fixed, floor_divide, formula, is_rows, now, size_of, unit_of
from downhill.compiler.lower.indexing.selection import read


def symbols():
    known = Sizes()
    return known, known.symbol(7, is_rows=True), known.symbol(5)


def test_equal_polynomials_are_equal_sizes():
    _, n, m = symbols()
    assert (n + m) * (n - m) == n * n - m * m
    assert hash(m * n + 1) == hash(1 + n * m)
    assert n + 2 != m + 4  # Though both are 9 for now.
    assert type((n + 1) * m - m * n - m + 3) is int
    assert formula(2 * m * n - 4 * n + 3) == "2*length1*rows - 4*rows + 3"


def test_what_divides_evenly_leaves_no_quotient():
    _, n, m = symbols()
    assert (6 * n * m) // (2 * m) == 3 * n
    assert (n * n - 1) // (n + 1) == n - 1
    assert (4 * n + 7) // 2 == 2 * n + 3
    assert (2 * m + n) // 2 == m + n // 2


def random_formula(rng, depth):
    if not depth:
        leaf = rng.choice([0, 0, 1, 1, 2])
        number = rng.randint(-4, 6)
        return lambda n, m: (n, m, number)[leaf]
    first, second = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    apply = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv])

    def combined(n, m):
        a, b = first(n, m), second(n, m)
        return floor_divide(a, b) if apply is operator.floordiv and not isinstance(n, int) else apply(a, b)

    return combined


def test_formulas_agree_with_integers_for_other_lengths():
    rng, compared = random.Random(0), 0
    for _ in range(400):
        known, n, m = symbols()
        function = random_formula(rng, 3)
        size = function(n, m)
        for lengths in [(7, 5), (1, 1), (2, 9), (12, 4), (10**12, 3)]:
            try:
                expected = function(*lengths)
            except ZeroDivisionError:
                continue
            assert known.bind([n, m], lengths)(size) == expected, formula(size)
            compared += 1
    assert compared > 1500


def test_guard_admits_only_lengths_with_the_same_answer():
    known, n, m = symbols()
    assert known.maximum(n, 2 * m) == 2 * m
    assert not known.holds(operator.eq, n, m)
    for lengths in itertools.product(range(1, 12), repeat=2):
        assert (known.bind([n, m], lengths) is not None) == (lengths[0] < 2 * lengths[1] and lengths[0] != lengths[1])


def test_fixed_lengths_and_equal_symbols_must_match():
    known, n, _ = symbols()
    pattern = [n, 3, known.symbol(7)]
    assert known.bind(pattern, [9, 3, 9])(n * 2) == 18
    assert known.bind(pattern, [9, 4, 9]) is None
    assert known.bind(pattern, [9, 3, 8]) is None


def test_asking_for_a_value_pins_its_symbols():
    _, n, m = symbols()
    with pytest.raises(Pin) as raised:
        fixed(n * m + 1)
    assert raised.value.lengths == {5, 7}


def test_rows_are_recognized_in_their_multiples():
    _, n, m = symbols()
    assert [unit_of(each) for each in (3 * n * m, n * n, n + 1, m)] == [n, n * n, n + 1, m]
    assert [is_rows(each) for each in (n + 1, n // 2, m, 7)] == [True, True, False, False]


def test_comparison_in_a_loop_holds_at_every_step_or_is_refused():
    known, n, m = symbols()
    step = size_of(counter := known.step(n))
    assert along(3 + step * m, counter) == (3, m)
    assert known.holds(operator.lt, step, n)
    with pytest.raises(Unsupported):
        known.holds(operator.lt, step, 3)


@pytest.mark.parametrize("step", [None, 2, 3, -1, -2])
def test_slice_is_pythons_for_every_length_that_its_guards_admit(step):
    ends = [None, 0, 1, 3, 20, -1, -3, -20, lambda n: n // 2, lambda n: 2 - n]
    admitted = 0
    for bounds, lowered_for in itertools.product(itertools.product(ends, repeat=2), [2, 9]):

        def span(n, bounds=bounds):
            return slice(*(each(n) if callable(each) else each for each in bounds), step)

        build = Builder()
        n = build.length(build.sizes.symbol(lowered_for, is_rows=True))
        try:
            view = read(build, build.slot(9, (n,), "float64"), [span(n)])
        except Pin:  # A length that varies is never zero.
            assert not range(lowered_for)[span(lowered_for)]
            continue
        assert now(view.shape[0]) == len(range(lowered_for)[span(lowered_for)])
        for length in range(1, 25):
            if value := build.sizes.bind([n], [length]):
                found = [value(view.offset) + i * value(view.strides[0]) for i in range(value(view.shape[0]))]
                assert found == list(range(length)[span(length)])
                admitted += 1
    assert admitted > 1500

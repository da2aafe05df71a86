"""Algebra, fusion, stages and memory, on primitives alone; and that the verifiers catch what is malformed."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from downhill.compiler.ir.algebra import Algebra
from downhill.compiler.ir.elementwise import Fn
from downhill.compiler.ir.nodes import (
    FIRST_FREE_SLOT,
    Check,
    Gather,
    Map,
    Matmul,
    Paste,
    Reduce,
    Store,
    View,
    in_order,
)
from downhill.compiler.ir.verifier import Malformed, verify_primitives
from downhill.compiler.lower.concatenate import concatenate
from downhill.compiler.lower.indexing.selection import read, write
from downhill.compiler.lower.matmul import dot, swapped
from downhill.compiler.plan.fuse import fuse
from downhill.compiler.plan.prefetch import with_prefetching
from downhill.compiler.plan.schedule import _assign_offsets, schedule
from downhill.compiler.plan.stages import Stage, form_stages, tile_kernel
from downhill.compiler.plan.verifier import verify_kernels, verify_stages


class Sketch(Algebra):
    """A builder with a batch ``x`` of 40 columns, and as many other arrays as are asked for."""

    def __init__(self):
        super().__init__()
        self._slots = itertools.count(FIRST_FREE_SLOT)
        self.rows = self.sizes.symbol(64, is_rows=True)
        self.x = self.array(self.rows, 40)

    def array(self, *shape):
        return self.slot(next(self._slots), shape, "float32")

    def number(self, value):
        return self.constant(np.array(value, "float32"))

    def kernels(self, *values):
        stores = [each if isinstance(each, Store) else Store(self.array(*each.shape), each) for each in values]
        verify_primitives(stores, list(self.checks))
        verify_kernels(kernels := fuse(stores, list(self.checks)))
        return kernels

    def value(self, rows=64):
        return self.sizes.bind([self.rows], [rows])

    def stages(self, *values):
        kernels = self.kernels(*values)
        verify_stages(kernels, stages := form_stages(kernels, self.value()))
        return stages

    def layers(self, count):
        h = self.x
        for _ in range(count):
            h = self.map(Fn.TANH, dot(self, h, self.array(40, 40), "float32"))
        return dot(self, swapped(self, self.x), h, "float32")


@pytest.fixture
def s():
    return Sketch()


def writes(kernel):
    return {access.buffer for access in kernel.accesses if access.writes}


def test_arithmetic_that_changes_nothing_is_dropped(s):
    x, y = s.x, s.array(s.rows, 40)
    assert s.map(Fn.MULTIPLY, s.number(1), x) is x
    assert s.map(Fn.NEGATIVE, s.map(Fn.NEGATIVE, x)) is x
    assert s.cast(s.cast(x, "float64"), "float32") is x
    assert s.map(Fn.DIVIDE, s.map(Fn.MULTIPLY, s.map(Fn.MULTIPLY, x, s.number(2)), y), s.number(2)).args == (x, y)
    assert s.map(Fn.SUBTRACT, s.number(0.5), s.number(1)).number == -0.5


def test_arithmetic_that_rounds_on_purpose_is_kept(s):
    wide = s.slot(99, (3,), "float64")
    assert s.cast(s.cast(wide, "float32"), "float64") is not wide
    assert s.map(Fn.DIVIDE, s.x, s.number(49)).function is Fn.DIVIDE
    with s.exactly():
        assert s.map(Fn.SUBTRACT, s.x, s.x).function is Fn.SUBTRACT


def test_sum_of_a_broadcast_reads_each_element_once(s):
    total = s.reduce(Fn.ADD, s.broadcast(s.array(40), (s.rows, 40)), [0])
    assert not any(isinstance(node, Reduce) for node in in_order([total]))


def test_divisor_of_a_whole_row_is_taken_out_of_its_sum(s):
    total = s.reduce(Fn.ADD, s.map(Fn.DIVIDE, s.x, s.array(s.rows, 1)), [1])
    assert total.function is Fn.DIVIDE
    assert total.args[0].args == (s.x,)


def test_masks_within_masks_do_not_pile_up(s):
    g = s.x
    for _ in range(50):
        y = s.array(s.rows, 40)
        g = s.map(Fn.MULTIPLY, s.map(Fn.SWITCH, s.compare(Fn.LESS, y, s.x), g, s.number(0)), y)
    assert len(s._nodes) < 50 * 10


def test_slice_of_a_join_is_its_piece(s):
    y = s.array(s.rows, 3)
    joined = concatenate(s, [s.x, y], 1, "float32")
    assert read(s, joined, [slice(None), slice(None, 40)]) is s.x
    assert read(s, joined, [slice(None), 41]) is read(s, y, [slice(None), 1])
    assert read(s, joined, [slice(None), slice(39, 41)]).base is joined


def test_additions_to_one_window_are_pasted_once(s):
    zeros, pieces = s.full(0, (9,), "float32"), [s.array(8) for _ in range(3)]
    a, b, c = (write(s, zeros, [slice(start, start + 8)], piece, True) for start, piece in zip((0, 1, 0), pieces))
    total = s.map(Fn.ADD, s.map(Fn.ADD, a, b), c)
    assert sum(isinstance(node, Paste) for node in in_order([total])) == 2


def test_chain_and_its_sum_are_one_kernel_that_keeps_nothing_between(s):
    total = s.reduce(Fn.ADD, s.map(Fn.EXP, s.map(Fn.MULTIPLY, s.map(Fn.TANH, s.x), s.array(40))), [1])
    first, _ = s.kernels(total)
    assert writes(first) == {total}


def test_state_is_updated_in_place_unless_its_neighbours_are_read(s):
    w = s.array(40)
    assert len(s.kernels(Store(w, s.map(Fn.TANH, w)))) == 1
    first, last = s.kernels(Store(w, s.map(Fn.TANH, read(s, w, [slice(None, None, -1)]))))
    assert w not in writes(first)
    assert writes(last) == {w}


def test_state_is_written_after_every_check(s):
    w = s.array(40)
    s.check(s.compare(Fn.LESS, s.layers(2), s.number(9)), ValueError, "too large")
    stages = s.stages(Store(w, s.map(Fn.TANH, w)))
    assert [each.kernel for each in stages[-1].kernels if w in each.writes]
    assert not any(each.kernel.errors for each in stages[-1].kernels)


def test_long_kernel_is_cut_into_pieces_that_share_code(s):
    total = s.x
    for _ in range(1000):
        total = s.map(Fn.ADD, total, s.array(s.rows, 40))
    codes = [kernel.code for kernel in s.kernels(total)]
    assert max(len(code.body) for code in codes) < 100
    assert len(set(codes)) <= 3


def test_layers_and_their_sum_over_rows_share_a_stage(s):
    assert [len(stage.kernels) for stage in s.stages(s.layers(5))] == [11, 1]


def test_rows_that_read_a_sum_over_rows_wait_for_it(s):
    h = s.map(Fn.TANH, s.x)
    assert len(s.stages(s.map(Fn.MULTIPLY, h, s.reduce(Fn.MAXIMUM, h, [0])))) == 2


def test_memory_does_not_grow_with_the_rows_and_tasks_cover_them(s):
    kernels, memory = s.kernels(s.layers(3)), []
    for rows in (10**4 + 1, 10**7 + 1):
        planned = schedule(form_stages(kernels, s.value(rows)), s.value(rows), threads=3)
        sweep = planned.parallel_loops[0]
        assert (sweep.units, sweep.tasks) == (rows, 3)
        assert planned.parallel_loops[1].calls[0].sizes[0] == 2  # The other two tasks' sums are merged into the first.
        memory.append(planned.memory)
    assert memory[1] < 1.5 * memory[0] < 2**20


def test_calls_and_memory_grow_no_faster_than_the_threads(s):
    kernels, value = s.kernels(s.layers(3), s.reduce(Fn.ADD, s.x, [0, 1])), s.value(10**6)
    few, many = (schedule(form_stages(kernels, value), value, threads) for threads in (16, 64))
    calls = [sum(loop.tasks * len(loop.calls) for loop in each.parallel_loops) for each in (few, many)]
    assert 3 * calls[0] < calls[1] <= 4 * calls[0] and many.memory < 5 * few.memory


@pytest.mark.parametrize("threads", [16, 64])
def test_a_product_and_the_update_of_its_weights_are_cut_alike(s, threads):
    h, weights, value = s.array(s.rows, 784), s.array(784, 256), s.value(32)
    gradient = dot(s, swapped(s, h), s.map(Fn.TANH, dot(s, h, weights, "float32")), "float32")
    kernels = s.kernels(Store(weights, s.map(Fn.SUBTRACT, weights, s.map(Fn.TANH, gradient))))
    loops = schedule(form_stages(kernels, value), value, threads).parallel_loops
    forward, update = (loop.span for loop in loops if loop.units == 784)
    assert forward == update < 784 / 4


@pytest.mark.parametrize(("rows", "threads", "units"), [(5, 2, 750), (4, 16, 600), (4, 2, 4), (31, 2, 31)])
def test_few_long_rows_are_cut_into_parts_where_threads_would_idle(s, rows, threads, units):
    steps = s.array(s.rows, 150, 200)
    flat = s.reshape(s.map(Fn.TANH, steps), (s.rows * 150, 200))
    kernels = s.kernels(s.map(Fn.TANH, dot(s, flat, s.array(200, 200), "float32")))
    verify_stages(kernels, stages := form_stages(kernels, s.value(rows), threads))
    (loop,) = schedule(stages, s.value(rows), threads).parallel_loops
    assert loop.units == units and loop.tasks > 0.9 * threads


def test_only_large_weights_are_prefetched(s):
    def prefetches(width):
        kernels = s.kernels(dot(s, s.array(s.rows, width), s.array(width, width), "float32"))
        return with_prefetching(kernels)[0].code.prefetches

    assert prefetches(900) and not prefetches(800)


def test_small_update_gets_no_threads(s):
    stages = s.stages(s.map(Fn.TANH, s.x))
    assert [sweep.tasks for sweep in schedule(stages, s.value(), threads=8).parallel_loops] == [1]


def test_buffers_that_live_together_never_overlap_and_room_is_reused():
    rng = random.Random(0)
    lifetimes = {n: (first := rng.randrange(200), first + rng.randrange(12), rng.randint(1, 999)) for n in range(300)}
    offsets, total = _assign_offsets(lifetimes)
    for (a, (first, last, size)), (b, (other_first, other_last, other_size)) in itertools.combinations(
        lifetimes.items(), 2
    ):
        if first <= other_last and other_first <= last:
            assert offsets[a] + size <= offsets[b] or offsets[b] + other_size <= offsets[a]
    assert max(offsets[n] + size for n, (_, _, size) in lifetimes.items()) <= total < 20_000


MALFORMED = {
    "stays inside its base": lambda s, w: View((w,), (3, 4), "float32", 1, (4, 1)),
    "reads no other view": lambda s, w: View((swapped(s, w),), (3,), "float32", 0, (1,)),
    "arguments have its shape": lambda s, w: Map((w, s.array(3)), w.shape, "float32", Fn.ADD),
    "arguments have its dtype": lambda s, w: Map((w,), w.shape, "float64", Fn.EXP),
    "is boolean": lambda s, w: Map((w, w), w.shape, "float32", Fn.LESS),
    "piece lies inside": lambda s, w: Paste((s.array(2, 4), w), w.shape, "float32", (2, 0)),
    "indices fit": lambda s, w: Gather((w, s.array(3)), (3,), "float32"),
    "reduces its axes": lambda s, w: Reduce((w,), (3,), "float32", Fn.ADD, (0,)),
    "shapes fit": lambda s, w: Matmul((w, w), (3, 4), "float32"),
    "factors are in memory": lambda s, w: Matmul((w, s.full(1, (4, 2), "float32")), (3, 2), "float32"),
    "condition is boolean": lambda s, w: Check((w,), (), "bool", ValueError, ""),
}


@pytest.mark.parametrize("rule", MALFORMED)
def test_malformed_primitive_is_caught(s, rule):
    with pytest.raises(Malformed, match=rule):
        verify_primitives([], [MALFORMED[rule](s, s.array(3, 4))])


def test_malformed_store_is_caught(s):
    with pytest.raises(Malformed, match="shape of its target"):
        verify_primitives([Store(s.array(3), s.array(4))], [])


def test_malformed_kernels_are_caught(s):
    first, *rest = s.kernels(s.layers(1))
    for kernels in ([*rest, first], [first, first, *rest]):
        with pytest.raises(Malformed, match="written once, and then read"):
            verify_kernels(kernels)
    with pytest.raises(Malformed, match="given each buffer"):
        verify_kernels([replace(first, buffers=first.buffers[1:])])


def test_malformed_stages_are_caught(s):
    kernels = s.kernels(s.layers(1))
    rows, update = form_stages(kernels, s.value())
    wrong = {
        "one place": [rows],
        "after what it needs": [update, rows],
        "keeps to its block": [Stage(rows.kernels + update.kernels)],
    }
    for rule, stages in wrong.items():
        with pytest.raises(Malformed, match=rule):
            verify_stages(kernels, stages)


def test_large_weights_are_shared_out_only_when_the_rows_are_few(s):
    h, weights = s.array(s.rows, 500), s.array(500, 500)
    for factor, axis in ((weights, 1), (swapped(s, weights), 2)):
        product, _ = s.kernels(dot(s, h, factor, "float32"))
        assert [tile_kernel(product, s.value(rows)).axis for rows in (32, 1000)] == [axis, 0]

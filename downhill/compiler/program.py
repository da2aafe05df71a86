"""A step as kernels: lowered once for a family of shapes, and scheduled for each shape in it."""

import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..helpers.locks import building
from ..helpers.lru_cache import LRUCache
from ..symbolic.graph import traversal
from ..symbolic.library import Variable, is_random, is_sparse
from ..symbolic.random import streams
from ..updates.step import Step
from ..updates.step_cache import StepCache
from .ir.algebra import Algebra
from .ir.callback import NOT_MEASURED, Outside, Site, Unmeasured, is_measure, without_idle_calls
from .ir.nodes import FIRST_FREE_SLOT, OUTPUT_SLOT, Node, Slot, Store
from .ir.printer import primitives
from .ir.sizes import Binding, Dim, Pin, Sizes, now, symbols_of
from .lower import opaque
from .lower.callback import hand_over
from .lower.dynamic_rounds import lower_in_rounds
from .lower.lowering import Lowering, Result, SparseRows
from .lower.opaque import is_native
from .plan import dynamic_sizes
from .plan.fuse import fuse
from .plan.kernels import Kernel
from .plan.prefetch import with_prefetching
from .plan.schedule import Schedule, schedule
from .plan.sparse_rows import writing_rows_last
from .plan.stages import form_stages
from .transforms.sparse_rows import by_rows

_MOST_PLANS_KEPT = 64
_MOST_SCHEDULES_KEPT = 128
# Each call that measures takes a lowering of its own, and lengths can be empty or short in exponentially many ways.
# Beyond these limits, arrays whose shapes depend on values are padded, or stay in Python.
_MOST_MEASURING_CALLS, _MOST_VARIANTS, _FEWEST_VARIANTS = 8, 256, 3
_UNMEASURED = (NOT_MEASURED + 1,)  # Then this comes first among the lengths, which tells them from earlier ones.

Shapes = tuple[tuple[int, ...], ...]
Found = tuple[int, ...]  # Lengths that depend on values, in the order in which an update measures them.


class Form(NamedTuple):
    """How the inputs arrive, apart from their shapes."""

    axes: tuple[int, ...] | None  # Where each input has the axis that comes first in its array.
    index_dtypes: tuple[str, ...]  # Of each sparse input.
    # The most entries in a batch of each. Without it, updates pass over whole tables.
    entries: tuple[int, ...] | None = None


@dataclass(eq=False)
class Plan:
    """The kernels for one family of shapes."""

    sizes: Sizes
    pattern: list[Dim]  # The lengths of all inputs and shared variables, end to end.
    measured: list[Dim]
    is_complete: bool  # Otherwise it only goes as far as the next length, to measure that.
    sites: list[Site]
    stores: list[Store]
    checks: list[Node]
    kernels: list[Kernel]
    outlets: list[tuple[int, Node]]  # The slot of each result, and its value.

    def bind(self, shapes: Shapes, found: Found = ()) -> Binding | None:
        if len(found) < len(self.measured) or (len(found) > len(self.measured) and not self.is_complete):
            return None
        lengths = [length for shape in (*shapes, found) for length in shape]
        return self.sizes.bind([*self.pattern, *self.measured], lengths)

    def schedule(self, value: Binding, threads: int, stretches: bool) -> Schedule:
        stages = form_stages(self.kernels, value, 1 if stretches else threads)  # Only whole rows follow a length.
        result = schedule(stages, value, threads)
        result.sites, result.found = self.sites, tuple(map(value, self.measured))
        result.outlets = [(slot, tuple(map(value, each.shape)), np.dtype(each.dtype)) for slot, each in self.outlets]
        if stretches:
            outlets = [each for _, each in self.outlets]
            result.stretch = dynamic_sizes.stretch(result, stages, self.sizes, self.measured, value, outlets)
        return result


class Slots(NamedTuple):
    """Which slots hold the addresses of what. After those of the shared variables come as many for marks of rows."""

    inputs: range
    shared: range
    results: range  # Of those that are dense real arrays.
    keys: list[int]  # Those among the shared ones that stand for random generators.
    written: list[int]  # Those whose arrays an update writes in place.
    read: list[int]  # Those whose arrays it only reads.
    outputs: int  # How many numbers an update writes behind ``OUTPUT_SLOT``.


def slot_count(variable: Variable) -> int:
    return 3 if is_sparse(variable) else 1


class Program:
    def __init__(self, step: Step) -> None:
        step = step.without_values()
        self.inputs, self.shared, self._rounds_factors = step.inputs, step.shared, step.rounds_factors
        generators = list(filter(is_random, self.shared))
        if not all(streams.follows_own_draws(each, step.updates) for each in generators):
            generators = []  # One is given the state of another, which keys cannot do.
        self._keys = {each: streams.KEY() for each in generators}
        # The numbers of the shared variables that only calls back to Python can read.
        self.held = {n for n, each in enumerate(self.shared) if not is_native(each) and each not in self._keys}
        self._targets = [each for each in step.updates if each not in self._keys]
        self.slots = self._slots_for(step)
        outputs = [each if is_native(each) else each.astype("float64") for each in step.outputs]
        results = [*outputs, *step.results, *(step.updates[each] for each in self._targets)]
        model_values = [each for each in step.model_values if not is_random(each)]
        keyed = streams.with_keyed_draws([*results, *model_values], self._keys)
        self._results, self._model_values = keyed[: len(results)], keyed[len(results) :]
        reported = set(self._results).intersection(self._model_values)
        self._reported = set(traversal.walk(reported, set(self._model_values) - reported)[1])
        self._plans: list[tuple[Form, Shapes, Plan]] = []
        self._schedules = LRUCache(_MOST_SCHEDULES_KEPT)
        self._may_measure = True

    def _slots_for(self, step: Step) -> Slots:
        inputs = range(FIRST_FREE_SLOT, FIRST_FREE_SLOT + sum(map(slot_count, step.inputs)))
        shared = range(inputs.stop, inputs.stop + len(step.shared))
        first_result = shared.stop + len(shared)
        results = range(first_result, first_result + sum(map(is_native, step.results)))
        keys = [slot for slot, each in zip(shared, step.shared) if each in self._keys]
        arrays = {slot: each for slot, each in zip(shared, step.shared) if is_native(each)}
        written = [slot for slot, each in arrays.items() if each in step.updates]
        read = [slot for slot, each in arrays.items() if each not in step.updates]
        return Slots(inputs, shared, results, keys, written, read, len(step.outputs))

    def schedule(self, shapes: Shapes, form: Form, threads: int, found: Found = (), sure: int = 0) -> Schedule:
        """``shapes`` are those of the input arrays, and then of the shared variables.

        The first ``sure`` of ``found`` were measured with these shapes. The rest is a guess, and compiles nothing.
        """
        if sure < len(found) and self._known_plan(shapes, form, found) is None:
            found = found[:sure]
        plan, value = self.plan(shapes, form, found)
        found = tuple(map(value, plan.measured))
        tops = dynamic_sizes.tops(plan.measured, found)
        if any(map(symbols_of, plan.measured)) and (at_tops := plan.bind(shapes, tops)):
            wide = self._schedules.get(
                (plan, shapes, threads, tops, True), lambda: plan.schedule(at_tops, threads, True)
            )
            if wide.stretch and wide.stretch.numbers(*found) is not None:
                return wide
        return self._schedules.get((plan, shapes, threads, found, False), lambda: plan.schedule(value, threads, False))

    def primitives(self, shapes: Shapes, form: Form, found: Found = ()) -> str:
        plan = self.plan(shapes, form, found)[0]
        return primitives(plan.stores, plan.checks)

    def plan(self, shapes: Shapes, form: Form, found: Found = ()) -> tuple[Plan, Binding]:
        """Kernels that suit the shapes, and the value of each of their sizes."""
        if known := self._known_plan(shapes, form, found):
            return known
        with building():
            if known := self._known_plan(shapes, form, found):
                return known
            if self._may_measure and self._has_too_many_variants(shapes, form):
                self._may_measure, self._plans = False, []
            if not self._may_measure and found[:1] != _UNMEASURED:
                return self.plan(shapes, form, _UNMEASURED)
            plan = self._new_plan(shapes, form, found)
            self._plans = [*self._plans[1 - _MOST_PLANS_KEPT :], (form, shapes, plan)]
        value = plan.bind(shapes, found)
        assert value is not None
        return plan, value

    def _has_too_many_variants(self, shapes: Shapes, form: Form) -> bool:
        """Among the plans for these shapes, which differ only in the lengths that they have measured."""
        plans = [plan for known, _, plan in self._plans if known == form]
        plans = [plan for plan in plans if plan.bind(shapes, tuple(map(now, plan.measured)))]
        calls = max((sum(map(is_measure, plan.checks)) for plan in plans), default=0)
        most = min(_MOST_PLANS_KEPT // 2, _MOST_VARIANTS // max([1, *(len(plan.measured) for plan in plans)]) ** 2)
        return calls > _MOST_MEASURING_CALLS or len(plans) - calls >= max(_FEWEST_VARIANTS, most)

    def _known_plan(self, shapes: Shapes, form: Form, found: Found) -> tuple[Plan, Binding] | None:
        for known_form, _, plan in self._plans:
            if known_form == form and (value := plan.bind(shapes, found)):
                return plan, value
        return None

    def _new_plan(self, shapes: Shapes, form: Form, found: Found) -> Plan:
        """Lower with the rows, and every length that has been seen to change, left open where that works."""
        varying = {(number, 0) for number in range(len(self.inputs))}
        for _, seen, _ in self._plans:
            for number, pair in enumerate(zip(seen, shapes)):
                varying |= {(number, axis) for axis, (old, new) in enumerate(zip(*pair)) if old != new}
        pinned = {0}
        while True:
            build = Algebra()
            build.outside = outside = Outside(found, pinned, self._may_measure)
            outside.lengths += () if self._may_measure else _UNMEASURED
            try:
                known, pattern = self._leaves(build, shapes, form, varying, pinned)
                stores, outlets = self._lower(Lowering(build, known, self._reported))
                checks = without_idle_calls([*outside.measures, *build.checks], [each.value for each in stores])
                if form.entries is not None:
                    matrices = [each.parts[0] for each in map(known.get, self.inputs) if isinstance(each, SparseRows)]
                    stores, writes = by_rows(build, stores, dict(zip(matrices, form.entries)), len(self.shared))
                    checks += writes
                is_complete = True
            except Unmeasured:
                stores, outlets, checks, is_complete = [], [], list(outside.measures), False
            except Pin as pin:
                pinned |= pin.lengths
                continue
            kernels = with_prefetching(writing_rows_last(fuse(stores, checks)))
            sites = outside.sites if any(outside.caller in kernel.buffers for kernel in kernels) else []
            return Plan(build.sizes, pattern, outside.lengths, is_complete, sites, stores, checks, kernels, outlets)

    def _leaves(
        self, build: Algebra, shapes: Shapes, form: Form, varying: set[tuple[int, int]], pinned: set[int]
    ) -> tuple[dict[Variable, Result], list[Dim]]:
        """The values of the inputs and shared variables, and their lengths end to end."""
        known: dict[Variable, Result] = {}
        pattern: list[Dim] = []
        index_dtypes = iter(form.index_dtypes)
        slot = FIRST_FREE_SLOT
        for number, (variable, shape) in enumerate(zip([*self.inputs, *self.shared], shapes)):
            is_input = number < len(self.inputs)
            front = form.axes[number] if form.axes and is_input else 0
            order = [*range(1, front + 1), 0, *range(front + 1, len(shape))] if shape else []
            dims = tuple(
                build.length(build.sizes.symbol(length, is_rows=axis == 0 and is_input))
                if (number, axis) in varying and length not in pinned and variable.type.shape[order.index(axis)] is None
                else length
                for axis, length in enumerate(shape)
            )
            pattern += dims
            if variable in self._keys:
                known[self._keys[variable]] = key = build.slot(slot, dims, "uint32")
                known[variable] = opaque.seeded_by(key, variable)
            elif (place := number - len(self.inputs)) in self.held:
                known[variable] = opaque.held(place, dims if hasattr(variable.type, "shape") else None)
            elif is_sparse(variable):
                dtypes = [next(index_dtypes)] * 2 + [variable.dtype]
                pointers, indices, data = (Slot((), (), dtype, slot + i) for i, dtype in enumerate(dtypes))
                known[variable] = SparseRows((pointers, indices, data), dims[0], dims[1], bool(front))
            else:
                array = build.slot(slot, dims, variable.type.dtype)
                known[variable] = build.arrange(array, order) if is_native(variable) else opaque.in_slot(array, order)
            slot += slot_count(variable) if is_input else 1
        return known, pattern

    def _lower(self, low: Lowering) -> tuple[list[Store], list[tuple[int, Node]]]:
        build = low.build
        assert isinstance(build, Algebra)
        build.rounds_factors = self._rounds_factors
        lower_in_rounds(low, self._model_values, settles=False)
        build.rounds_factors = False
        with build.exactly():
            results = lower_in_rounds(low, self._results, settles=True)
        first_result, first_update = self.slots.outputs, len(results) - len(self._targets)
        outputs = Slot((), (first_result,), "float64", OUTPUT_SLOT)
        stores = [
            Store(
                build.view(outputs, (), offset, ()), build.cast(low.tensor(value, variable), "float64"), is_state=False
            )
            for offset, (value, variable) in enumerate(zip(results[:first_result], self._results))
        ]
        outlets: list[tuple[int, Node]] = []
        for place, (value, variable) in enumerate(
            zip(results[first_result:first_update], self._results[first_result:])
        ):
            if isinstance(value, Node) and is_native(variable):
                outlets.append((slot := self.slots.results[len(outlets)], value))
                array = build.slot(slot, value.shape, value.dtype).base
                stores.append(Store(array, build.reshape(value, array.shape)))
            else:  # Its number follows those of the shared variables.
                hand_over(low, value, variable, len(self.shared) + place)
        for target, value in zip(self._targets, results[first_update:]):
            if value is (old := low.known[target]):
                continue
            if (
                isinstance(old, Node)
                and isinstance(value, Node)
                and all(build.sizes.holds(operator.eq, a, b) for a, b in zip(old.shape, value.shape))
            ):
                stores.append(Store(old.base, build.reshape(value, old.base.shape)))
            else:
                hand_over(low, value, target, self.shared.index(target))
        return stores, outlets


_programs = StepCache(32)


def program_for(step: Step) -> Program:
    return _programs.get(step, lambda: Program(step))

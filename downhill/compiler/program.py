"""A step as kernels: lowered once for a family of shapes, and scheduled for each shape in it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..recent import Recent
from ..step import Step
from ..symbolic import graphs, streams
from ..symbolic.library import Apply, Constant, Variable, is_random, is_sparse, kind_of, op_name, tensor
from .ir.algebra import Algebra
from .ir.nodes import FIRST_FREE_SLOT, OUTPUT_SLOT, Node, Slot, Store
from .ir.printer import primitives
from .ir.sizes import Binding, Dim, Pin, Sizes
from .lower import elementwise
from .lower.lowering import RULES, Lowering, Result, SparseRows
from .plan.fuse import fuse
from .plan.kernels import Kernel
from .plan.schedule import Schedule, schedule
from .plan.stages import form_stages
from .refusals import Uncovered

_MOST_PLANS_KEPT = 64
_DTYPES = {"bool", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}

Shapes = tuple[tuple[int, ...], ...]


class Form(NamedTuple):
    """How the inputs arrive, apart from their shapes."""

    axes: tuple[int, ...] | None  # Where each input has the axis that comes first in its array.
    index_dtypes: tuple[str, ...]  # Of each sparse input.


@dataclass
class Plan:
    """The kernels for one family of shapes."""

    sizes: Sizes
    pattern: list[Dim]  # The lengths of all inputs and shared variables, end to end.
    stores: list[Store]
    checks: list[Node]
    kernels: list[Kernel]

    def bind(self, shapes: Shapes) -> Binding | None:
        return self.sizes.bind(self.pattern, [length for shape in shapes for length in shape])


def slot_count(variable: Variable) -> int:
    return 3 if is_sparse(variable) else 1


def _refuse_uncovered(nodes: Sequence[Apply]) -> None:
    """Before any shapes are known. What depends only on constants and shapes may be worked out while lowering."""
    folded: set[Variable] = set()
    for node in nodes:
        kind = kind_of(node.op)
        if kind in ("Shape", "Shape_i") or all(isinstance(each, Constant) or each in folded for each in node.inputs):
            folded.update(node.outputs)
            continue
        if kind not in RULES:
            raise Uncovered(str(node.op))
        if kind == "Elemwise" and not elementwise.is_covered(scalar_op := getattr(node.op, "scalar_op", node.op)):
            raise Uncovered(op_name(scalar_op))
        for each in (*node.inputs, *node.outputs):
            if getattr(each.type, "dtype", "bool") not in _DTYPES:
                raise Uncovered(f"the dtype {each.type.dtype}")


class Program:
    def __init__(self, step: Step) -> None:
        for node in step.nodes:
            if any(map(is_random, node.inputs)) and not streams.has_keyed_form(node):
                raise Uncovered(str(node.op))
        step = step.without_values()
        self.inputs, self.shared = step.inputs, step.shared
        for variable in self.shared:
            is_dense = isinstance(variable.type, tensor.TensorType) and not is_sparse(variable)
            if not (is_dense and variable.dtype in _DTYPES) and not is_random(variable):
                raise Uncovered(f"a shared variable of type {variable.type}")
            if is_random(variable) and not streams.follows_own_draws(variable, step.updates):
                raise Uncovered("an update that gives one random generator the state of another")
        self._keys = {each: tensor.TensorType("uint32", (2,))() for each in self.shared if is_random(each)}
        self._targets = [each for each in step.updates if not is_random(each)]
        self._output_count = len(step.outputs)
        results = [*step.outputs, *(step.updates[each] for each in self._targets)]
        model_values = [each for each in step.model_values if not is_random(each)]
        keyed = streams.with_keyed_draws([*results, *model_values], self._keys)
        self._results, self._model_values = keyed[: len(results)], keyed[len(results) :]
        reported = set(self._results).intersection(self._model_values)
        self._reported = set(graphs.walk(reported, set(self._model_values) - reported)[1])
        _refuse_uncovered(graphs.walk(keyed)[1])
        self._plans: list[tuple[Form, Shapes, Plan]] = []
        self._schedules = Recent(1024)

    def schedule(self, shapes: Shapes, form: Form, threads: int) -> Schedule:
        """``shapes`` are those of the input arrays, and then of the shared variables."""

        def build() -> Schedule:
            plan, value = self.plan(shapes, form)
            return schedule(form_stages(plan.kernels, value), value, threads)

        return self._schedules.get((shapes, form, threads), build)

    def primitives(self, shapes: Shapes, form: Form) -> str:
        plan = self.plan(shapes, form)[0]
        return primitives(plan.stores, plan.checks)

    def plan(self, shapes: Shapes, form: Form) -> tuple[Plan, Binding]:
        """Kernels that suit the shapes, and the value of each of their sizes."""
        for known_form, _, plan in self._plans:
            if known_form == form and (value := plan.bind(shapes)):
                return plan, value
        plan = self._new_plan(shapes, form)
        self._plans = [*self._plans[1 - _MOST_PLANS_KEPT :], (form, shapes, plan)]
        value = plan.bind(shapes)
        assert value is not None
        return plan, value

    def _new_plan(self, shapes: Shapes, form: Form) -> Plan:
        """Lower with the rows, and every length that has been seen to change, left open where that works."""
        varying = {(number, 0) for number in range(len(self.inputs))}
        for _, seen, _ in self._plans:
            for number, pair in enumerate(zip(seen, shapes)):
                varying |= {(number, axis) for axis, (old, new) in enumerate(zip(*pair)) if old != new}
        pinned = {0}
        while True:
            try:
                return self._lower(shapes, form, varying, pinned)
            except Pin as pin:
                pinned |= pin.lengths

    def _lower(self, shapes: Shapes, form: Form, varying: set[tuple[int, int]], pinned: set[int]) -> Plan:
        build = Algebra()
        known: dict[Variable, Result] = {}
        slots: dict[Variable, Node] = {}
        pattern: list[Dim] = []
        index_dtypes = iter(form.index_dtypes)
        slot = FIRST_FREE_SLOT
        for number, (variable, shape) in enumerate(zip([*self.inputs, *self.shared], shapes)):
            variable = self._keys.get(variable, variable)
            front = form.axes[number] if form.axes and number < len(self.inputs) else 0
            order = [*range(1, front + 1), 0, *range(front + 1, len(shape))] if shape else []
            dims = tuple(
                build.length(build.sizes.symbol(length, is_rows=axis == 0 and number < len(self.inputs)))
                if (number, axis) in varying and length not in pinned and variable.type.shape[order.index(axis)] is None
                else length
                for axis, length in enumerate(shape)
            )
            pattern += dims
            if is_sparse(variable):
                dtypes = [next(index_dtypes)] * 2 + [variable.dtype]
                pointers, indices, data = (Slot((), (), dtype, slot + i) for i, dtype in enumerate(dtypes))
                known[variable] = SparseRows((pointers, indices, data), dims[0], dims[1], bool(front))
            else:
                slots[variable] = build.slot(slot, dims, variable.type.dtype)
                known[variable] = build.arrange(slots[variable], order)
            slot += slot_count(variable)

        lowering = Lowering(build, known, self._reported)
        lowering.graph(self._model_values)
        with build.exactly():
            results = [lowering.tensor(*pair) for pair in zip(lowering.graph(self._results), self._results)]
        outputs = Slot((), (self._output_count,), "float64", OUTPUT_SLOT)
        stores = [
            Store(build.view(outputs, (), offset, ()), build.cast(value, "float64"), is_state=False)
            for offset, value in enumerate(results[: self._output_count])
        ]
        for target, value in zip(self._targets, results[self._output_count :]):
            old = slots[target]
            if not all(build.sizes.holds(operator.eq, a, b) for a, b in zip(old.shape, value.shape)):
                raise Uncovered(f"an update that changes the shape of {target}")
            if value is not old:
                stores.append(Store(old.base, build.reshape(value, old.base.shape)))
        checks = list(build.checks)
        return Plan(build.sizes, pattern, stores, checks, fuse(stores, checks))


_programs = Recent(32)


def program_for(step: Step) -> Program:
    def program_or_refusal() -> Program | str:
        try:
            return Program(step)
        except Uncovered as uncovered:
            return str(uncovered)  # The exception would keep the model alive.

    found = _programs.get(step.signature, program_or_refusal)
    if isinstance(found, str):
        raise Uncovered(found)
    return found

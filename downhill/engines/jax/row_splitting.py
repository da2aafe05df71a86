"""Computes a function of many rows a block at a time, exactly, or says why that cannot be done.

The function is traced for all rows and for a block. An axis whose length differs between the two holds rows. A block
runs with the shapes of its own trace and the numbers of the whole one, so a mean still divides by all rows.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ...compiler.errors import Unsupported

# The merge of the blocks' results, for each primitive that can turn rows into a total.
_MERGES = {
    **dict.fromkeys(("conv_general_dilated", "dot_general", "reduce_sum", "scatter-add"), jnp.add),
    "reduce_and": jnp.logical_and,
    "reduce_max": jnp.maximum,
    "reduce_min": jnp.minimum,
    "reduce_or": jnp.logical_or,
    "reduce_prod": jnp.multiply,
}
_REARRANGEMENTS = ("broadcast_in_dim", "iota", "slice", "squeeze", "transpose")
# These can have the shapes of an elementwise function without being one.
_MIXING = ("dynamic_slice", "dynamic_update_slice", "fft", "random_bits", "scan", "while")
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_RELATES_ROWS = "a slice, an index, a join, a loop or a draw that relates different rows"


class _Operation(NamedTuple):
    primitive: Any
    params: dict[str, Any]
    inputs: list[int]
    outputs: list[int]


class FlatTrace:
    """The operations of a function, with calls inlined and values numbered; its arguments come first."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        traced, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self.types: list[Any] = []
        self.constants: dict[int, Any] = {}
        self.operations: list[_Operation] = []
        self.results = self._inline(traced, [self._number(each) for each in traced.in_avals])
        self.result_tree = jax.tree.structure(results)

    def _number(self, kind: Any, constant: Any = None) -> int:
        if constant is not None:
            self.constants[len(self.types)] = constant
        self.types.append(kind)
        return len(self.types) - 1

    def _inline(self, traced: Any, inputs: Sequence[int]) -> list[int]:
        jaxpr = traced.jaxpr
        numbers = dict(zip(jaxpr.invars, inputs))
        numbers |= {each: self._number(each.aval, value) for each, value in zip(jaxpr.constvars, traced.consts)}

        def read(atom: Any) -> int:
            return self._number(atom.aval, atom.val) if isinstance(atom, Literal) else numbers[atom]

        for each in jaxpr.eqns:
            given = [read(atom) for atom in each.invars]
            if each.primitive.name in _CALLS:
                outputs = self._inline(each.params[_CALLS[each.primitive.name]], given)
            else:
                outputs = [self._number(output.aval) for output in each.outvars]
                self.operations.append(_Operation(each.primitive, each.params, given, outputs))
            numbers.update(zip(each.outvars, outputs))
        return [read(atom) for atom in jaxpr.outvars]

    @property
    def largest(self) -> int:
        """The bytes of the largest value that is computed."""
        kinds = (self.types[output] for each in self.operations for output in each.outputs)
        return max((math.prod(each.shape) * each.dtype.itemsize for each in kinds), default=0)


class Split:
    """``trace_for(rows)`` traces ``function(fixed, arrays)``, whose arrays have the rows first.

    A total that flows back into the rows, as a batch statistic does, costs one more pass over them.
    """

    def __init__(self, trace_for: Callable[[int], FlatTrace], rows: int, block_count: int) -> None:
        self._rows, self._whole = rows, trace_for(rows)
        self.blocks = list(itertools.pairwise(rows * place // block_count for place in range(block_count + 1)))
        self._traces = {size: trace_for(size) for size in {stop - start for start, stop in self.blocks}}
        for size, trace in self._traces.items():
            self._axes = self._row_axes(trace, size)
        if not self._axes.keys().isdisjoint(self._whole.results):
            raise Unsupported("an update that has an entry for each row")
        self._passes: list[list[_Operation]] = []
        depths: dict[int, int] = {}
        for each in self._whole.operations:
            depth = max((depths.get(number, 0) for number in each.inputs), default=0)
            if self._is_total(each):
                self._passes += [[]] if depth == len(self._passes) else []
                self._passes[depth].append(each)
                depth += 1
            depths.update(dict.fromkeys(each.outputs, depth))
        self._add_block = jax.jit(self._with_block, static_argnums=0)
        self._finish = jax.jit(lambda known: self._evaluate(self._whole.results, known, self._whole, 0))

    def __call__(self, fixed: Any, read: Callable[[int, int], Sequence[Any]]) -> Any:
        known = dict(enumerate(jax.tree.leaves(fixed)))
        first_array = len(known)
        for number in range(len(self._passes)):
            totals = None
            for start, stop in self.blocks:
                arrays = dict(enumerate(read(start, stop), first_array))
                jax.block_until_ready(totals)  # One block is read ahead, and no more pile up.
                totals = self._add_block((number, stop - start), known | arrays, start, totals)
            known |= totals or {}
        return jax.tree.unflatten(self._whole.result_tree, self._finish(known))

    def listing(self) -> str:
        totals = (
            f"pass {number}: {', '.join(each.primitive.name for each in found)}"
            for number, found in enumerate(self._passes, 1)
        )
        return "\n".join([f"# The totals over {len(self.blocks)} blocks of rows", *totals])

    def _row_axes(self, block: FlatTrace, size: int) -> dict[int, int]:
        names = ([each.primitive for each in trace.operations] for trace in (self._whole, block))
        if next(names) != next(names):
            raise Unsupported(_RELATES_ROWS)
        axes = {}
        for number, (whole, part) in enumerate(zip(self._whole.types, block.types)):
            if found := [axis for axis, (a, b) in enumerate(zip(whole.shape, part.shape)) if a != b]:
                axis = axes[number] = found[0]
                is_proportional = whole.shape[axis] * size == part.shape[axis] * self._rows
                if len(found) > 1 or not is_proportional or number in block.constants:
                    raise Unsupported(_RELATES_ROWS)
        return axes

    def _is_total(self, operation: _Operation) -> bool:
        """Whether an operation merges rows. If it does not, it must keep each row to itself."""
        name = operation.primitive.name
        given, made = ([self._axes.get(each) for each in side] for side in (operation.inputs, operation.outputs))
        if all(axis is None for axis in (*given, *made)):
            return False
        is_total = made[0] is None and name in _MERGES
        if name == "conv_general_dilated":  # Rows may be images or channels, but not pixels.
            is_exact = all(
                axis is None or axis in spec[:2] for axis, spec in zip(given, operation.params["dimension_numbers"])
            )
        else:
            is_exact = is_total or (None not in made and self._keeps_rows_apart(operation, given, made))
        if not is_exact:
            raise Unsupported(f"{name} along the rows")
        return is_total

    def _keeps_rows_apart(self, operation: _Operation, given: Sequence[Any], made: Sequence[Any]) -> bool:
        name, params = operation.primitive.name, operation.params
        shapes = [self._whole.types[each].shape for each in (*operation.inputs, *operation.outputs)]
        if name == "reshape":
            return math.prod(shapes[0][: given[0]]) == math.prod(shapes[-1][: made[0]])
        if name == "pad":
            return given[0] is not None and not any(params["padding_config"][given[0]])
        if name == "gather":
            return given[0] is None or given[1] is None
        if name.startswith("scatter"):
            return given[1] is None and given[2] is not None
        if name in _REARRANGEMENTS or name in _MERGES:
            return True
        along = [params[key] for key in ("axis", "axes", "dimension", "dimensions") if key in params]
        if along:
            return set(given).isdisjoint(np.hstack(along).tolist())
        return name not in _MIXING and all(_broadcasts(each, shapes[-1]) for each in shapes)

    def _with_block(self, which: tuple[int, int], known: dict[int, Any], start: Any, totals: Any) -> dict[int, Any]:
        operations = self._passes[which[0]]
        numbers = [each.outputs[0] for each in operations]
        parts = self._evaluate(numbers, known, self._traces[which[1]], start)
        # Sums of very many blocks would lose digits in float32.
        parts = [each.astype("float64") if each.dtype.kind == "f" else each for each in parts]
        if totals is not None:
            parts = [
                _MERGES[each.primitive.name](totals[each.outputs[0]], part) for each, part in zip(operations, parts)
            ]
        return dict(zip(numbers, parts))

    def _evaluate(self, wanted: Sequence[int], known: dict[int, Any], shapes: FlatTrace, start: Any) -> list[Any]:
        values = self._whole.constants | {
            number: each.astype(shapes.types[number].dtype) for number, each in known.items()
        }
        for each in reversed(list(_needed(shapes.operations, wanted, values))):
            inputs, name = [values[number] for number in each.inputs], each.primitive.name
            if name == "scatter-add" and each.outputs[0] not in self._axes and each.inputs[2] in self._axes:
                inputs[0] = jnp.where(start == 0, inputs[0], jnp.zeros_like(inputs[0]))  # It counts once.
            results = each.primitive.bind(*inputs, **each.params)
            if name == "iota" and self._axes.get(each.outputs[0], -1) == each.params["dimension"]:
                each_row = self._whole.types[each.outputs[0]].shape[each.params["dimension"]] // self._rows
                results = results + (start * each_row).astype(results.dtype)
            values.update(zip(each.outputs, results if each.primitive.multiple_results else [results]))
        return [values[number] for number in wanted]


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return not shape or (len(shape) == len(to) and all(length in (1, wanted) for length, wanted in zip(shape, to)))


def _needed(operations: Sequence[_Operation], wanted: Sequence[int], known: Any) -> Iterator[_Operation]:
    """The operations behind some values, last first."""
    missing = set(wanted) - known.keys()
    for each in reversed(operations):
        if not missing.isdisjoint(each.outputs):
            missing |= set(each.inputs) - known.keys()
            yield each

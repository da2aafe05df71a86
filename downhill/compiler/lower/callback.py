"""What no rule can restate runs by the op's own ``perform``, from within the schedule."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from ...symbolic.graph.perform import destroyed_inputs, detached, inferred_shapes, new_performer, title_of, true_ndims
from ...symbolic.library import Apply, Constant, Variable
from ..errors import Unsupported
from ..ir.callback import Argument, Objects, Site
from ..ir.nodes import Node, Output
from ..ir.sizes import Dim, Shape
from . import opaque
from .dynamic_sizes import add_call, require_outside_loops
from .lowering import ANY_OTHER, Lowered, Lowering, Result, SparseRows, rule
from .opaque import Opaque, is_native

_ALL_ENTRIES = 2**40  # The pointers of a sparse input say how far its other arrays are read.


def _sparse(value: SparseRows, variable: Variable) -> Opaque:
    is_transposed, wanted = value.is_transposed, variable.type.format

    def make(objects: Objects, pointers: np.ndarray, indices: np.ndarray, data: np.ndarray, row: np.ndarray) -> Any:
        span = slice(pointers[0], pointers[-1])
        parts = data[span].copy(), indices[span].copy(), pointers - pointers[0]
        matrix = scipy.sparse.csr_matrix(parts, shape=(len(pointers) - 1, len(row)))
        return (matrix.T if is_transposed else matrix).asformat(wanted)

    shapes = (value.rows + 1,), (_ALL_ENTRIES,), (_ALL_ENTRIES,), (value.columns,)
    return Opaque(make, tuple(zip((*value.parts, value.parts[0]), shapes)))


def _slice(low: Lowering, value: slice) -> Opaque:
    bounds = value.start, value.stop, value.step
    is_given = [each is not None for each in bounds]

    def make(objects: Objects, *numbers: np.ndarray) -> slice:
        return slice(*(int(number) if wanted else None for number, wanted in zip(numbers, is_given)))

    return Opaque(make, tuple((low.build.dense(low.build.scalar(each or 0, "int64")), ()) for each in bounds))


def as_object(low: Lowering, value: Result, variable: Variable) -> Opaque:
    """How Python gets the value."""
    if isinstance(value, Opaque):
        return value
    if isinstance(variable, Constant) or value is None:
        return opaque.literal(getattr(variable, "data", None))
    if isinstance(value, SparseRows):
        return _sparse(value, variable)
    if isinstance(value, slice):
        return _slice(low, value)
    node = low.build.dense(low.tensor(value, variable))
    return Opaque(_number if opaque.is_scalar_type(variable) else opaque.copied, ((node, node.shape),))


def _number(objects: Objects, view: np.ndarray) -> Any:
    return view[()]


def _known_lengths(low: Lowering, node: Apply, args: Sequence[Result]) -> list[list[Dim | None] | None]:
    """The shape of each output that has one, with None for the lengths that only its value will tell."""
    if ndims := true_ndims(node):
        return [[None] * ndim for ndim in ndims]
    own = detached(node)
    inner = low.inner(own.inputs, args)
    shapes: list[list[Dim | None] | None] = []
    for output, inferred in zip(own.outputs, inferred_shapes(own)):
        declared = () if opaque.is_scalar_type(output) else getattr(output.type, "shape", None)
        shapes.append(None if declared is None else list(declared))
        for axis, length in enumerate(inferred or ()):
            if declared and declared[axis] is None and length is not None:
                shapes[-1][axis] = inner.foreseen_length(length)  # type: ignore[index]
    return shapes


def _key_of(value: Result, variable: Variable) -> Hashable:
    if isinstance(variable, Constant):
        return variable.signature() if is_native(variable) else variable
    return (
        (value.shape, *value.flat) if isinstance(value, np.ndarray) else variable if isinstance(value, slice) else value
    )


@rule(ANY_OTHER)
def _call(low: Lowering, node: Apply, *args: Result) -> Lowered:
    if "Elemwise" in low.build.outside.within:  # A part of an elementwise op, which is called as a whole.
        raise Unsupported(title_of(node.op))
    made = low.build.outside.made
    key = node.op, *(each.type for each in node.outputs), *map(_key_of, args, node.inputs)
    if key not in made:
        made[key] = _new_call(low, node, args)
    call, results = made[key]
    if call not in low.build.outside.measures:
        low.build.checks[call] = None
    return results


def _new_call(low: Lowering, node: Apply, args: Sequence[Result]) -> tuple[Node, list[Result]]:
    build, outside, destroyed = low.build, low.build.outside, destroyed_inputs(node.op)
    given = [as_object(low, *pair) for pair in zip(args, node.inputs)]
    given = [opaque.expendable(each) if place in destroyed else each for place, each in enumerate(given)]
    parts = [part for each in given for part in each.parts]
    known = _known_lengths(low, node, args)
    if any(is_native(each) and None in (shape or ()) for each, shape in zip(node.outputs, known)):
        _require_settled_shapes(low, parts)
    is_array = [
        is_native(each) and (outside.may_measure or None not in (shape or ()))
        for each, shape in zip(node.outputs, known)
    ]
    site = Site(title_of(node.op), [Argument(len(each.parts), each.make) for each in given])
    site.new_function = functools.partial(new_performer, node)
    site.results = [
        (each.type.dtype, len(shape or ())) if wanted else None
        for each, shape, wanted in zip(node.outputs, known, is_array)
    ]
    site.measured = [
        (place, axis) for place, shape in enumerate(known) if is_array[place]
        for axis, length in enumerate(shape or ()) if length is None
    ]  # fmt: skip
    if site.measured:
        site.first_measure = len(outside.lengths)
    shapes: list[Shape] = [
        tuple(outside.next_length() if each is None else each for each in shape or ()) if wanted else ()
        for shape, wanted in zip(known, is_array)
    ]
    call = add_call(build, site, parts, shapes)
    results: list[Result] = []
    for place, (output, shape) in enumerate(zip(node.outputs, shapes)):
        stored = tuple(build.length(length) for length in shape if length != 1)
        array = build.add(Output((call,), stored, output.type.dtype if is_array[place] else "int64", place))
        results.append(
            build.reshape(array, shape) if is_array[place] else opaque.left_by_call(array, _whole(known[place]))
        )
    return call, results


def _require_settled_shapes(low: Lowering, parts: Sequence[tuple[Node, Shape]]) -> None:
    """Only a value that stays in Python can have another shape in a branch, and none at each step of a loop."""
    if low.build.outside.may_measure or "Scan" in low.build.outside.within:
        require_outside_loops(low.build, [part for part, _ in parts])


def _whole(shape: Sequence[Dim | None] | None) -> Shape | None:
    return None if shape is None or None in shape else tuple(each for each in shape if each is not None)


def hand_over(low: Lowering, value: Result, variable: Variable, target: int) -> None:
    """For an update that cannot be written in place: the engine gives the shared variable a new value."""
    given = opaque.expendable(as_object(low, value, variable))
    add_call(low.build, Site("an update", [Argument(len(given.parts), given.make)], target=target), given.parts)

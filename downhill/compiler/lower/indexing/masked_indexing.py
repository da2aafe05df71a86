"""Reading and writing under a mask, or by indices that a mask has selected, without moving any element."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....symbolic.library import Apply
from ...ir.builder import Builder
from ...ir.nodes import Node
from ...ir.sizes import count, fixed
from ..lowering import Array, Lowered, Lowering, Result, SparseRows, rule, shortcut
from ..opaque import Opaque
from .masked import Counts, Masked, counts
from .nonzero import flat, true_places
from .padded import places_of, sliced_mask
from .ragged import Ragged
from .selection import Entry, Selection, constant_mask, read, write
from .subtensor import index_of

_ALL = slice(None)


class _Dense(NamedTuple):
    """An index of all entries, of whose result ``mask`` selects along ``axis``."""

    array: Node
    entries: list[Entry]
    mask: Node
    axis: int
    has_repeats: bool = False


def _is_array(entry: object) -> bool:
    return isinstance(entry, Masked) or (isinstance(entry, Node) and bool(entry.shape))


def _is_mask(entry: object) -> bool:
    values = entry.values if isinstance(entry, Masked) else entry
    return isinstance(values, Node) and values.dtype == "bool"


def _with_masks_for_places(index: list[Any]) -> list[Any]:
    """``x[mask.nonzero()]`` is ``x[mask]``, if the shapes agree."""
    for start, entry in enumerate(index):
        if isinstance(entry, Masked) and entry.places_in:
            mask = entry.places_in[0]
            end = start + len(mask.shape)
            if [getattr(each, "places_in", None) for each in index[start:end]] == [
                (mask, a) for a in range(end - start)
            ]:
                return [*index[:start], mask, *index[end:]]
    return index


def _under_mask(build: Builder, x: Node | Masked, index: list[Any], place: int) -> _Dense | None:
    entry = index[place]
    if isinstance(x, Masked) or isinstance(entry, Masked):
        is_nested = isinstance(x, Masked) and isinstance(entry, Masked) and len(entry.values.shape) == 1
        if not (is_nested and isinstance(x, Masked) and (x.mask, x.axis) == (entry.mask, place)):
            return None
        x, entry = x.values, entry.over(build, False)
    elif not entry.shape or 0 in entry.shape or constant_mask(entry) is not None:
        return None
    end = place + len(entry.shape)
    for length, masked in zip(x.shape[place:], entry.shape):
        build.same(length, masked, "a boolean mask")
    merged = build.reshape(x, [*x.shape[:place], count(x.shape[place:end]), *x.shape[end:]])
    return _Dense(merged, [*index[:place], _ALL, *index[place + 1 :]], flat(build, entry), place)


def _by_selected(build: Builder, x: Node | Masked, index: list[Any]) -> _Dense | None:
    """Indices that are left out may be out of range, so they are taken to be zero."""
    arrays = [each for each in index if _is_array(each)]
    first, array = arrays[0], x.values if isinstance(x, Masked) else x
    if not all(isinstance(each, Masked) and (each.mask, len(each.values.shape)) == (first.mask, 1) for each in arrays):
        return None
    plain: list[Any] = [each.over(build, 0) if isinstance(each, Masked) else each for each in index]
    is_in_order = False
    if isinstance(x, Masked):
        is_in_order = x.mask is first.mask and getattr(index[x.axis], "is_counting", False)
        if not is_in_order and (build.outside.may_measure or not isinstance(index[x.axis], Masked)):
            return None
        entry = plain[x.axis]
        plain[x.axis] = build.position(x.mask.shape, 0) if is_in_order else places_of(build, x.mask, entry, first.mask)
    if 0 in array.shape:
        return None
    return _Dense(array, plain, first.mask, Selection(build, array, plain).place, not is_in_order)


def _step_of(entry: slice) -> int:
    return 1 if entry.step is None else fixed(entry.step)


def _dense(low: Lowering, node: Apply, x: Result, args: Sequence[Result], first: int) -> _Dense | None:
    has_mask = any(getattr(each.type, "dtype", "") == "bool" for each in node.inputs[first:])
    if isinstance(x, (Opaque, SparseRows)) or not (has_mask or any(isinstance(each, Masked) for each in (x, *args))):
        return None
    build, x = low.build, x if isinstance(x, Masked) else low.tensor(x, node.inputs[0])
    shape = (x.values if isinstance(x, Masked) else x).shape
    entries: list[Any] = [each if isinstance(each, Masked) else low.settled(each) for each in args]
    given: list[Any] = index_of(low, node, entries, first)
    if any(each is None for each in given):
        return None
    index = _with_masks_for_places(given)
    masks = [place for place, each in enumerate(index) if _is_mask(each)]
    is_alone = len(masks) == 1 and all(isinstance(each, slice) for each in index if not _is_mask(each))
    if is_alone and (index is given or shape[masks[0] :][: len(index[masks[0]].shape)] == index[masks[0]].shape):
        return _under_mask(build, x, index, masks[0])
    if any(map(_is_mask, given)):
        return None
    index = [*given, *[_ALL] * (len(shape) - len(given))]
    if any(map(_is_array, index)):
        return _by_selected(build, x, index)
    if not isinstance(x, Masked) or any(isinstance(each, Node) for each in index):
        return None
    if (entry := index[x.axis]) in (_ALL, slice(None, None, -1)):
        mask = read(build, x.mask, [entry])
    elif not build.outside.may_measure and isinstance(entry, slice) and (step := _step_of(entry)) > 0:
        mask, index[x.axis] = sliced_mask(build, x.mask, entry.start, entry.stop, step), _ALL
    else:
        return None
    return _Dense(x.values, index, mask, sum(isinstance(each, slice) for each in index[: x.axis]))


@shortcut("Subtensor", "AdvancedSubtensor", is_first=True)
def _read(low: Lowering, node: Apply, x: Result, *args: Result) -> Lowered:
    if isinstance(x, Ragged):
        return x.read(low.build, index_of(low, node, list(map(low.settled, args)), 1))
    if isinstance(x, Counts):
        index: list[Any] = index_of(low, node, list(map(low.settled, args)), 1)
        parts = [
            part
            for each in index
            for part in ((each.start, each.stop, each.step) if isinstance(each, slice) else [each])
        ]
        return counts(x.items[tuple(index)]) if all(isinstance(part, int | None) for part in parts) else None
    dense = _dense(low, node, x, args, 1)
    return dense and Masked(read(low.build, dense.array, dense.entries), dense.mask, dense.axis)


@shortcut("IncSubtensor", "AdvancedIncSubtensor", is_first=True)
def _write(low: Lowering, node: Apply, x: Result, values: Result, *args: Result) -> Lowered:
    build, adds = low.build, not node.op.set_instead_of_inc
    dense = _dense(low, node, x, args, 2)
    if dense is None or (dense.has_repeats and (not adds or getattr(node.op, "ignore_duplicates", False))):
        return None
    old = read(build, dense.array, dense.entries)
    new = values.values if isinstance(values, Masked) else low.tensor(values, node.inputs[1])
    axis = dense.axis - (len(old.shape) - len(new.shape))
    if (
        (values.mask, values.axis) != (dense.mask, axis)
        if isinstance(values, Masked)
        else axis >= 0 and new.shape[axis] != 1
    ):
        return None
    chosen = Masked(build.broadcast(build.cast(new, old.dtype), old.shape), dense.mask, dense.axis)
    written = write(build, dense.array, dense.entries, chosen.over(build, 0 if adds else old), adds)
    if isinstance(x, Masked):
        return x.like(written)
    return build.reshape(written, low.tensor(x, node.inputs[0]).shape)


@shortcut("Nonzero", is_first=True)
def _places(low: Lowering, node: Apply, x: Result) -> Lowered:
    build = low.build
    mask = build.cast(low.tensor(x, node.inputs[0]), "bool")
    if 0 in mask.shape or constant_mask(mask) is not None:
        return None
    grids = [flat(build, build.position(mask.shape, axis)) for axis in range(len(mask.shape))]
    return [Masked(grid, flat(build, mask), places_in=(mask, axis)) for axis, grid in enumerate(grids)]


@rule("Nonzero")
def _nonzero(low: Lowering, node: Apply, x: Array) -> Lowered:
    mask = low.build.cast(low.tensor(x, node.inputs[0]), "bool")
    known = constant_mask(mask)
    return true_places(low.build, mask) if known is None else [low.build.constant(each) for each in known.nonzero()]

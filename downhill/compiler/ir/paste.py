"""Shortens the chains of pastes that joins, slices and their gradients leave."""

from .builder import Builder
from .elementwise import Fn
from .nodes import Map, Node, Paste, View, is_map
from .sizes import Dim, Shape, now, total

_MOST_PIECES = 8


def _is_at_most(first: Dim, second: Dim) -> bool:
    """Whether that is so for every batch and at every step of a loop."""
    return isinstance(gap := second - first, int) and gap >= 0


def _misses(paste: Paste, starts: Shape, shape: Shape) -> bool:
    return any(
        _is_at_most(start + length, its_start) or _is_at_most(its_start + its_length, start)
        for start, length, its_start, its_length in zip(starts, shape, paste.starts, paste.args[0].shape)
    )


def read_paste(build: Builder, view: View) -> Node | None:
    """A view of the piece or of the background, if it reads a box that lies in only one of them."""
    source = view.base
    strides, rest = source.strides, now(view.offset)
    axes = [strides.index(stride) if stride != 0 and stride in strides else None for stride in view.strides]
    used = [axis for axis in axes if axis is not None]
    if len(set(used)) != sum(stride != 0 for stride in view.strides):
        return None
    starts: list[Dim] = []
    for stride in strides:
        start, rest = divmod(rest, now(stride))
        starts.append(start)
    box = tuple(view.shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(strides)))

    def lies_in(corner: Shape, shape: Shape) -> bool:
        spans = zip(starts, box, corner, shape)
        return all(
            _is_at_most(low, at) and (_is_at_most(at + n, low + size) or (at, n) == (low, 1))
            for at, n, low, size in spans
        )

    if total(a * b for a, b in zip(starts, strides)) != view.offset or not lies_in((0,) * len(box), source.shape):
        return None
    while isinstance(source, Paste):
        if _misses(source, tuple(starts), box):
            source = source.args[1]
        elif lies_in(source.starts, source.args[0].shape):
            starts = [start - corner for start, corner in zip(starts, source.starts)]
            source = source.args[0]
        else:
            break
    if source is view.base:
        return None
    offset = source.offset + total(a * b for a, b in zip(starts, source.strides))
    return build.view(source.base, view.shape, offset, [0 if axis is None else source.strides[axis] for axis in axes])


def _is_into_zeros(x: Node) -> bool:
    return isinstance(x, Paste) and x.args[1].number == 0


def add_pastes(build: Builder, node: Map) -> Node | None:
    """Add a paste into zeros to one of the same window, or lay it over those that it does not meet."""
    if node.function is Fn.ADD:
        for new, old in (node.args[::-1], node.args):
            if isinstance(new, Paste) and _is_into_zeros(new) and (joined := _added(build, new, old, _MOST_PIECES)):
                return joined
    return None


def _added(build: Builder, new: Paste, old: Node, depth: int) -> Node | None:
    piece = new.args[0]
    if old.number == 0:
        return new
    if depth and is_map(old, Fn.ADD):
        for place, term in enumerate(old.args):
            if isinstance(term, Paste) and (joined := _added(build, new, term, depth - 1)):
                return build.map(Fn.ADD, joined, old.args[1 - place])
    if not (depth and isinstance(old, Paste)):
        return None
    if (old.starts, old.args[0].shape) == (new.starts, piece.shape):
        return build.paste(build.map(Fn.ADD, old.args[0], piece), old.starts, old.args[1])
    if _misses(old, new.starts, piece.shape) and (below := _added(build, new, old.args[1], depth - 1)):
        return build.paste(old.args[0], old.starts, below)
    return None

"""Concatenation, as pieces that are pasted into one array."""

from collections.abc import Sequence

from .builder import Builder
from .nodes import Node
from .sizes import Dim, total


def concatenate(build: Builder, pieces: Sequence[Node], axis: int, dtype: str) -> Node:
    shape = list(pieces[0].shape)
    for piece in pieces:
        shape = [a if i == axis else build.same(a, b, "a join") for i, (a, b) in enumerate(zip(shape, piece.shape))]
    if len(pieces) > 4:  # Each element tests every piece that is pasted over it, so many are joined as a tree.
        quarter = -(-len(pieces) // 4)
        groups = [pieces[start : start + quarter] for start in range(0, len(pieces), quarter)]
        pieces = [concatenate(build, group, axis, dtype) for group in groups]
    shape[axis] = total(piece.shape[axis] for piece in pieces)
    result = build.full(0, shape, dtype)
    starts: list[Dim] = [0] * len(shape)
    for piece in pieces:
        fitted = build.broadcast(piece, [*shape[:axis], piece.shape[axis], *shape[axis + 1 :]])
        result = build.paste(build.cast(fitted, dtype), starts, result)
        starts[axis] += piece.shape[axis]
    return result

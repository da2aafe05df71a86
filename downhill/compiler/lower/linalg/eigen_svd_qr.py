"""Eigenvalues, singular values and QR."""

import operator
from collections.abc import Sequence

from ...errors import Unsupported
from ...ir.builder import Builder
from ...ir.elementwise import Fn
from ...ir.linalg import QR, SVD, Decomposition, Eigh, Task
from ...ir.linalg_builder import Stacking, swapped
from ...ir.nodes import Node, Output
from ...ir.sizes import Shape
from .factorizations import by_substitution, cholesky, mirrored, only, side_of

_MOST_FOR_ROTATIONS = {"float32": 14_000, "float64": 40_000}  # Elements, beyond which LAPACK's blocks are faster.


def suits_rotations(build: Builder, a: Node) -> bool:
    return build.sizes.holds(operator.le, a.shape[-2] * a.shape[-1], _MOST_FOR_ROTATIONS[a.dtype])


def _parts(build: Builder, task: Task, a: Node, shapes: Sequence[Shape]) -> list[Node]:
    if 0 in a.shape[-2:]:
        raise Unsupported("a decomposition of an empty matrix")
    a = build.cast(a, "float64") if getattr(task, "by_rotations", False) else a
    stacking = Stacking(build, a)
    node = build.add(
        Decomposition(stacking.stacks, (stacking.height, build.sizes.minimum(*a.shape[-2:])), a.dtype, task)
    )
    outputs = (Output((node,), (stacking.height, *shape), a.dtype, index) for index, shape in enumerate(shapes))
    return [stacking.unstacked(build.add(each)) for each in outputs]


def eigensystem(build: Builder, task: Eigh, a: Node, metric: Node | None = None) -> list[Node]:
    """The values, and the vectors as columns. With a ``metric``, those of the generalized problem."""
    side = side_of(build, a, "eigh")
    if metric is None:
        values, vectors = _parts(build, task, a, [(side,), (side, side)])
        return [values, swapped(build, vectors)]
    a, metric = (swapped(build, each) if task.is_upper else each for each in (a, metric))
    build.same(side, metric.shape[-1], "eigh of two matrices")
    solve = by_substitution(build, cholesky(build, metric), is_upper=False)
    values, vectors = eigensystem(build, task, solve(swapped(build, solve(mirrored(build, a), False)), False))
    return [values, solve(vectors, True)]


def singular_system(build: Builder, a: Node, is_full: bool, has_any_signs: bool) -> list[Node]:
    """As ``numpy.linalg.svd`` has it."""
    rows, columns = a.shape[-2:]
    by_rotations = has_any_signs and suits_rotations(build, a)
    if by_rotations and build.sizes.holds(operator.lt, rows, columns):
        left, values, right = singular_system(build, swapped(build, a), is_full, has_any_signs)
        return [swapped(build, right), values, swapped(build, left)]
    rank = build.sizes.minimum(rows, columns)
    shapes = [(rank,), (rows if is_full else rank, rows), (columns, columns if is_full else rank)]
    values, left, right = _parts(build, SVD(is_full, by_rotations), a, shapes)
    return [swapped(build, left), values, swapped(build, right)]


def orthogonal_factors(build: Builder, a: Node, is_full: bool) -> list[Node]:
    rows, columns = a.shape[-2:]
    kept = rows if is_full else build.sizes.minimum(rows, columns)
    packed, q = (swapped(build, each) for each in _parts(build, QR(is_full), a, [(columns, rows), (kept, rows)]))
    r = build.view(packed.base, (*packed.shape[:-2], kept, columns), packed.offset, packed.strides)
    return [q, only(build, r, Fn.GREATER_EQUAL)]

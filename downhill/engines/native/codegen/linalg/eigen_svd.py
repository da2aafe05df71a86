"""Implicit QR: eigenvalues and singular values of small matrices, on which LAPACK spends most of its time in calls.

Householder reflections leave a diagonal and the line beside it, from the last row to the first. Givens rotations with
Wilkinson's shift then make that line vanish, from its first element on. Where they do not converge, LAPACK is called.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .....compiler.ir.linalg import Eigh
from .....compiler.plan.linalg import ImplicitQRCode
from ..frame import Buffer, Frame, Register, emit_code
from ..vector import Value
from .lapack import LapackCaller, decompose
from .row_operations import RowOperations, Rows, root
from .stacks import Matrix, copy_matrix, each_matrix

_ROUNDING, _NEGLIGIBLE = 2.0**-53, 2.0**-130  # The largest element is about one.
_MOST_STEPS_EACH = 30


@emit_code.register
def _emit(code: ImplicitQRCode, frame: Frame) -> None:
    with each_matrix(code, frame) as (place, (matrix,)):
        work = _ImplicitQR(frame, code, place)
        if isinstance(code.task, Eigh):
            work.eigensystem(matrix.swapped() if code.task.is_upper else matrix)
        else:
            work.singular_system(matrix)
        with frame.when(~work.is_good.get(), likely=False):
            decompose(LapackCaller(frame, code), matrix, place)


def _wilkinson_shift(near: Value, coupling: Value, far: Value) -> Value:
    """Of a symmetric matrix of two rows."""
    half_gap, square = (far - near) * 0.5, coupling * coupling
    return near - square / (half_gap + root(half_gap.fma(half_gap, square)).intrinsic("copysign", half_gap))


def _givens(kept: Value, removed: Value) -> tuple[Value, Value, Value]:
    """The cosine, the sine and the length. The division does not wait for the root."""
    square = removed.fma(removed, kept * kept)
    length, reciprocal = root(square), 1 / square
    return kept * reciprocal * length, removed * reciprocal * length, length


class _ImplicitQR(RowOperations):
    def __init__(self, frame: Frame, code: ImplicitQRCode, place: Value) -> None:
        self.height, self.side = frame.length(code.rows), frame.length(code.columns)
        super().__init__(frame, frame.buffer(1 + len(code.parts), "float64"), self.side)
        self.code, self.place, self.has_vectors = code, place, code.parts != (0,)
        self.is_good = Register(frame, frame.number(True, "bool"))
        self.diagonal, self.beside, self.spare = map(self.take(3, self.side + 1).row, range(3))

    def _result(self, part: int, size: Any) -> Buffer | None:
        parts = self.code.parts
        return self.frame.buffer(1 + parts.index(part), "float64").shifted(self.place * size) if part in parts else None

    def _diagonalize(self, scale: Value, step: Callable[[Value, Value], None], ends_at_zero: bool) -> None:
        """``step`` gets the first block that is not yet diagonal."""
        frame, diagonal, beside = self.frame, self.diagonal, self.beside
        first, steps = Register(frame, frame.number(0)), Register(frame, frame.number(0))
        self.is_good.set(scale > 0)
        with frame.repeat_while(lambda: (first.get() < self.side - 1) & self.is_good.get()):
            last = Register(frame, first.get())

            def is_coupled() -> Value:
                i = last.get()
                size = abs(diagonal.load(i))
                limit = (size + abs(diagonal.load(i + 1))).fma(_ROUNDING, _NEGLIGIBLE)
                goes_on = (i < self.side - 1) & ~(abs(beside.load(i)) <= limit)
                return goes_on & ((i == first.get()) | ~(size <= _ROUNDING)) if ends_at_zero else goes_on

            with frame.repeat_while(is_coupled):
                last.set(last.get() + 1)
            with frame.when(last.get() > first.get()):
                step(first.get(), last.get())
                steps.set(steps.get() + 1)
                self.is_good.set(steps.get() < _MOST_STEPS_EACH * self.side)
            first.set(first.get() + (last.get() == first.get()).cast("int64"))

    @contextmanager
    def _in_order(self, key: Callable[[Value], Value]) -> Iterator[tuple[Value, Value]]:
        """Each place on the diagonal, and its rank."""
        frame, numbers = self.frame, self.frame.number(range(self.lanes))
        with frame.loop(0, self.side) as i:
            ours, before = key(self.diagonal.load(i)), Register(frame, numbers * 0)
            with frame.loop(0, self.side, self.lanes) as at:
                theirs = key(self.diagonal.load(at, self.lanes))
                precedes = (theirs < ours) | ((theirs == ours) & (numbers < i - at))
                before.set(before.get() + (precedes & (numbers < self.side - at)).cast("int64"))
            yield i, before.get().reduce_lanes(operator.add)

    # Eigenvalues.

    def eigensystem(self, lower: Matrix) -> None:
        frame, side, a = self.frame, self.side, self.take(self.side, self.side)
        with frame.loop(0, side) as i, frame.loop(0, i + 1) as j:
            a.row(i).store(j, element := lower.at(i, j))
            a.row(j).store(i, element)
        scale = self.normalize(a, side)
        self._tridiagonalize(a)
        vectors = self.identity(side) if self.has_vectors else None
        if vectors:
            with self.backwards(2, side) as i:
                self.reflect(vectors, a.row(i), i, side, self.spare)
        self._diagonalize(scale, functools.partial(self._qr_step, vectors=vectors), ends_at_zero=False)
        with self._in_order(lambda value: value) as (i, rank):
            if values := self._result(0, side):
                values.store(rank, self.diagonal.load(i) * scale)
            if vectors and (result := self._result(1, side * side)):
                self.copy_row(vectors.row(i), result.shifted(rank * side), side, 1)

    def _tridiagonalize(self, a: Rows) -> None:
        """Each row is left with its reflection."""
        with self.backwards(1, self.side) as i:
            u, pulled = a.row(i), self.spare
            self.diagonal.store(i, u.load(i))
            self.beside.store(i - 1, self.householder(u, i))
            self.combine(pulled, u, a, i, i)
            along = self.dot(u, pulled, i) * -0.5
            self.compute(pulled, i, lambda ours, theirs: theirs.fma(along, ours), pulled, u)
            self.subtract(a, i, i, (u, pulled), (pulled, u))
        self.diagonal.store(0, a.memory.load(0))

    def _qr_step(self, first: Value, last: Value, vectors: Rows | None) -> None:
        """Chases a bulge from the end of a block to its start. Each rotation waits for the last, so roots are late."""
        frame, diagonal, beside = self.frame, self.diagonal, self.beside
        shift = _wilkinson_shift(diagonal.load(first), beside.load(first), diagonal.load(first + 1))
        pivot = Register(frame, diagonal.load(last) - shift)
        cosine, sine, moved = (Register(frame, frame.number(each, "float64")) for each in (1, 1, 0))
        with self.backwards(first, last) as i:
            bulge, edge, lead = sine.get() * beside.load(i), cosine.get() * beside.load(i), pivot.get()
            square, lower = bulge.fma(bulge, lead * lead), diagonal.load(i + 1) - moved.get()
            length, reciprocal = root(square), 1 / square
            mixed = bulge.fma(diagonal.load(i) - lower, (lead + lead) * edge)
            sine.set(bulge * reciprocal * length)
            cosine.set(lead * reciprocal * length)
            moved.set(bulge * mixed * reciprocal)
            pivot.set((lead * mixed).fma(reciprocal, -edge))
            beside.store(i + 1, length)
            diagonal.store(i + 1, lower + moved.get())
            if vectors:
                self.rotate(vectors.row(i), vectors.row(i + 1), self.side, cosine.get(), sine.get())
        diagonal.store(first, diagonal.load(first) - moved.get())
        beside.store(first, pivot.get())
        beside.store(last, frame.number(0, "float64"))

    # Singular values, of a matrix that is not wide.

    def singular_system(self, matrix: Matrix) -> None:
        frame, side, height, extra = self.frame, self.side, self.height, self.height - self.side
        a, columns = self.take(height, side), self.take(side, height)
        copy_matrix(frame, matrix, height, side, a.matrix())
        scale = self.normalize(a, height)
        self._bidiagonalize(a, columns)
        both = [self.identity(side) for _ in range(2 * self.has_vectors)]
        self._diagonalize(scale, functools.partial(self._golub_kahan_step, both=both), ends_at_zero=True)
        ordered = [self.take(side, side) for _ in both]
        with self._in_order(lambda value: -abs(value)) as (i, rank):
            value = self.diagonal.load(i)
            if values := self._result(0, side):
                values.store(rank, abs(value) * scale)
            for source, target, sign in zip(
                both, ordered, (frame.number(1, "float64").intrinsic("copysign", value), 1)
            ):
                self.copy_row(source.row(i), target.row(rank), side, sign)
        if result := self._result(2, side * side):
            right = both[1]
            copy_matrix(frame, ordered[1].matrix().swapped(), side, side, right.matrix())
            with frame.loop(2, side) as i:
                self.reflect(right, a.row(extra + i), i, side, self.spare)
            copy_matrix(frame, right.matrix(), side, side, Matrix(result, side, 1))
        if result := self._result(1, side * height):
            a.memory.clear(height * a.pitch)
            copy_matrix(frame, ordered[0].matrix().swapped(), side, side, a.matrix().from_corner(extra, 0))
            with frame.loop(0, side) as i:
                self.reflect(a, columns.row(i), i + extra + 1, side, self.spare)
            copy_matrix(frame, a.matrix().swapped(), side, height, Matrix(result, height, 1))

    def _bidiagonalize(self, a: Rows, columns: Rows) -> None:
        """In the last rows, which are left with the reflections from the right. ``columns`` gets the others."""
        with self.backwards(0, self.side) as i:
            row, u = i + (self.height - self.side), columns.row(i)
            with self.frame.loop(0, row + 1) as number:
                u.store(number, a.row(number).load(i))
            self.diagonal.store(i, self.householder(u, row + 1))
            with self.frame.when(i > 0):
                self.reflect(a, u, row + 1, i, self.spare)
                self.beside.store(i - 1, self.householder(v := a.row(row), i))
                with self.frame.loop(0, row) as number:
                    along = -self.dot(other := a.row(number), v, i)
                    self.compute(other, i, lambda ours, theirs: theirs.fma(along, ours), other, v)

    def _golub_kahan_step(self, first: Value, last: Value, both: list[Rows]) -> None:
        with self.frame.builder.if_else((abs(self.diagonal.load(last)) <= _ROUNDING).llvm) as (at_zero, otherwise):
            with at_zero:
                self._clear_row(first, last, both[:1])
            with otherwise:
                self._chase_bulge(first, last, both)

    def _clear_row(self, first: Value, last: Value, left: list[Rows]) -> None:
        """No shift would get past a zero on the diagonal, but the rest of its row can be rotated away."""
        frame, diagonal, beside = self.frame, self.diagonal, self.beside
        stays, spills = (Register(frame, frame.number(each, "float64")) for each in (0, 1))
        diagonal.store(last, stays.get())
        with self.backwards(first, last) as i:
            cosine, sine, length = _givens(diagonal.load(i), spills.get() * beside.load(i))
            beside.store(i, stays.get() * beside.load(i))
            diagonal.store(i, length)
            stays.set(cosine)
            spills.set(-sine)
            for rows in left:
                self.rotate(rows.row(last), rows.row(i), self.side, cosine, sine)

    def _chase_bulge(self, first: Value, last: Value, both: list[Rows]) -> None:
        frame, diagonal, beside = self.frame, self.diagonal, self.beside
        near, coupling, far, top = (
            diagonal.load(first),
            beside.load(first),
            diagonal.load(first + 1),
            diagonal.load(last),
        )
        shift = _wilkinson_shift(near * near, near * coupling, far.fma(far, coupling * coupling))
        lead, corner = Register(frame, top.fma(top, -shift)), Register(frame, top)
        stays, spills = Register(frame, frame.number(1, "float64")), Register(frame, top)
        with self.backwards(first, last) as i:
            edge, following = stays.get() * beside.load(i), diagonal.load(i)
            cosine, sine, length = right = _givens(lead.get(), spills.get() * beside.load(i))
            beside.store(i + 1, length)
            kept, removed = cosine.fma(corner.get(), sine * edge), sine * following
            edge, following = cosine.fma(edge, -sine * corner.get()), cosine * following
            cosine, sine, length = left = _givens(kept, removed)
            diagonal.store(i + 1, length)
            lead.set(cosine.fma(edge, sine * following))
            corner.set(cosine.fma(following, -sine * edge))
            stays.set(cosine)
            spills.set(sine)
            for rows, (cosine, sine, _) in zip(both, (left, right)):
                self.rotate(rows.row(i), rows.row(i + 1), self.side, cosine, sine)
        diagonal.store(first, corner.get())
        beside.store(first, lead.get())
        beside.store(last, frame.number(0, "float64"))

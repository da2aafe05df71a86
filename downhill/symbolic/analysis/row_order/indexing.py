"""What reading and writing by index do to the labels."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ...graph.traversal import constant_scalar
from ...library import AnyVariable, Apply, Variable
from ...ops import Trait, index_of, producer
from ..shapes import Unknown
from .axes import (
    FIXED,
    FREE,
    Axes,
    Axis,
    Flow,
    Ordered,
    RowAxis,
    broadcast,
    has_rows,
    meet,
    ndim_of,
    refuse_rows,
    rule,
    tolerant,
)


def _sliced(flow: Flow, source: Variable, place: int, entry: slice) -> range | None:
    """The places that a slice picks along an axis, if they are known."""
    try:
        parts = (entry.start, entry.stop, entry.step)
        bounds = [int(flow.lengths.value(part)) if isinstance(part, AnyVariable) else part for part in parts]
        return range(flow.lengths.shape(source)[place])[slice(*bounds)]
    except Unknown:
        return None


def _operands(variable: Variable, kind: str) -> Iterator[tuple[Variable, ...]]:
    """Both orders of the two operands of a sum or a product."""
    if producer(variable) == kind and len(variable.owner.inputs) == 2:
        yield from itertools.permutations(variable.owner.inputs)


class _Selection:
    """The labels of what an index picks from ``source``, and those that ``source`` must then have."""

    def __init__(self, flow: Flow, source: Variable, entries: Sequence[Any], takes_rows: bool = False) -> None:
        self._flow, self._source, self._takes_rows = flow, source, takes_rows
        self.source = list(flow[source])
        self.whole: list[int | None] = []  # For each plain axis of the result, the source's axis if it is all there.
        self.finds_rows = False
        self._arrays: list[Axes] = []
        self._counts: list[tuple[int, Variable]] = []
        plain: list[Axis] = []
        standing, place = [], 0
        for entry in entries:
            if entry is None or isinstance(entry, slice):
                is_whole = entry is not None and self._is_whole(entry, place)
                plain.append(FREE if entry is None else self.source[place])
                self.whole.append(place if is_whole else None)
                if entry is not None and not is_whole:
                    self._cut(place)
                place += entry is not None
            else:
                standing.append(len(plain))
                place += self._pick(entry, place)
        plain += self.source[place:]
        self.whole += range(place, len(self.source))
        self._follow_counts()
        self.picked = broadcast(*self._arrays)
        # NumPy puts the indexed axes first, unless they stand together.
        self.at = standing[0] if len(set(standing)) == 1 else 0
        self.result = (*plain[: self.at], *self.picked, *plain[self.at :])

    def _is_whole(self, entry: slice, place: int) -> bool:
        for part in (entry.start, entry.stop, entry.step):
            if isinstance(part, AnyVariable):
                self._flow.require_indifferent(part)
        label = self.source[place]
        if entry == slice(None) or not (isinstance(label, RowAxis) or (label is FREE and self._takes_rows)):
            return entry == slice(None)
        picked = _sliced(self._flow, self._source, place, entry)
        return picked is not None and picked == range(self._flow.lengths.shape(self._source)[place])

    def _cut(self, place: int) -> None:
        refuse_rows([self.source[place]])
        self.source[place] = FIXED

    def _pick(self, entry: Any, place: int) -> int:
        """Take in a number or an array, and say how many axes it indexes."""
        flow = self._flow
        if isinstance(entry, AnyVariable) and entry.type.dtype == "bool":
            covered = slice(place, place + entry.ndim)
            self.source[covered] = axes = broadcast(tuple(self.source[covered]), flow[entry])
            self._arrays.append((flow.selected_by(entry) if has_rows(axes) else FIXED,))
            self.finds_rows |= has_rows(axes)
            return entry.ndim
        own, target = flow.places.get(entry, (None, None))
        if own is not None and target is not None:
            self.source[place], self.finds_rows = meet(self.source[place], target), True
            self._arrays.append(own)
        elif own is not None:
            self._counts.append((place, entry))
        elif (found := self._within_flattened_rows(entry, self.source[place])) is not None:
            self._arrays.append(found)
            self.finds_rows = True
        else:
            self._arrays.append(flow[entry] if isinstance(entry, AnyVariable) else ())
            self._cut(place)
        return 1

    def _within_flattened_rows(self, entry: Any, label: Axis) -> Axes | None:
        """The labels of an index ``arange(rows) * width + column`` into rows of that width, laid end to end."""
        flow = self._flow
        if not isinstance(label, RowAxis) or not isinstance(entry, AnyVariable) or entry.ndim != 1:
            return None
        for starts, column in _operands(entry, "Add"):
            for count, width in _operands(starts, "Mul"):
                if flow.places.get(count) == ((FIXED,), None) and flow[width] == (FREE,):
                    after, left = divmod(label.after, flow.lengths.value(width).item() or label.after + 1)
                    if not left and flow[column] == (RowAxis(label.before, after, label.kind),):
                        return flow[column]
        return None

    def _follow_counts(self) -> None:
        """An index that counts 0, 1, 2, ... over a whole axis lines it up with the other indices."""
        others = broadcast(*self._arrays)
        for place, count in self._counts:
            own = self._flow.places[count][0]
            back = own.index(FIXED) - len(own) if FIXED in own else None
            partner = others[back] if back is not None and -back <= len(others) else FREE
            label = self.source[place] if not isinstance(partner, RowAxis) else meet(self.source[place], partner)
            if not isinstance(label, RowAxis):
                self._cut(place)
                self._arrays.append(own)
                continue
            shape = self._flow.lengths.shape
            if back is None or (partner != label and shape(count)[back] != shape(self._source)[place]):
                raise Ordered
            self.source[place], self.finds_rows = label, True
            self._arrays.append(tuple(label if axis is FIXED else axis for axis in own))


@rule(Trait.INDEXES)
@tolerant
def _read(flow: Flow, node: Apply) -> Axes:
    return _Selection(flow, node.inputs[0], list(index_of(node))).result


@rule(Trait.SCATTERS)
@tolerant
def _write(flow: Flow, node: Apply) -> Axes:
    target, entries = node.inputs[0], list(index_of(node))
    for front, entry in enumerate(itertools.takewhile(lambda each: isinstance(each, slice), entries)):
        if (
            isinstance(flow[target][front], RowAxis)
            and entry != slice(None)
            and _sliced(flow, target, front, entry) == range(0)
        ):
            return flow[target]  # As in padding, which writes a margin of no rows.
    values = flow[node.inputs[1]]
    selection = _Selection(flow, target, entries, has_rows(values))
    written = broadcast(selection.result, values)
    picked = slice(selection.at, selection.at + len(selection.picked))
    replaces = node.op.set_instead_of_inc or getattr(node.op, "ignore_duplicates", False)
    if replaces and has_rows(written[picked]) and not selection.finds_rows and constant_scalar(node.inputs[1]) is None:
        raise Ordered  # Of several rows with one index, the last counts.
    result = selection.source
    for axis, place in zip((*written[: picked.start], *written[picked.stop :]), selection.whole):
        if place is None:
            refuse_rows([axis])
        else:
            result[place] = axis
    return tuple(result)


@rule("Nonzero")
def _nonzero(flow: Flow, node: Apply) -> list[Axes | str]:
    (mask,) = node.inputs
    if not has_rows(flow[mask]):
        return [(FIXED,)] * ndim_of(mask)
    found = (flow.selected_by(mask),)
    flow.places |= {
        places: (found, axis) for places, axis in zip(node.outputs, flow[mask]) if isinstance(axis, RowAxis)
    }
    return [str(node.op) if isinstance(axis, RowAxis) else found for axis in flow[mask]]

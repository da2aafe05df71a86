"""Sorts the inputs and outputs of a ``Scan`` by their roles, and makes a ``Scan`` from such parts."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..library import Apply, Variable, is_float, module
from ..ops import producer
from .inner_graphs import graph_of
from .traversal import rebuild, walk


class Tapped(NamedTuple):
    """An output that later steps read. Taps count from the earliest that is read."""

    buffer: Variable
    reads: dict[int, Variable]
    writes: dict[int, Variable]
    is_filled: bool  # Whether the buffer holds more than the start, as in a gradient.
    earliest: int  # The library's number for tap 0.


class ScanParts(NamedTuple):
    """Outer variables first in each tuple, and then inner ones. The node's outputs are in the order of the fields."""

    steps: Variable
    sequences: list[tuple[Variable, Variable]]
    tapped: list[Tapped]
    mapped: list[tuple[Variable, Variable]]  # The length of each output that is never read, and its value.
    untraced: list[tuple[Variable, Variable, Variable]]  # The start, the state, and its next value.
    constants: list[tuple[Variable, Variable]]
    until: Variable | None


def parts_of(node: Apply) -> ScanParts:
    return _parts(node, node.op.inner_inputs, node.op.inner_outputs)


def copied_parts(node: Apply) -> ScanParts:
    """With a copy of the body, which can be built upon."""
    graph = graph_of(node.op)
    inputs = [each.type() for each in graph.inputs]
    return _parts(node, inputs, rebuild(graph.outputs, dict(zip(graph.inputs, inputs))))


def _parts(node: Apply, inner_inputs: Sequence[Variable], inner_outputs: Sequence[Variable]) -> ScanParts:
    info = node.op.info
    outer, inner, results = iter(node.inputs), iter(inner_inputs), iter(inner_outputs)
    steps = next(outer)
    sequences = [(next(outer), next(inner)) for _ in range(info.n_seqs)]
    tapped = []
    all_reads = (*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices)
    for reads, writes in itertools.zip_longest(all_reads, info.mit_mot_out_slices):
        read = {int(tap - min(reads)): next(inner) for tap in reads}
        written = {int(tap - min(reads)): next(results) for tap in ([0] if writes is None else writes)}
        tapped.append(Tapped(next(outer), read, written, writes is not None, int(min(reads))))
    starts = [next(outer) for _ in range(len(node.outputs) - len(tapped) - info.n_nit_sot)]
    mapped = [(next(outer), next(results)) for _ in range(info.n_nit_sot)]
    untraced = [(start, next(inner), next(results)) for start in starts]
    return ScanParts(steps, sequences, tapped, mapped, untraced, list(zip(outer, inner)), next(results, None))


def scan_of(parts: ScanParts, **settings: Any) -> Apply:
    """The inverse of ``parts_of``."""
    steps, sequences, tapped, mapped, untraced, constants, until = parts

    def taps(each: Tapped, side: dict[int, Variable]) -> tuple[int, ...]:
        return tuple(tap + each.earliest for tap in side)

    filled, started = [each for each in tapped if each.is_filled], [each for each in tapped if not each.is_filled]
    reads = [taps(each, each.reads) for each in started]
    info = module("scan.op").ScanInfo(
        len(sequences),
        tuple(taps(each, each.reads) for each in filled),
        tuple(taps(each, each.writes) for each in filled),
        tuple(each for each in reads if each != (-1,)),
        tuple(each for each in reads if each == (-1,)),
        len(mapped),
        len(untraced),
        len(constants),
        until is not None,
    )
    inputs = [inner for _, inner in sequences] + [inner for each in tapped for inner in each.reads.values()]
    inputs += [each[1] for each in (*untraced, *constants)]
    results = [inner for each in tapped for inner in each.writes.values()]
    results += [each[-1] for each in (*mapped, *untraced)] + [until] * (until is not None)
    outer = [each[0] for each in (*sequences, *tapped, *untraced, *mapped, *constants)]
    return module("scan.op").Scan(inputs, results, info, **settings).make_node(steps, *outer)


def running_sums(node: Apply, tapped: Sequence[Tapped]) -> set[Variable]:
    """The states that each step only adds to, such as the gradients of weights."""
    outputs = node.op.inner_outputs
    uses = Counter([*outputs, *(each for inner in walk(outputs)[1] for each in inner.inputs)])

    def is_added(state: Variable, value: Variable) -> bool:
        if uses[value] != 1 or value.type.dtype != state.type.dtype:
            return False
        terms = {"Add": slice(None), "SpecifyShape": slice(1)}.get(producer(value) or "")
        return value is state or (terms is not None and any(is_added(state, x) for x in value.owner.inputs[terms]))

    plain = (each for each in tapped if not each.is_filled and (list(each.reads), list(each.writes)) == ([0], [1]))
    return {each.reads[0] for each in plain if is_float(each.buffer) and is_added(each.reads[0], each.writes[1])}

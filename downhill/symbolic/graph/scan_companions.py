"""Rebuilds a ``scan`` with a companion beside each of its states and results, such as a tangent."""

import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable
from typing import Any

from ..library import Apply, Variable
from .inner_graphs import graph_of
from .traversal import rebuild


def with_companions(
    loop: Apply,
    chosen: Container[int],
    of_input: Callable[[int], Variable],
    stand_in: Callable[[Variable], Variable],
    of_body: Callable[[list[Variable], dict[Variable, Variable]], list[Variable]],
) -> list[Variable]:
    """The companions of the outputs of a loop that is no gradient, apart from its updates.

    Of the sequences and constants, those at the ``chosen`` positions get one too. ``of_input`` gives it for a position,
    ``stand_in`` for an input of the body, and ``of_body`` for the body's outputs, given the stand-ins.
    """
    info, graph = loop.op.info, graph_of(loop.op)
    deep, plain, results = len(info.mit_sot_in_slices), info.n_sit_sot, info.n_nit_sot
    updates, taps = len(loop.outputs) - deep - plain - results, sum(map(len, info.mit_sot_in_slices))
    inner = [each.type() for each in graph.inputs]
    body = rebuild(graph.outputs, dict(zip(graph.inputs, inner)))
    places = _cut(range(1, len(loop.inputs)), info.n_seqs, deep, plain, updates, results)
    sequences, deep_states, plain_states, _, lengths, constants = places
    inner_groups = _cut(inner, info.n_seqs, taps, plain, updates, 0)
    inner_sequences, inner_taps, inner_states, _, _, inner_constants = inner_groups
    read_sequences = {place: each for place, each in zip(sequences, inner_sequences) if place in chosen}
    read_constants = {place: each for place, each in zip(constants, inner_constants) if place in chosen}
    accompanied = [read_sequences.values(), inner_taps, inner_states, [], [], read_constants.values()]
    stand_ins = {each: stand_in(each) for group in accompanied for each in group}
    companions = of_body(body[: deep + plain + results], stand_ins)
    op = type(loop.op)(
        _interleaved(inner_groups, [map(stand_ins.get, group) for group in accompanied]),
        _interleaved(_cut(body, deep, plain, results), _cut(companions, deep, plain, results)),
        dataclasses.replace(
            info,
            n_seqs=info.n_seqs + len(read_sequences),
            mit_sot_in_slices=info.mit_sot_in_slices * 2,
            sit_sot_in_slices=info.sit_sot_in_slices * 2,
            n_nit_sot=results * 2,
            n_non_seqs=info.n_non_seqs + len(read_constants),
        ),
        mode=loop.op.mode,
    )
    given = loop.inputs.__getitem__
    added = [*(map(of_input, group) for group in (read_sequences, deep_states, plain_states)), [], map(given, lengths)]
    inputs = _interleaved([map(given, group) for group in places], [*added, map(of_input, read_constants)])
    outputs = _cut(op.make_node(loop.inputs[0], *inputs).outputs, deep, deep, plain, plain, results, results)
    return [each for group in outputs[1::2] for each in group]


def _cut(items: Iterable[Any], *lengths: int) -> list[list[Any]]:
    """Into groups of these lengths, and the rest."""
    rest = iter(items)
    return [*(list(itertools.islice(rest, length)) for length in lengths), list(rest)]


def _interleaved(first: Iterable[Iterable[Any]], second: Iterable[Iterable[Any]]) -> list[Any]:
    return [each for pair in zip(first, second) for group in pair for each in group]

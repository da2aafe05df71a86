"""The linker of the mode ``"DOWNHILL"``, through which the library's own ``function`` runs on the native engine."""

import copy
from collections.abc import Callable
from typing import Any

from ...data.convert import ports_for
from ...helpers.locks import compile_lock
from ...symbolic.backends.linking import Cell, Container, LinkedGraph, Linker, linked_graph, register_mode
from ...symbolic.library import ScalarType
from ...symbolic.random.streams import draw_keys
from .function import taker

MODE = "DOWNHILL"


class NativeLinker(Linker):
    def make_thunk(self, input_storage: Any = None, output_storage: Any = None, **unused: Any) -> tuple[Any, Any, Any]:
        inputs, outputs = self.fgraph.inputs, self.fgraph.outputs
        input_storage = input_storage or [[None] for _ in inputs]
        output_storage = output_storage or [[None] for _ in outputs]
        thunk: Any = _thunk(linked_graph(self.fgraph, input_storage), output_storage)
        thunk.allow_gc, thunk.need_update_inputs = self.allow_gc, False
        thunk.storage_map = dict(zip([*outputs, *inputs], [*output_storage, *input_storage]))
        return (
            thunk,
            list(map(Container, inputs, input_storage)),
            [Container(*pair, readonly=True) for pair in zip(outputs, output_storage)],
        )


def _thunk(graph: LinkedGraph, output_storage: list[Cell]) -> Callable[[], list[Any]]:
    """It makes the updates itself. The library reads the results from the list, and a ``scan`` from the storage."""
    with compile_lock:  # A fork during an import would leave the child waiting for it.
        from .executable import Executable

        call = Executable.of_graph(*graph.parts).call
    sources = list(zip([taker(port, True) for port in ports_for(graph.parts.inputs)], graph.cells))
    cells = [output_storage[place] for place in graph.places]
    numbers = [cell for cell, each in zip(cells, graph.parts.outputs) if isinstance(each.type, ScalarType)]
    updates = [None] * (len(output_storage) - len(cells))

    def of_arrays() -> list[Any]:
        results = call([take(cell[0]) for take, cell in sources])
        for cell, result in zip(cells, results):
            cell[0] = result
        return results + updates

    def of_anything() -> list[Any]:
        states = {place: _advanced(cell[0], draws) for place, (cell, draws) in graph.later_states.items()}
        of_arrays()
        for cell in numbers:
            cell[0] = cell[0][()]
        for place, state in states.items():
            output_storage[place][0] = state
        for place, cell in graph.assigned.items():
            cell[0] = output_storage[place][0]
        return [cell[0] for cell in output_storage]

    return of_anything if numbers or graph.later_states or graph.assigned else of_arrays


def _advanced(generator: Any, draws: int) -> Any:
    """All the draws of a call follow from the generator's next key, so any state beyond that is fresh."""
    draw_keys(generator := copy.deepcopy(generator), draws)
    return generator


register_mode(MODE, NativeLinker(allow_gc=True))

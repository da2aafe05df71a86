"""Lowers a graph with dynamic sizes in rounds, each of which measures all the lengths that wait for no other.

So the lowerings that it takes to find them all grow with the depth of their dependencies, and not with their number.
"""

from collections.abc import Sequence
from contextlib import suppress

from ...symbolic.graph.traversal import walk
from ...symbolic.library import Variable
from ...symbolic.ops import kind_of
from ..ir.callback import MeasureLater
from .dynamic_sizes import measure_waiting
from .lowering import LAZY, Lowering, Result
from .opaque import Opaque, is_native


def lower_in_rounds(low: Lowering, outputs: Sequence[Variable], settles: bool) -> list[Result]:
    """``low.graph(outputs)``. If it ``settles``, each array is a node unless it stays in Python."""
    outside = low.build.outside

    def finished(output: Variable, value: Result) -> Result:
        if not (settles and is_native(output)):
            return value
        return kept if isinstance(kept := low.for_call(value), Opaque) else low.tensor(kept, output)

    outside.may_postpone = True
    while True:
        with suppress(MeasureLater):
            results = list(map(finished, outputs, low.graph(outputs)))
            outside.may_postpone = False
            return results
        _lower_what_is_ready(low, outputs)
        for output in filter(low.known.__contains__, outputs):
            with suppress(MeasureLater):
                finished(output, low.known[output])
        measure_waiting(low.build)


def _lower_what_is_ready(low: Lowering, outputs: Sequence[Variable]) -> None:
    """Without the ops that choose which of their inputs they need, and so without those inputs."""
    lazy = {each for node in walk(outputs, low.known)[1] if kind_of(node.op) in LAZY for each in node.outputs}
    for node in walk(outputs, lazy | low.known.keys())[1]:
        if all(each in low.known or each.owner is None for each in node.inputs):
            with suppress(MeasureLater):
                low.graph(node.outputs[:1])

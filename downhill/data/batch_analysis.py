"""What a loss does with batches of one shape: whether their rows may be mixed, and what deserves a warning."""

import contextlib
import math
from collections.abc import Sequence

from ..helpers.locks import cached_property
from ..symbolic.analysis.row_order import Flow, follow_rows
from ..symbolic.analysis.shapes import KnownShape, Lengths, Unknown
from ..symbolic.diagnostics import pitfalls
from ..symbolic.graph import traversal
from ..symbolic.library import Variable
from ..symbolic.ops import kind_of
from ..symbolic.rewrite.library_rewrites import quick_building
from ..updates.objective import Objective
from ..updates.prepared import Prepared

_MOST_KEPT = 8


class BatchAnalysis:
    def __init__(
        self, objective: Objective, prepared: Prepared, shapes: Sequence[KnownShape], axes: Sequence[int]
    ) -> None:
        self._prepared, self._params = prepared, objective.params
        self._shapes = dict(zip(objective.inputs, shapes))
        self._axes = axes

    @cached_property
    def _flow(self) -> Flow:
        return follow_rows(self._shapes, self._axes)

    @cached_property
    def loss_ordered_by(self) -> str | None:
        """What ties the loss, or a state that it reads, to the order of the rows. None if nothing does."""
        results, waiting = [self._prepared.loss], dict(self._prepared.updates)
        while read := waiting and [leaf for leaf in traversal.walk(results)[0] if leaf in waiting]:
            results += map(waiting.pop, read)
        return self._ordered_by(results)

    @cached_property
    def monitors_ordered_by(self) -> str | None:
        return self._ordered_by(self._prepared.outputs)

    def _ordered_by(self, results: Sequence[Variable]) -> str | None:
        with quick_building():
            return self._flow.ordered_by(results)

    @cached_property
    def crossed_shapes(self) -> tuple[KnownShape, KnownShape] | None:
        with quick_building():
            return pitfalls.crossed_shapes(self._prepared.outputs, self._params, Lengths(self._shapes.__getitem__))

    @cached_property
    def sorts(self) -> bool:
        return any(kind_of(node.op) in ("SortOp", "ArgSortOp") for node in traversal.walk([self._prepared.loss])[1])

    @property
    def has_fixed_rows(self) -> bool:
        return any(
            each.type.shape[axis : axis + 1] not in ((), (None,)) for each, axis in zip(self._shapes, self._axes)
        )

    @cached_property
    def sizes(self) -> dict[Variable, int]:
        """The elements of each array behind the loss, as far as they can be known."""
        lengths, sizes = Lengths(self._shapes.__getitem__), {}
        with quick_building():
            for node in traversal.walk([self._prepared.loss])[1]:
                with contextlib.suppress(Unknown):
                    sizes[node.outputs[0]] = math.prod(lengths.shape(node.outputs[0]))
        return sizes

    @cached_property
    def adds_prior_to_total(self) -> bool:
        with quick_building():
            return pitfalls.adds_prior_to_total(self._prepared.loss, self._params, self._flow)


def analysis_of(
    objective: Objective, prepared: Prepared, shapes: Sequence[KnownShape], axes: Sequence[int]
) -> BatchAnalysis:
    """It is kept with the prepared loss, so that a repeated run pays nothing."""
    key, kept = (*objective.inputs, *shapes, *axes), prepared.analyses
    if (found := kept.get(key)) is None:
        if len(kept) >= _MOST_KEPT:
            kept.clear()
        found = kept[key] = BatchAnalysis(objective, prepared, shapes, axes)
    return found

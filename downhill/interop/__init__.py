"""What libraries that build models know about their own graphs. Each is imported only when it is met."""

import sys
from collections.abc import Mapping, Sequence

from ..symbolic.graphs import walk
from ..symbolic.library import Variable

# A loss and its monitors, and the updates that go with them.
Graph = tuple[list[Variable], dict[Variable, Variable]]


class Conventions:
    """Those of a graph that was written by hand: it holds no marks, and trains as it predicts."""

    def untrainable(self, loss: Variable) -> set[Variable]:
        """Shared variables that are marked as no parameters."""
        return set()

    def for_training(self, outputs: Sequence[Variable], updates: Mapping[Variable, Variable]) -> Graph:
        """The graph to differentiate, with the updates of the model's own state added."""
        return list(outputs), dict(updates)

    def for_prediction(self, outputs: Sequence[Variable], updates: Mapping[Variable, Variable]) -> Graph:
        """The graph to validate."""
        return list(outputs), dict(updates)


PLAIN = Conventions()


def conventions_of(outputs: Sequence[Variable]) -> Conventions:
    if "pytensor_ml" in sys.modules:
        leaves, nodes = walk(outputs)
        kinds = {base for each in (*leaves, *(node.op for node in nodes)) for base in type(each).__mro__}
        if any(kind.__module__.startswith("pytensor_ml.") for kind in kinds):
            from .ml import Layers

            return Layers()
    return PLAIN

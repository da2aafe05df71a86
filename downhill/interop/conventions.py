"""What a library that builds models may say about its graphs."""

from collections.abc import Mapping, Sequence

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

"""The values that optimizer state starts from, for another run of a model or a run that backs off."""

from collections.abc import Iterable

from ..symbolic.graph.hyperparameters import put
from ..symbolic.graph.optimizer_state import State
from ..symbolic.library import Variable


class FirstValues:
    """Make it while the ``variables`` are fresh. A ``State`` knows its own value, and needs no copy."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.variables = list(variables)
        self._copies = {each: each.get_value() for each in self.variables if not isinstance(each, State)}

    def restore(self) -> None:
        for each in self.variables:
            if isinstance(each, State):
                each.reset()
            else:
                put(each, self._copies[each].copy())

"""What libraries that build models know about their own graphs. Each is imported only when it is met."""

import sys
from collections.abc import Sequence

from ..symbolic.graph.traversal import walk
from ..symbolic.library import Variable
from .conventions import Conventions

PLAIN = Conventions()


def conventions_of(outputs: Sequence[Variable]) -> Conventions:
    if "pytensor_ml" in sys.modules:
        leaves, nodes = walk(outputs)
        kinds = {base for each in (*leaves, *(node.op for node in nodes)) for base in type(each).__mro__}
        if any(kind.__module__.startswith("pytensor_ml.") for kind in kinds):
            from .ml import Layers

            return Layers()
    return PLAIN

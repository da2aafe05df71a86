"""What has been worked out about a loss. It hangs on the loss, so as to go when that does, and is never pickled."""

from typing import Any, NamedTuple

from ..library import Variable
from . import traversal
from .recursion_limit import depth_of

_MOST_KEPT = 8


class _Kept(dict):
    def __reduce__(self) -> tuple[type, tuple]:
        return dict, ()

    def __setitem__(self, key: Any, value: Any) -> None:
        if len(self) >= _MOST_KEPT:
            self.clear()
        super().__setitem__(key, value)


def kept_with(loss: Variable, shelf: str = "downhill") -> dict[Any, Any]:
    # Not on its tag, which the libraries copy to its clones, and so into graphs that outlast it.
    if type(kept := vars(loss).get(shelf)) is not _Kept:  # A copy of the loss has a plain dict.
        setattr(loss, shelf, kept := _Kept())
    return kept


class Leaves(NamedTuple):
    """Each kind in order of creation, and the longest chain of operations from one of them."""

    inputs: tuple[Variable, ...]
    shared: tuple[Variable, ...]
    depth: int


def leaves_of(loss: Variable, *others: Variable) -> Leaves:
    kept = kept_with(loss, "downhill_leaves")
    if (found := kept.get(key := (loss, *others))) is None:
        leaves, nodes = traversal.walk(key)
        found = kept[key] = Leaves(
            tuple(traversal.free_inputs(leaves)), tuple(traversal.shared_leaves(leaves)), depth_of(nodes)
        )
    return found

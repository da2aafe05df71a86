"""A cache of what has been compiled from steps, which outlives a loss unless it holds that loss's data."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import scipy.sparse

from ..helpers.locks import building
from ..helpers.lru_cache import LRUCache
from ..symbolic.graph.cache import kept_with
from ..symbolic.graph.traversal import in_creation_order
from .step import Step

Built = TypeVar("Built")

_MOST_BYTES = 2**16  # Of constants. With less, the code takes more room than they do.


def _bytes_in(value: Any) -> int:
    return value.data.nbytes if scipy.sparse.issparse(value) else getattr(value, "nbytes", 0)


class StepCache:
    def __init__(self, capacity: int) -> None:
        self._latest = LRUCache(capacity)

    def get(self, step: Step, build: Callable[[], Built], *settings: Hashable) -> Built:
        """What ``build`` gave for a step with the same signature, and the same ``settings``."""
        key, sizes = (step.signature, *settings), {each: _bytes_in(each.data) for each in step.constants}
        if (total := sum(sizes.values())) <= _MOST_BYTES:
            return self._latest.get(key, build)
        # It hangs on the youngest of the large constants, which is the least likely to be in another loss too.
        owner = in_creation_order(each for each, size in sizes.items() if size * len(sizes) >= total)[-1]
        with building():
            kept = kept_with(owner, "downhill_compiled")
            if (found := kept.get((id(self), key))) is None:
                found = kept[id(self), key] = build()
            return found

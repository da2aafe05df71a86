"""A cache of the things that were last built."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .locks import building, cache_lock

Built = TypeVar("Built")


class LRUCache:
    """Keeps the things that were last built, by key."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], Built]) -> Built:
        if (item := self._find(key)) is None:
            with building():
                if (item := self._find(key)) is None:
                    self._add(key, item := build())
        return item

    def _find(self, key: Hashable) -> Any:
        with cache_lock:
            if (item := self._items.get(key)) is not None:
                self._items.move_to_end(key)
            return item

    def _add(self, key: Hashable, item: Any) -> None:
        with cache_lock:
            self._items[key] = item
            if len(self._items) > self._capacity:
                self._items.popitem(last=False)

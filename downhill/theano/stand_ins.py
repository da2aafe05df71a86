"""Classes of the library, built and recognized as Theano's were."""

from collections.abc import Callable
from typing import Any


def stand_in(kind: type, build: Callable[..., Any], other_than: tuple[type, ...] = ()) -> type:
    """A class whose call is ``build``, and whose instances are those of ``kind`` but not of ``other_than``.

    It makes no instances of its own, since the libraries compare types and ops by their exact class.
    A program's subclass of it is an ordinary subclass of ``kind``.
    """
    metaclass: Any = type(kind)

    class StandIn(metaclass):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return build(*args, **kwargs) if cls is served else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            if cls is served:
                return isinstance(instance, kind) and not isinstance(instance, other_than)
            return super().__instancecheck__(instance)

    served: Any = StandIn(kind.__name__, (kind,), {})
    return served

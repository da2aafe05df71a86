"""Proxy classes: those of the library, built and recognized as Theano's were."""

from collections.abc import Callable
from typing import Any

from ..symbolic.library import Variable


def stand_in(
    kind: type, build: Callable[..., Any] | None = None, other_than: tuple[type, ...] = (), **members: Any
) -> type:
    """A class whose call is ``build``, and whose instances are those of ``kind`` but not of ``other_than``.

    It makes no instances of its own, since the libraries compare types and ops by their exact class.
    A program's subclass of it is an ordinary subclass of ``kind``, which also inherits ``members``.
    """
    metaclass: Any = type(kind)

    class StandIn(metaclass):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return (build or kind)(*args, **kwargs) if cls is served else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            if cls is served:
                return isinstance(instance, kind) and not isinstance(instance, other_than)
            return super().__instancecheck__(instance)

        def __subclasscheck__(cls, subclass: type) -> bool:
            # By the bases: an abstract class's own check asks each of its subclasses, and so this one again.
            return (kind if cls is served else cls) in subclass.__mro__

    served: Any = StandIn(kind.__name__, (kind,), members)
    return served


def ownerless(kind: type) -> Callable[..., Variable]:
    """The constructor of a class of variables, for which Theano needs no owner."""
    return lambda type, owner=None, index=None, name=None: kind(type, owner, index, name)

"""``theano.function``: on the native engine where its arguments allow, and else the library's own."""

from typing import Any

from ..engines.native.function import function as native_function
from ..helpers.locks import cached_property
from ..symbolic.backends.function_arguments import is_array
from ..symbolic.library import root, undeprecated

# Modes that only choose how fast the result comes.
_PLAIN_MODES = (None, "FAST_RUN", "FAST_COMPILE")


def function(
    inputs: Any,
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
) -> Any:
    updates, givens = (each if each is None or hasattr(each, "items") else list(each) for each in (updates, givens))
    served = {"updates": updates, "givens": givens, "name": name, "on_unused_input": on_unused_input}
    served |= {"allow_input_downcast": allow_input_downcast}
    served |= {"no_default_updates": no_default_updates} if no_default_updates else {}
    others = {"mode": mode, "accept_inplace": accept_inplace, "rebuild_strict": rebuild_strict, "profile": profile}
    listed = (
        outputs.values() if isinstance(outputs, dict) else outputs if isinstance(outputs, (list, tuple)) else [outputs]
    )
    are_arrays = isinstance(inputs, (list, tuple)) and all(
        map(is_array, [*inputs, *(() if outputs is None else listed)])
    )
    if are_arrays and mode in _PLAIN_MODES and rebuild_strict and not (accept_inplace or profile):
        return NativeFunction(inputs, outputs, served)
    return undeprecated(root.function)(inputs, outputs, **served, **others)


class NativeFunction:
    """What Theano's functions have beyond their call, such as ``maker``, is that of the library's own function."""

    def __init__(self, inputs: Any, outputs: Any, options: dict[str, Any]) -> None:
        self._arguments = inputs, outputs, options
        self._native = native_function(inputs, outputs, **options, verbose=0)  # The program's output is its own.
        self.name, self.trust_input = options["name"], False

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self._native(*args, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeFunction, self._arguments

    @cached_property
    def _of_the_library(self) -> Any:
        inputs, outputs, options = self._arguments
        return undeprecated(root.function)(inputs, outputs, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._of_the_library, name)

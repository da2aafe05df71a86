"""``theano.function`` on the native engine: directly where its arguments allow, and else through the mode."""

from dataclasses import dataclass
from typing import Any

from ..engines.native.function import function as native_function
from ..engines.native.linker import MODE
from ..helpers.locks import cached_property
from ..symbolic.backends.function_arguments import is_array
from ..symbolic.library import AnyVariable, SharedVariable, Variable, is_sparse, module, root, undeprecated

# Modes that only choose how fast the result comes.
_PLAIN_MODES = (None, "FAST_RUN", "FAST_COMPILE")


@dataclass(eq=False)
class In:
    """An input with a default ``value``, which ``update`` may renew after each call."""

    variable: Variable
    name: str | None = None
    value: Any = None
    update: Variable = None
    mutable: bool | None = None
    strict: bool = False
    allow_downcast: bool | None = None
    autoname: bool = True
    implicit: bool | None = None
    borrow: bool | None = None
    shared: bool = False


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
    mode = MODE if mode in _PLAIN_MODES else mode
    others = {"mode": mode, "accept_inplace": accept_inplace, "rebuild_strict": rebuild_strict, "profile": profile}
    if not isinstance(inputs, (list, tuple)):
        raise TypeError(f"inputs must be a list, even of one, not {type(inputs).__name__}")
    if any(hasattr(each, "variable") for each in inputs):
        return FunctionWithDefaults(inputs, outputs, served | others)
    if isinstance(outputs, dict):
        outputs = {key: _bare(each) for key, each in outputs.items()}
        listed = list(outputs.values())
    elif isinstance(outputs, (list, tuple)):
        outputs = listed = list(map(_bare, outputs))
    else:
        outputs = _bare(outputs)
        listed = [] if outputs is None else [outputs]
    are_arrays = all(map(is_array, [*inputs, *listed]))
    if are_arrays and mode == MODE and rebuild_strict and not (accept_inplace or profile):
        return NativeFunction(inputs, outputs, served)
    return undeprecated(root.function)(inputs, outputs, **served, **others)


def _bare(output: Any) -> Any:
    """``Out`` only says whether a result may be borrowed."""
    return output.variable if isinstance(output, module("compile.io").SymbolicOutput) else output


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
        return undeprecated(root.function)(inputs, outputs, MODE, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._of_the_library, name)


class FunctionWithDefaults:
    """A function with an ``In``. Each default is kept in a shared variable, which is also its ``container``."""

    def __init__(self, inputs: Any, outputs: Any, options: dict[str, Any]) -> None:
        self._inputs = [In(each) if isinstance(each, AnyVariable) else each for each in inputs]
        self._names = [each.name or each.variable.name for each in self._inputs]
        self._defaults = [None if each.value is None else _container(each) for each in self._inputs]
        self.container: dict[Any, Variable] = {}
        updates = options["updates"] or []
        updates = list(updates.items()) if hasattr(updates, "items") else updates
        for place, (each, name, default) in enumerate(zip(self._inputs, self._names, self._defaults)):
            if default is not None:
                self.container |= dict.fromkeys([place, each.variable, name], default)
                updates += [] if each.update is None else [(default, each.update)]
        options["updates"] = updates
        self._function = function([each.variable for each in self._inputs], outputs, **options)

    def __call__(self, *args: Any, **named: Any) -> Any:
        if len(args) > len(self._inputs) or not named.keys() <= set(self._names[len(args) :]):
            raise TypeError(f"the function takes {self._names} once each, not {len(args)} values and {list(named)}")
        values = []
        for place, (each, name, default) in enumerate(zip(self._inputs, self._names, self._defaults)):
            if place < len(args) or name in named:
                value = args[place] if place < len(args) else named[name]
                is_particular = each.strict or each.allow_downcast is not None
                values.append(
                    each.variable.type.filter(value, each.strict, each.allow_downcast) if is_particular else value
                )
            elif default is None:
                raise TypeError(f"the function needs a value for its input {name or each.variable}")
            else:
                values.append(default.get_value(borrow=each.update is None))
        return self._function(*values)

    def __getitem__(self, key: Any) -> Any:
        return self.container[key].get_value()

    def __setitem__(self, key: Any, value: Any) -> None:
        self.container[key].set_value(value)

    @property
    def value(self) -> "FunctionWithDefaults":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)


def _container(given: In) -> Variable:
    if isinstance(given.value, SharedVariable):
        return given.value
    kind = given.variable.type
    value = kind.filter(given.value, given.strict, given.allow_downcast)
    is_dense = is_array(given.variable) and not is_sparse(given.variable)
    return root.shared(value, allow_downcast=given.allow_downcast, **({"shape": kind.shape} if is_dense else {}))


def printable(value: Any) -> Any:
    """What the library's printers take in the place of a function."""
    value = value._function if isinstance(value, FunctionWithDefaults) else value
    return value._of_the_library if isinstance(value, NativeFunction) else value

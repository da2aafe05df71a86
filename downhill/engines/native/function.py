"""``function``: any graph as a callable on the native engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...data.convert import CONTIGUOUS_AND_ALIGNED, Port, packed, ports_for
from ...helpers.locks import compile_lock
from ...helpers.waiting import Watch, waits_for
from ...symbolic.backends.function_arguments import FunctionParts, function_parts
from ...symbolic.library import AnyVariable, config
from ...updates.options import count


def function(
    inputs: Sequence[Any],
    outputs: Any = None,
    updates: Any = None,
    givens: Any = None,
    *,
    no_default_updates: Any = False,
    allow_input_downcast: bool | None = None,
    on_unused_input: str | None = None,
    name: str | None = None,
    threads: int | None = None,
    verbose: int = 1,
) -> "Function":
    """The library's ``function`` on the native engine.

    Parameters
    ----------
    inputs
        A list of symbolic arrays, dense or sparse. A call passes their values in this order, or by name.
    outputs
        An expression, or a list or a dict of them. A call returns the same form, in new arrays.
    updates, givens
        Pairs or a dict: the next value of each shared variable, and what stands in for each variable.
    no_default_updates, allow_input_downcast, on_unused_input, name
        As in the library.
    threads
        The most threads of one call; by default the cores that the process may use.
    verbose
        With 0, a long wait for the compiler passes in silence.
    """
    if not isinstance(inputs, (list, tuple)):
        raise TypeError(f"inputs must be a list, even of one, not {type(inputs).__name__}")
    keys = list(outputs) if isinstance(outputs, Mapping) else None
    is_single = not (outputs is None or isinstance(outputs, (list, tuple, Mapping)))
    listed = [outputs] if is_single else list(outputs.values() if keys is not None else outputs or ())
    threads = threads if threads is None else count("threads", threads, 1)
    with Watch(verbose):
        parts = _parts(list(inputs), listed, updates, givens, no_default_updates, on_unused_input)
    return Function(parts, is_single, keys, allow_input_downcast, name, threads, verbose)


@waits_for("preparing the function's graph")
def _parts(*arguments: Any) -> FunctionParts:
    return function_parts(*arguments)


class Function:
    """What :func:`~downhill.function` returns. It compiles at its first call, and again for shapes that need it."""

    def __init__(
        self,
        parts: FunctionParts,
        is_single: bool,
        keys: list[Any] | None,
        allow_downcast: bool | None,
        name: str | None,
        threads: int | None,
        verbose: int,
    ) -> None:
        self._parts, self._is_single, self._keys, self._allow_downcast = parts, is_single, keys, allow_downcast
        self.name, self._threads, self._verbose = name, threads, verbose
        self._names = [each.name for each in parts.inputs]
        self._takers = [taker(port, allow_downcast) for port in ports_for(parts.inputs)]
        with compile_lock:  # A fork during an import would leave the child waiting for it.
            from .executable import Executable

            self._executable = Executable.of_graph(*parts, threads=threads, verbose=verbose)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._is_single, self._keys, self._allow_downcast, self.name, self._threads, self._verbose
        return type(self), (self._parts, *settings)

    def __call__(self, *args: Any, **named: Any) -> Any:
        if named or len(args) != len(self._takers):
            args = self._in_order(args, named)
        results = self._executable.call([take(value) for take, value in zip(self._takers, args)])
        return results[0] if self._is_single else results if self._keys is None else dict(zip(self._keys, results))

    def _in_order(self, args: tuple, named: dict[str, Any]) -> tuple:
        later = self._names[len(args) :]
        if len(args) > len(self._names) or len(named) != len(later) or named.keys() != set(later):
            raise TypeError(
                f"the function takes each of the inputs {self._parts.inputs} once, but got {len(args)} by position"
                + f" and {list(named)} by name" * bool(named)
            )
        return *args, *(named[name] for name in later)

    def explain(self) -> str:
        """The code that the last call ran."""
        return self._executable.listing()


def taker(port: Port, allow_downcast: bool | None) -> Callable[[Any], Any]:
    """A function that gives an argument as the engine takes it. The library decides on all that need converting."""
    dtype, ndim, kind = port.dtype, port.ndim, port.variable.type
    is_free = not (port.fixed_lengths or port.is_sparse)
    fixed_shape = None if port.is_sparse else kind.shape
    takes_floats = ndim == 0 and (dtype == "float64" or (dtype == config.floatX and allow_downcast is not False))
    takes_integers = ndim == 0 and dtype.kind in "iu"
    integers = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) if takes_integers else range(0)

    def take(value: Any) -> Any:
        if type(value) is np.ndarray:
            is_ready = value.dtype is dtype and (value.ndim == ndim if is_free else value.shape == fixed_shape)
            if is_ready and value.flags.num & CONTIGUOUS_AND_ALIGNED == CONTIGUOUS_AND_ALIGNED:
                return value
        elif (takes_floats and type(value) is float) or (type(value) is int and value in integers):
            return np.array(value, dtype)
        try:
            if value is None:
                raise TypeError("it is None")
            if isinstance(value, AnyVariable):
                raise TypeError("it is symbolic, and a call takes numbers; use givens= to put it in")
            value = kind.filter(value, strict=False, allow_downcast=allow_downcast)
        except (TypeError, ValueError) as error:
            reason = TypeError if isinstance(error, TypeError) else ValueError
            raise reason(f"the input {port.name!r}, a {kind}, cannot take its argument: {error}") from error
        return port.convert(value) if port.is_sparse else packed(value, dtype)

    return take

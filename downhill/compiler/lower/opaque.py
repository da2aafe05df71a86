"""Values that only Python can hold: sparse and complex results, generators, lists, and objects of the user's types."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...symbolic.library import ScalarType, Variable, has_named_axes, is_sparse, tensor
from ..ir.callback import Objects
from ..ir.nodes import Node
from ..ir.sizes import Shape

DTYPES = {"bool", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def is_scalar_type(variable: Variable) -> bool:
    return isinstance(variable.type, ScalarType)


def is_native(variable: Variable) -> bool:
    """Whether kernels can read and write the value."""
    is_dense = isinstance(variable.type, (tensor.TensorType, ScalarType)) and not is_sparse(variable)
    return (is_dense or has_named_axes(variable)) and variable.type.dtype in DTYPES


@dataclass(frozen=True, eq=False)
class Opaque:
    """A call that needs the value has ``make`` build it from the objects and from views of ``parts``."""

    make: Callable[..., Any]
    parts: tuple[tuple[Node, Shape], ...] = ()
    shape: Shape | None = None


def literal(value: Any) -> Opaque:
    return Opaque(lambda objects: value, shape=getattr(value, "shape", None))


def copied(objects: Objects, view: np.ndarray) -> np.ndarray:
    """Working memory is soon written again, and ``perform`` may keep, view or destroy what it is given."""
    return view.copy()


def left_by_call(token: Node, shape: Shape | None) -> Opaque:
    return Opaque(lambda objects, key: objects[key.item()], ((token, ()),), shape)


def in_slot(array: Node, order: list[int]) -> Opaque:
    """An input of another dtype, whose axes are stored in another order."""
    shape = tuple(array.shape[axis] for axis in order)
    return Opaque(lambda objects, view: view.transpose(order).copy(), ((array, array.shape),), shape)


def held(number: int, shape: Shape | None) -> Opaque:
    """The value of a shared variable."""
    return Opaque(lambda objects: objects["shared"][number][0], shape=shape)


def seeded_by(key: Node, generator: Variable) -> Opaque:
    """A generator for draws that have no keyed form. They too then depend on the update's key alone."""
    is_legacy = type(generator.type).__name__ == "RandomStateType"

    def make(objects: Objects, words: np.ndarray) -> Any:
        bits = np.random.PCG64(words.tolist())
        return np.random.RandomState(bits) if is_legacy else np.random.Generator(bits)

    return Opaque(make, ((key, key.shape),))


def expendable(value: Opaque) -> Opaque:
    return Opaque(lambda *given: copy.deepcopy(value.make(*given)), value.parts, value.shape)

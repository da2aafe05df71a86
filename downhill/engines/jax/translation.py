"""Evaluates a graph on JAX's traced arrays.

PyTensor translates each op. Its translation of a whole graph would not do: it traces the arithmetic on shapes, which
JAX needs as numbers, and it drops assertions. Here what is known is computed at once, by NumPy.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

from ...compiler.errors import ShapeMismatch, Unsupported
from ...symbolic.backends.jax_dispatch import translation_of
from ...symbolic.library import Apply, Variable, is_random, is_sparse
from ...symbolic.ops import Rules, kind_of, op_name

# A NumPy value where it is known while tracing, and otherwise one of JAX.
JaxValue = Any
JaxRule = Callable[..., Any]

# What stands in for PyTensor's translation of some ops. A rule gets the translation, the node and its inputs.
RULES = Rules[JaxRule]()
rule = RULES.register
# Up to this size an array that is made from its shape is known, so that it can serve in other shapes.
MOST_KNOWN = 64
_UNKNOWN_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class NeedsValue(Unsupported):
    """A shape depends on a value that is not known while tracing."""

    def __init__(self, node: Apply) -> None:
        super().__init__(f"{node.op} with a shape that depends on values (for a mask, use switch)")


@dataclass
class Context:
    """What the translations of one step share."""

    unrolled_nodes: int  # How long the body of a scan may become.
    checks: list[tuple[type[Exception], str]] = field(default_factory=list)
    rounds_factors: bool = False  # Whether the matrix products that are being translated may use bfloat16.

    def multiply(self, product: Callable[..., jax.Array], *factors: JaxValue) -> jax.Array:
        if self.rounds_factors and jnp.result_type(*factors) == "float32":
            return product(*(jnp.asarray(each, jnp.bfloat16) for each in factors), preferred_element_type=jnp.float32)
        return product(*factors)

    def error(self, failure: int) -> Exception:
        kind, message = self.checks[failure - 1]
        return kind(message)


def is_known(*values: JaxValue) -> bool:
    return not any(isinstance(value, (jax.Array, BCOO)) for value in values)


def cast(value: JaxValue, dtype: Any) -> JaxValue:
    return np.asarray(value, dtype) if is_known(value) else value if value.dtype == dtype else value.astype(dtype)


class Translation:
    """The values of variables. ``failure`` is zero, or the number of the first check that failed.

    ``reported`` are the nodes behind the values that the user sees. What ``is_conditional`` may turn out not to be
    needed, so even a check that is known to fail must wait for the run.
    """

    def __init__(
        self,
        known: Mapping[Variable, JaxValue],
        context: Context,
        reported: Container[Apply] = (),
        is_conditional: bool = False,
    ) -> None:
        self.known, self.context = dict(known), context
        self.reported, self.is_conditional = reported, is_conditional
        self.failure: JaxValue = np.int32(0)
        self.branches: dict[tuple[Variable, bool], Translation] = {}

    def values(self, outputs: Sequence[Variable]) -> list[JaxValue]:
        known, pending = self.known, list(reversed(outputs))
        while pending:
            variable = pending[-1]
            if variable in known:
                pending.pop()
            elif (node := variable.owner) is None:
                data = variable.data
                known[variable] = BCOO.from_scipy_sparse(data) if scipy.sparse.issparse(data) else data
            else:
                inputs = node.inputs[:1] if op_name(node.op) == "IfElse" else node.inputs
                if missing := [each for each in inputs if each not in known]:
                    pending += reversed(missing)
                else:
                    known.update(zip(node.outputs, self.apply(node, [known[each] for each in inputs])))
        return [known[each] for each in outputs]

    def apply(self, node: Apply, inputs: Sequence[JaxValue]) -> list[JaxValue]:
        special = RULES.get(kind_of(node.op))
        results = special(self, node, *inputs) if special else self.by_library(node, *inputs)
        results = results if isinstance(results, (list, tuple)) else [results]
        return [
            value if is_random(variable) or not hasattr(variable.type, "dtype") else cast(value, variable.dtype)
            for value, variable in zip(results, node.outputs, strict=True)
        ]

    def by_library(self, node: Apply, *inputs: JaxValue) -> Any:
        """The op's NumPy code if all inputs are known, and otherwise its translation."""
        if any(map(is_sparse, [*node.inputs, *node.outputs])):
            raise Unsupported(f"{node.op} of a sparse matrix")
        if is_known(*inputs):
            return self.call(node, _perform, node, inputs)
        try:
            return self.call(node, translation_of(node), *inputs)
        except (NotImplementedError, AttributeError, ImportError) as error:
            raise Unsupported(str(node.op)) from error

    @staticmethod
    def call(node: Apply, function: Callable[..., Any], *inputs: Any) -> Any:
        try:
            return function(*inputs)
        except _UNKNOWN_VALUE as error:
            raise NeedsValue(node) from error
        except (AssertionError, TypeError, ValueError, ZeroDivisionError) as error:
            raise ShapeMismatch(error) from error

    def check(self, holds: JaxValue, kind: type[Exception], message: str) -> None:
        if not is_known(holds) or (self.is_conditional and not np.all(holds)):
            self.context.checks.append((kind, message))
            self.note(jnp.where(holds.all(), np.int32(0), np.int32(len(self.context.checks))))
        elif not np.all(holds):
            raise kind(message)

    def note(self, failure: JaxValue) -> None:
        """Take up a later failure, which counts unless there was one before."""
        if not is_known(failure):
            self.failure = failure if is_known(self.failure) else jnp.where(self.failure, self.failure, failure)

    def inside(self, inputs: Sequence[Variable], values: Sequence[JaxValue]) -> "Translation":
        """A translation of an inner graph, whose failure the caller must take up."""
        return Translation(dict(zip(inputs, values, strict=True)), self.context, (), self.is_conditional)


def _perform(node: Apply, inputs: Sequence[JaxValue]) -> list[JaxValue]:
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    with np.errstate(all="ignore"):
        node.op.perform(node, list(inputs), cells)
    return [cell[0] for cell in cells]

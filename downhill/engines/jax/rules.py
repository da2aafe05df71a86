"""Ops whose translation by PyTensor needs other arguments, or would compute something else."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax.experimental.sparse import BCOO

from ...compiler.errors import Unsupported
from ...symbolic.backends.jax_dispatch import jax_sample_fn
from ...symbolic.library import Apply, is_float, is_sparse
from ...symbolic.ops import axes_of, op_name
from ...symbolic.random.threefry import rounds
from .scalar_loop import iterate
from .translation import MOST_KNOWN, JaxValue, NeedsValue, Translation, cast, is_known, rule


def _ndtri_exp(y: jax.Array) -> jax.Array:
    """Far in the tail, where the exponential underflows, Newton's method from the asymptote."""
    far = jnp.minimum(y, -50)
    x = -jnp.sqrt(-2 * far - jnp.log(-4 * math.pi * far))
    for _ in range(4):
        mills = jax.scipy.special.erfcx(-x / math.sqrt(2)) / 2
        x -= (jnp.log(mills) - x * x / 2 - far) * mills * math.sqrt(2 * math.pi)
    return jnp.where((y < -50) & jnp.isfinite(y), x, jax.scipy.special.ndtri(jnp.exp(y)))


# PyTensor has no translation of these, or one that needs TensorFlow Probability or loses the tail.
_FUNCTIONS: dict[str, Callable[..., JaxValue]] = {
    "Erfcinv": lambda x: -jax.scipy.special.ndtri(x / 2) / math.sqrt(2),
    "Erfcx": jax.scipy.special.erfcx,
    "GammaIncDer": lambda shape, x: jax.lax.igamma_grad_a(shape, jnp.where(x == np.inf, 0, x)),
    "NdtriExp": _ndtri_exp,
    "RoundHalfAwayFromZero": jax.lax.round,
    "Trunc": jnp.trunc,
    "downhill.ThreefryFirst": lambda *words: rounds(words)[0],
    "downhill.ThreefrySecond": lambda *words: rounds(words)[1],
}


def _lengths(node: Apply, *values: JaxValue) -> list[int]:
    if not is_known(*values):
        raise NeedsValue(node)
    return [int(length) for value in values for length in np.ravel(value)]


@rule("Elemwise")
def _elementwise(translation: Translation, node: Apply, *inputs: JaxValue) -> JaxValue:
    """JAX would make a float32 of an int64 and a float32, and a float64 of the exponential of an int8."""
    scalar_op = getattr(node.op, "scalar_op", node.op)
    name, result = op_name(scalar_op), node.outputs[0]
    if hasattr(scalar_op, "is_while") and not is_known(*inputs):
        return iterate(translation, node, *inputs)
    if name == "Second" and scalar_op is node.op:
        return inputs[1]
    if name == "Second":
        zeros = np.zeros if np.size(inputs[0]) <= MOST_KNOWN else jnp.zeros
        return translation.by_library(node, zeros(np.shape(inputs[0]), node.inputs[0].dtype), inputs[1])
    if name == "Cast" and is_known(*inputs) and not is_float(node.inputs[0]):  # PyTensor 3.2 raises where it wraps.
        return np.asarray(inputs[0]).astype(result.dtype)
    if is_known(*inputs) or name in ("Cast", "Composite"):
        return translation.by_library(node, *inputs)
    if name == "Switch":
        inputs = (cast(inputs[0], "bool"), *(cast(each, result.dtype) for each in inputs[1:]))
    else:
        common = result.dtype if is_float(result) else np.result_type(*(each.dtype for each in [*node.inputs, result]))
        inputs = tuple(cast(each, common) for each in inputs)
    if name == "IntDiv" and not is_float(result):  # NumPy's integers give zero for a division by zero.
        return jnp.where(inputs[1] == 0, 0, translation.by_library(node, *inputs))
    if name == "Pow" and is_known(inputs[1]) and inputs[1].size == 1 and float(inputs[1].item()).is_integer():
        return inputs[0] ** int(inputs[1].item()) if is_float(result) else translation.by_library(node, *inputs)
    return (
        _FUNCTIONS[name](*jnp.broadcast_arrays(*inputs))
        if name in _FUNCTIONS
        else translation.by_library(node, *inputs)
    )


@rule("CAReduce", "CumOp")
def _reduce(translation: Translation, node: Apply, x: JaxValue) -> JaxValue:
    """As on the native engine, float32 stays so in gradients and rules. GPUs sum in trees, which keeps the digits."""
    dtype = np.promote_types(node.inputs[0].dtype, node.outputs[0].dtype)
    if dtype != "float32" or node in translation.reported:
        dtype = np.promote_types(dtype, getattr(node.op, "acc_dtype", None) or dtype)
    x = cast(x, dtype)
    if op_name(node.op) == "ProdWithoutZeros" and not is_known(x):
        axes = axes_of(node)
        return jnp.where((x == 0).all(axes), 0, jnp.where(x == 0, 1, x).prod(axes))
    return translation.by_library(node, x)


@rule("Dot", "BatchedDot", "sparse.Dot", "sparse.StructuredDot")
def _product(translation: Translation, node: Apply, *factors: JaxValue) -> JaxValue:
    if is_sparse(node.outputs[0]):
        raise Unsupported("a product of two sparse matrices")
    a, b = (cast(each, node.outputs[0].dtype) for each in factors)
    if isinstance(a, BCOO) or isinstance(b, BCOO):
        return translation.call(node, lambda: (a if isinstance(a, BCOO) else jnp.asarray(a)) @ b)
    if translation.context.rounds_factors:
        return translation.call(node, translation.context.multiply, jnp.matmul, a, b)
    return translation.by_library(node, a, b)


@rule("sparse.Transpose")
def _sparse_transpose(translation: Translation, node: Apply, x: BCOO) -> BCOO:
    return x.T


@rule("sparse.DenseFromSparse")
def _make_dense(translation: Translation, node: Apply, x: BCOO) -> JaxValue:
    return x.todense()


@rule("Shape")
def _shape(translation: Translation, node: Apply, x: JaxValue) -> JaxValue:
    return np.array(np.shape(x), "int64")


@rule("Shape_i")
def _length(translation: Translation, node: Apply, x: JaxValue) -> JaxValue:
    return np.shape(x)[node.op.i]


@rule("Reshape")
def _reshape(translation: Translation, node: Apply, x: JaxValue, shape: JaxValue) -> JaxValue:
    return translation.call(node, x.reshape, _lengths(node, shape))


@rule("Alloc")
def _fill(translation: Translation, node: Apply, x: JaxValue, *shape: JaxValue) -> JaxValue:
    lengths = _lengths(node, *shape)
    return translation.by_library(node, x if math.prod(lengths) <= MOST_KNOWN else jnp.asarray(x), *lengths)


@rule("AllocEmpty")
def _empty(translation: Translation, node: Apply, *shape: JaxValue) -> JaxValue:
    return jnp.zeros(_lengths(node, *shape), node.op.dtype)


@rule("ARange")
def _count(translation: Translation, node: Apply, start: JaxValue, stop: JaxValue, step: JaxValue) -> JaxValue:
    if not is_known(start, stop, step):
        raise NeedsValue(node)
    length = max(0, math.ceil((stop.item() - start.item()) / step.item()))
    if length <= MOST_KNOWN:
        return translation.by_library(node, start, stop, step)
    return start.item() + step.item() * jnp.arange(length)


@rule("Eye")
def _identity(translation: Translation, node: Apply, *sizes: JaxValue) -> JaxValue:
    rows, columns, offset = _lengths(node, *sizes)
    return jnp.eye(rows, columns, offset)


@rule("Split")
def _split(translation: Translation, node: Apply, x: JaxValue, lengths: JaxValue) -> JaxValue:
    return translation.call(node, jax.lax.split, x, _lengths(node, lengths), node.op.axis)


@rule("CheckAndRaise")
def _assert(translation: Translation, node: Apply, x: JaxValue, *conditions: JaxValue) -> JaxValue:
    for condition in conditions:
        translation.check(cast(condition, "bool"), node.op.exc_type, node.op.msg)
    return x


@rule("RandomVariable")
def _draw(translation: Translation, node: Apply, key: JaxValue, size: JaxValue, *parameters: JaxValue) -> JaxValue:
    following, used = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"))
    shape = None if size is None else tuple(_lengths(node, size))
    try:
        drawn = jax_sample_fn(node.op, node=node)(used, shape, node.outputs[1].dtype, *map(jnp.asarray, parameters))
    except NotImplementedError as error:
        raise Unsupported(f"the distribution {node.op.name}") from error
    return jax.random.key_data(following), drawn

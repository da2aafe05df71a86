"""Linear algebra whose translation by PyTensor reads other triangles, or has other thresholds, than the op itself."""

import jax.numpy as jnp
import jax.scipy.linalg

from ...symbolic.library import Apply
from ...symbolic.ops import is_lower, op_name
from .translation import JaxValue, Translation, cast, is_known, rule


def _mirrored(a: JaxValue, lower: bool) -> JaxValue:
    """The Hermitian matrix that one triangle stands for."""
    is_read = jnp.tri(len(a), dtype=bool)
    return jnp.where(is_read if lower else is_read.T, a, a.T.conj())


@rule("Solve")
def _solve(translation: Translation, node: Apply, a: JaxValue, b: JaxValue) -> JaxValue:
    if node.op.assume_a in ("sym", "her", "pos") and not is_known(a, b):
        a = translation.call(node, _mirrored, a, is_lower(node.op))
    return translation.by_library(node, *(cast(each, node.outputs[0].dtype) for each in (a, b)))


@rule("Eigh", "Eigvalsh")
def _eigensystem(translation: Translation, node: Apply, *matrices: JaxValue) -> JaxValue:
    """A generalized problem becomes a standard one through the Cholesky factor of its second matrix."""
    if is_known(*matrices):
        return translation.by_library(node, *matrices)

    def decompose() -> JaxValue:
        a, *others = (_mirrored(cast(each, node.outputs[0].dtype), is_lower(node.op)) for each in matrices)
        if others:
            whitening = jax.scipy.linalg.solve_triangular(
                jnp.linalg.cholesky(*others), jnp.eye(len(a), dtype=a.dtype), lower=True
            )
            a = whitening @ a @ whitening.T
        if op_name(node.op) == "Eigvalsh":
            return jnp.linalg.eigvalsh(a)
        values, vectors = jnp.linalg.eigh(a)
        return values, whitening.T @ vectors if others else vectors

    return translation.call(node, decompose)


@rule("MatrixPinv")
def _pseudoinverse(translation: Translation, node: Apply, a: JaxValue) -> JaxValue:
    """As in NumPy: in float64, without the singular values that are at most 1e-15 of the largest."""
    a = cast(a, "float64")
    return jnp.linalg.pinv(translation.call(node, _mirrored, a, True) if node.op.hermitian else a, rtol=1e-15)


@rule("LU")
def _lu(translation: Translation, node: Apply, a: JaxValue) -> JaxValue:
    if not node.op.p_indices or is_known(a):
        return translation.by_library(node, a)
    permutation, *factors = jax.scipy.linalg.lu(a)
    return permutation.argmax(axis=1), *factors

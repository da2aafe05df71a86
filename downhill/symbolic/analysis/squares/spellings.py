"""Other ways to write a sum of squares: inner products, quadratic forms, norms, and totals over a variance."""

import functools
import operator

import numpy as np

from ...graph.patterns import is_same
from ...graph.traversal import constant_scalar
from ...library import Variable, is_sparse, linalg, tensor
from ...ops import core_op, core_producer, is_lower, producer, rearranges
from ..factors import as_power, factors_of, is_product_or_ratio, spelled_out


def respelled(term: Variable, moved: set[Variable]) -> Variable | None:
    """The same value with its squares in plain view, or None if this is no such spelling."""
    kind, (base, exponent) = core_producer(term), as_power(term)
    if (inner := spelled_out(term)) is not term:
        return inner
    if exponent == 2 and as_power(base)[1] == 0.5:
        return as_power(base)[0]
    if kind == "Switch" and np.isnan(constant_scalar(term.owner.inputs[2]) or 0):
        test, value, _ = term.owner.inputs  # What stabilizing makes of the square of a root.
        if producer(test) == "GE" and test.owner.inputs[0] is value and constant_scalar(test.owner.inputs[1]) == 0:
            return value
    if kind == "Abs" and as_power(term.owner.inputs[0])[1] == 2:
        return term.owner.inputs[0]
    if kind == "ExtractDiag" and term.ndim == 1 and not term.owner.op.offset:
        product = term.owner.inputs[0]
        if core_producer(product) == "Dot" and not any(map(is_sparse, product.owner.inputs)):
            a, b = product.owner.inputs
            return (_transposed(a) * b).sum(axis=0) if is_same(_transposed(a), b) else None
    if not all(getattr(term, "broadcastable", [False])):
        return None
    if kind == "Dot" or (kind == "Sum" and producer(term.owner.inputs[0]) == "Mul"):
        pair = [_as_vector(each) for each in (term.owner.inputs[0] if kind == "Sum" else term).owner.inputs]
        if len(pair) == 2 and all(each is not None and each in moved for each in pair):
            a, b = pair
            forms = _quadratic_form(a, b, moved), _quadratic_form(b, a, moved), (a * b).sum() if kind == "Dot" else None
            found = next((each for each in forms if each is not None), None)
            return None if found is None else found.dimshuffle(["x"] * term.ndim)
    return _with_factors_inside(term, moved) if is_product_or_ratio(term) and not term.ndim else None


def _transposed(matrix: Variable) -> Variable:
    is_turned = producer(matrix) == "DimShuffle" and tuple(matrix.owner.op.new_order) == (1, 0)
    return matrix.owner.inputs[0] if is_turned else matrix.T


def _as_vector(variable: Variable) -> Variable:
    """The array behind a row or a column, or None if it is neither."""
    if is_sparse(variable) or variable.broadcastable.count(False) > 1:
        return None
    while rearranges(variable.owner) and variable.owner.inputs[0].broadcastable.count(False) <= 1:
        variable = variable.owner.inputs[0]
    return variable


def _quadratic_form(vector: Variable, image: Variable, moved: set[Variable]) -> Variable | None:
    """``vector @ image``, where that is a fixed matrix times the vector, along the eigenvectors of the matrix."""
    if image.owner is None or len(image.owner.inputs) != 2 or any(map(is_sparse, image.owner.inputs)):
        return None
    kind, (matrix, other) = core_producer(image), image.owner.inputs
    if kind == "Dot" and matrix in moved:
        matrix, other = other, matrix
    if matrix in moved or matrix.ndim != 2 or not is_same(_as_vector(other), vector):
        return None
    matrix, inverse = matrix.astype("float64"), linalg("nlinalg").matrix_inverse if kind != "Dot" else None
    if kind == "CholeskySolve":
        root = tensor.tril(matrix) if is_lower(core_op(image.owner.op)) else tensor.triu(matrix).T
        matrix, kind = tensor.dot(root, root.T), "Solve"
    if kind != "Dot" and kind != "Solve":
        return None
    matrix = inverse(matrix) if inverse else matrix
    # At a diagonal of ones, the units of the rows cannot hide small eigenvalues.
    scales = tensor.sqrt(abs(matrix.diagonal()))
    scales = tensor.switch(scales > 0, scales, 1)
    values, vectors = linalg("nlinalg").eigh((matrix + matrix.T) / 2 / scales / scales[:, None])
    values = tensor.switch(abs(values) > np.finfo(image.dtype).eps * values.size * abs(values).max(), values, 0)
    return (values * tensor.dot(vector.flatten() * scales, vectors) ** 2).sum()


def _with_factors_inside(term: Variable, moved: set[Variable]) -> Variable | None:
    """A sum times scalars that move, as the sum of such products."""
    factors = list(factors_of(term, moved))
    sums = [each for each, sign in factors if sign > 0 and each in moved and producer(each) == "Sum"]
    if len(sums) != 1 or sum(each in moved for each, _ in factors) < 2:
        return None
    factors.remove((sums[0], 1))
    steps = ((operator.mul if sign > 0 else operator.truediv, each) for each, sign in factors)
    return functools.reduce(lambda found, step: step[0](found, step[1]), steps, sums[0].owner.inputs[0]).sum()

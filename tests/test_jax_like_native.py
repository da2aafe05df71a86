"""The native ops' own tests on the JAX engine, and ops for which PyTensor's translation computes something else.

``test_jax_ops.py`` has the elementwise functions, the reductions and the array operations of ``test_native_ops.py``.
"""

import numpy as np
import pytest
import support
import test_native_branches as branches
import test_native_matrices as matrices
import test_native_ops as ops
import test_sorts as sorts
import test_special_functions as special
from matrices import N, S, eigh
from support import assert_engines_agree, by_native_engine, only_pytensor

from downhill.symbolic import tensor as T

pytestmark = only_pytensor

# XLA takes a second to compile each, and has no paths for particular sizes, so one small size stands for all.
NATIVE_TESTS = [
    *((branches.test_value_and_gradient, name) for name in list(branches.BRANCHES)[:2]),
    (branches.test_only_the_branch_that_is_taken_can_fail, "a check that always fails"),
    *((matrices.test_cholesky_reads_one_triangle, 3, "float32", lower) for lower in (True, False)),
    (matrices.test_triangular_solve, 3, (2,), False, 0, True),
    (matrices.test_triangular_solve, 3, (), True, 1, False),
    (matrices.test_solve_with_a_factor, 3, False),
    *((matrices.test_solve_of_each_kind, side, kind) for side in (3, 4) for kind in ("sym", "her", "pos")),
    *((matrices.test_solve_of_each_kind, 4, kind) for kind in ("gen", "tridiagonal")),
    (matrices.test_inverse_and_determinant, 4, "float32"),
    (matrices.test_only_triangles_are_taken_for_them, 0),
    (matrices.test_lu, 3),
    (matrices.test_generalized_eigenvalues,),
    (matrices.test_svd_qr_and_pseudoinverse, (4, 9)),
    (matrices.test_block_diagonal, (4,)),
    (matrices.test_in_a_loop, 7),
    (ops.test_digamma,),
    (ops.test_matrix_product, (7, 1, 3), "float32"),
    (ops.test_product_of_integers,),
    (ops.test_sparse_times_dense, "csc", (30,)),
    (sorts.test_short_rows, 33, "float64"),
    (sorts.test_gradients_and_order_statistics, 0),
    *((sorts.test_searchsorted, dtype) for dtype in ("float64", "int64")),
    (special.test_slope_in_the_shape_is_zero_at_the_ends,),
    (special.test_incomplete_beta_with_its_gradients,),
]


@pytest.fixture(autouse=True)
def on_jax(monkeypatch):
    monkeypatch.setattr(support, "DEFAULT_ENGINE", "jax")


@pytest.mark.parametrize("case", NATIVE_TESTS, ids=lambda case: "-".join([case[0].__name__, *map(str, case[1:])]))
def test_native_test(case):
    test, *arguments = case
    test(*arguments)


def test_pseudoinverse_keeps_small_singular_values():
    a, design = T.fmatrix(), np.vander(np.arange(2001), 2).astype("float32")
    (found,) = by_native_engine([N.pinv(a)], {a: design}, [(2, 2001)])
    np.testing.assert_allclose(found.astype(float) @ design, np.eye(2), atol=1e-4)


@pytest.mark.parametrize("lower", [True, False])
def test_one_triangle_is_read(lower):
    a, b, c = T.dtensor3(), T.dmatrix(), T.dmatrix()
    stack = np.random.default_rng(0).normal(size=(2, 4, 4)) / 2 + 4 * np.eye(4)
    values, vectors = eigh(a, lower)
    outputs = [values, vectors**2, S.eigvalsh(b, c, lower=lower), N.pinv(b, hermitian=True)]
    outputs += [S.solve(a, c, assume_a="pos", lower=lower, b_ndim=2), S.solve(b, c, assume_a="sym", lower=lower)]
    givens = {a: stack, b: stack[0], c: stack[1]}
    expected = support.by_library(outputs, givens, simplify=False)
    for found, right in zip(by_native_engine(outputs, givens, [each.shape for each in expected]), expected):
        np.testing.assert_allclose(found, right, atol=1e-12)


def test_duplicates_are_ignored():
    x, i = T.dmatrix(), T.lvector()
    outputs = [T.inc_subtensor(chosen, 10, ignore_duplicates=True) for chosen in (x[i], x[:, i], x[i, i])]
    assert_engines_agree(outputs, {x: np.arange(9.0).reshape(3, 3), i: np.array([1, 1, -1, 1])})


def test_sums_are_accumulated_in_their_own_dtype():
    x = T.fvector()
    outputs = [x.sum(acc_dtype="float64"), 3 * x.mean(), (x * np.float32([1e22, 1e30, 1e-37])).prod() / 1e30]
    found = by_native_engine(outputs, {x: np.float32([1e8, 1, -1e8])}, [()] * 3)
    np.testing.assert_allclose(found, [1, 1, -10], rtol=1e-6)


def test_integers_divided_by_zero():
    a, b = T.ivector(), T.ivector()
    found = by_native_engine([a // b, a % b], {a: np.int32([7, -7, -7]), b: np.int32([0, 0, 2])}, [(3,)] * 2)
    assert [each.tolist() for each in found] == [[0, 0, -4], [0, 0, 1]]

"""Linear algebra on the native engine, with its gradients, against the library's Python back end."""

import numpy as np
import pytest
from matrices import N, S, cholesky, eigh, inverse, qr
from support import assert_engines_agree, by_library, by_native_engine, only_pytensor
from targets import HOST, RUNNABLE, generate_for

from downhill.symbolic import grad, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import IS_AESARA, IS_BEFORE_3, linalg


def given(*shapes, dtype="float64", is_open=False):
    """Inputs whose squares are far from singular, and are not symmetric. Open lengths are not known to the kernels."""
    rng, givens = np.random.default_rng(0), {}
    for shape in shapes:
        value = rng.uniform(-1, 1, shape) / max(shape[-1:], default=1) ** 0.5
        value += 2 * np.eye(shape[-1]) if len(shape) > 1 and shape[-1] == shape[-2] else 0
        givens[T.TensorType(dtype, (None,) * len(shape) if is_open else shape)()] = value.astype(dtype)
    return givens


def check(results, givens, threads=None, with_gradient=True, simplify=True):
    results = list(results) if isinstance(results, (list, tuple)) else [results]
    if with_gradient:
        cost = sum(T.sin(each).sum() for each in results if each.dtype.startswith("float"))
        results += grad(cost, list(givens), disconnected_inputs="ignore")
    assert_engines_agree(results, givens, threads, simplify)


def shuffled(a):
    """The same rows in an order in which elimination must exchange them."""
    return T.concatenate([a[..., 2:, :], a[..., :2, :]], a.ndim - 2)


@pytest.mark.parametrize("side, dtype", [(1, "float64"), (3, "float32"), (13, "float32"), (50, "float64")])
@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle(side, dtype, lower):
    givens = given((side, side), dtype=dtype)
    check(cholesky(*givens, lower), givens)


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda each: f"{each.vector_bytes}B")
def test_large_factor_on_threads_with_open_lengths(target, monkeypatch):
    generate_for(target, monkeypatch)
    givens = given((131, 5), (131,), is_open=True, dtype="float64" if target is HOST else "float32")
    x, y = givens
    factor = cholesky(T.exp(-((x[:, None] - x[None]) ** 2).sum(2)) + 4 * T.eye(x.shape[0], dtype=x.dtype))
    check([S.solve_triangular(factor, y, lower=True), T.log(T.diagonal(factor))], givens, threads=3)


@pytest.mark.parametrize("side, columns", [(3, ()), (3, (2,)), (4, (70,)), (19, ()), (19, (27,)), (70, (9,))])
@pytest.mark.parametrize("lower, trans, unit", [(True, 0, False), (False, 0, True), (True, 1, False)])
def test_triangular_solve(side, columns, lower, trans, unit):
    givens = given((side, side), (side, *columns))
    check(S.solve_triangular(*givens, lower=lower, trans=trans, unit_diagonal=unit), givens)


@pytest.mark.parametrize("side", [3, 21])
@pytest.mark.parametrize("lower", [True, False])
def test_solve_with_a_factor(side, lower):
    givens = given((side, side), (side, 2))
    a, b = givens
    check(S.cho_solve((a, lower), b), givens, with_gradient=not IS_BEFORE_3)


@pytest.mark.parametrize("side", [3, 11])
@pytest.mark.parametrize("kind", ["gen", "sym", "her", "pos", *([] if IS_AESARA else ["tridiagonal", "banded"])])
def test_solve_of_each_kind(side, kind):
    givens = given((side, side), (side,))
    a, b = givens
    solution = S.solve(shuffled(a) if kind == "gen" else a, b, assume_a=kind, lower=side == 3)
    check(solution, givens, simplify=False)  # PyTensor's rewrites read the other triangle for the gradient.


@pytest.mark.parametrize(
    "side, dtype", [(1, "float64"), (4, "float32"), (23, "float32"), (37, "float64"), (133, "float64")]
)
def test_inverse_and_determinant(side, dtype):
    givens = given((side, side), dtype=dtype)
    a = shuffled(*givens)
    check([inverse(a), N.det(a / 2)], givens)


@pytest.mark.parametrize("make", [T.tril, lambda a: T.triu(a) * 2, cholesky, lambda a: T.diag(T.diagonal(a))])
def test_general_ops_on_triangles(make):
    givens = given((100, 100), (100, 97))
    a, b = make(*list(givens)[:1]), list(givens)[1]
    check([S.solve(a, b), inverse(a), N.det(a / 2), a @ a.T, b.T @ a, a @ a], givens, with_gradient=False)
    check([S.solve(a @ a.T, b), N.det(a @ a.T / 4), cholesky(a @ a.T), cholesky(a.T @ a)], givens, with_gradient=False)


@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_only_triangles_are_taken_for_them(offset):
    givens = given((6, 6))
    (a,) = givens
    near = [T.tril(a, offset), T.triu(a, offset), T.tril(a)[::-1], T.tril(a).reshape((3, 12)).T.reshape((6, 6))]
    near += [T.switch(T.tri(6, k=offset), 0, a), T.exp(T.tril(a)), T.tril(a) + T.triu(a, 2)]
    check([N.det(each + 3 * T.eye(6)) for each in near], givens, with_gradient=False)


@only_pytensor
@pytest.mark.parametrize("side", [3, 9])
def test_lu(side):
    givens = given((side, side), (side,))
    a, b = shuffled(*list(givens)[:1]), list(givens)[1]
    check([*S.lu(a), *S.lu(a, permute_l=True), *S.lu(a, p_indices=True)], givens)
    check([*S.lu_factor(a), S.lu_solve(S.lu_factor(T.stack([a, a.T])), b, b_ndim=1)], givens)
    other_pivots = linalg("slinalg", "decomposition.lu").pivot_to_permutation(S.lu(a, p_indices=True)[0])
    assert_engines_agree([other_pivots], givens, may_call=True)


@pytest.mark.parametrize("side, lower, dtype", [(3, True, "float32"), (31, False, "float64")])
def test_eigh_has_the_signs_of_the_library(side, lower, dtype):
    givens = given((side, side), dtype=dtype)
    values, vectors = eigh(*givens, lower)
    check([values, vectors], givens)
    check(values, givens)


def test_generalized_eigenvalues():
    givens = given((7, 7), (7, 7))
    check(S.eigvalsh(*givens), givens)


@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (30, 30)])
def test_svd_qr_and_pseudoinverse(shape):
    givens = given(shape)
    (a,) = givens
    check([*N.svd(a, full_matrices=False), *qr(a, "reduced")], givens, with_gradient=not IS_AESARA)
    check([N.svd(a, compute_uv=False), qr(a, "r")], givens, with_gradient=not IS_AESARA)
    check([*N.svd(a), *qr(a, "complete")], givens, with_gradient=False)
    check(N.pinv(a), givens, with_gradient=not IS_AESARA or shape[0] == shape[1])


@only_pytensor
@pytest.mark.parametrize("side", [3, 10])
@pytest.mark.parametrize(
    "compute",
    [
        lambda a, b, side: S.solve_triangular(cholesky(a), b, lower=True, b_ndim=1),
        lambda a, b, side: S.solve(shuffled(a), b[..., None] * b[..., None, :2]),
        lambda a, b, side: [inverse(a), N.det(a), *N.slogdet(a)],
        pytest.param(
            lambda a, b, side: [*eigh(a), *qr(T.specify_shape(a, (None, side, side))), N.svd(a, compute_uv=False)],
            marks=pytest.mark.skipif(IS_BEFORE_3, reason="the library has no eigh of a stack"),
        ),
        lambda a, b, side: T.trace(a, axis1=1, axis2=2),
        pytest.param(
            lambda a, b, side: S.cho_solve((a, True), b, b_ndim=1),
            marks=pytest.mark.skipif(IS_BEFORE_3, reason="the library has no gradient to compare with"),
        ),
    ],
)
def test_stacks(side, compute):
    givens = given((5, side, side), (2, 5, side), is_open=side == 3)
    check(compute(*givens, side), givens)


@only_pytensor
@pytest.mark.parametrize("batch", [(), (4,)])
def test_block_diagonal(batch):
    givens = given((*batch, 2, 3), (3, 1), (*batch, 2, 2), is_open=True)
    check(S.block_diag(*givens), givens, with_gradient=False)


@pytest.mark.parametrize("side", [2, 7])
def test_in_a_loop(side):
    givens = given((6, side), (side, side))
    items, a = givens

    def step(item, state):
        factor = cholesky(state @ state.T + T.outer(item, item))
        moved = S.solve(a, factor) + inverse(T.diag(2 + item)) + T.diag(T.cos(eigh(state)[0]) / 4 if side > 2 else item)
        return moved, S.solve_triangular(factor, item, lower=True) * N.det(moved)

    check(scan(step, items, [a, None])[0], givens)


@pytest.mark.parametrize("side", [2, 12, 130])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_matrix_that_is_not_finite(side, spoiler):
    givens = given((side, side))
    (a,) = givens
    givens[a][1, 0] = spoiler
    factor = S.Cholesky(on_error="nan")(a) if IS_AESARA else cholesky(a)
    results = [factor, eigh(a)[1], N.svd(a)[0], qr(a)[1], N.det(a).reshape((1, 1))]
    for found in by_native_engine(results, givens, [(side, side)] * 4 + [(1, 1)]):
        assert not np.isfinite(found[-1, -1])


@pytest.mark.parametrize("side", [2, 12, 130])
def test_singular_matrix(side):
    a = T.matrix(dtype="float64")
    value = np.ones((side, side))
    factor = S.Cholesky(on_error="nan")(a) if IS_AESARA else cholesky(a)
    found = by_native_engine([factor, inverse(a), N.det(a)], {a: value}, [value.shape] * 2 + [()])
    assert np.isnan(found[0]).all() and np.isnan(found[1]).all() and found[2] == 0


def test_many_columns_are_solved_as_accurately_as_few():
    side, rng = 30, np.random.default_rng(0)
    places = np.linspace(0, 1, side)
    factor = np.linalg.cholesky(np.exp(-((places[:, None] - places) ** 2)) + 1e-11 * np.eye(side))
    a, b, truth = T.matrix(dtype="float64"), T.matrix(dtype="float64"), rng.normal(size=(side, 500))
    solved, givens = [S.solve_triangular(a, b, lower=True)], {a: factor, b: factor @ truth}
    ours, theirs = by_native_engine(solved, givens, [truth.shape])[0], by_library(solved, givens)[0]
    assert abs(ours - truth).max() < 5 * abs(theirs - truth).max()

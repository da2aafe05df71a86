"""Losses with linear algebra: the forms that they are given before the gradient, and matrices that fail."""

import numpy as np
import pytest
from support import GRAPH, NATIVE, only_pytensor, param, values_of
from test_native_matrices import IS_AESARA, N, S, cholesky, inverse

import downhill
from downhill.symbolic import scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import undeprecated

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(5, 5)) + 3 * np.eye(5), RNG.normal(size=(5, 2))
both_engines = pytest.mark.parametrize("options", [NATIVE, GRAPH], ids=["native", "graph"])


def loss_and_gradient(build, start, options=NATIVE):
    w = param(start, dtype=start.dtype)
    train, _ = next(downhill.SGD(build(w)).iterate(learning_rate=2**10, momentum=0, **options))
    return train["loss"], (start - w.get_value()) / 2**10


def by_differences(compute, start):
    steps = 1e-6 * np.eye(start.size).reshape(-1, *start.shape)
    return np.reshape([compute(start + step) - compute(start - step) for step in steps], start.shape) / 2e-6


def unit_lower(a):
    return np.tril(a, -1) + np.eye(len(a))


FORMS = {
    "inverse on the left": (lambda a: inverse(a) @ B, lambda a: np.linalg.inv(a) @ B),
    "transposed inverse": (lambda a: T.dot(inverse(a).T, B[:, 0]), lambda a: np.linalg.inv(a).T @ B[:, 0]),
    "inverse on the right": (lambda a: T.dot(B.T, inverse(a)), lambda a: B.T @ np.linalg.inv(a)),
    "vector and inverse": (lambda a: T.dot(B[:, 0], inverse(a)), lambda a: B[:, 0] @ np.linalg.inv(a)),
    "two inverses": (lambda a: inverse(inverse(a).T), lambda a: a.T),
    "transposed solve": (
        lambda a: S.solve_triangular(a, B, lower=True, trans=1),
        lambda a: np.linalg.solve(np.tril(a).T, B),
    ),
    "unit solve": (
        lambda a: S.solve_triangular(a, B, lower=True, unit_diagonal=True),
        lambda a: np.linalg.solve(unit_lower(a), B),
    ),
    "solve with a factor": (
        lambda a: S.cho_solve((a, False), B),
        lambda a: np.linalg.solve(np.triu(a).T @ np.triu(a), B),
    ),
    "factor of a known product": (
        lambda a: cholesky(T.tril(a - 3.5) @ T.tril(a - 3.5).T)[:2],
        lambda a: np.linalg.cholesky(np.tril(a - 3.5) @ np.tril(a - 3.5).T)[:2],
    ),
    "diagonal of a product": (lambda a: T.diagonal(a[:3] @ a), lambda a: np.diagonal(a[:3] @ a)),
    "pseudoinverse": (lambda a: N.pinv(a[:2]), lambda a: np.linalg.pinv(a[:2])),
    "ratio of negative determinants": (
        lambda a: T.log(N.det(-a) / (2 * N.det(-a - 1))),
        lambda a: np.log(np.linalg.det(-a) / (2 * np.linalg.det(-a - 1))),
    ),
}
if not IS_AESARA:
    FORMS["blocks"] = (
        lambda a: S.block_diag(a[:4, :2].reshape((2, 2, 2)), a[:1])[:, 1:],
        lambda a: np.stack([np.block([[x, np.zeros((2, 5))], [0, 0, a[0]]])[1:] for x in a[:4, :2].reshape(2, 2, 2)]),
    )
    FORMS["vectors with one matrix"] = (
        lambda a: S.solve(a, B.T, b_ndim=1) * B.T,
        lambda a: np.linalg.solve(a, B).T * B.T,
    )


@pytest.mark.parametrize("name", FORMS)
def test_restated_form_has_the_value_and_the_gradient(name):
    symbolic, plain = FORMS[name]
    loss, gradient = loss_and_gradient(lambda a: T.sin(symbolic(a) + 1).sum(), A)
    assert loss == pytest.approx(np.sin(plain(A) + 1).sum(), rel=1e-11)
    np.testing.assert_allclose(gradient, by_differences(lambda a: np.sin(plain(a) + 1).sum(), A), atol=1e-6)


@both_engines
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_logarithm_of_a_determinant_out_of_range(scale, options):
    start = (scale * (np.eye(40) + RNG.normal(size=(40, 40)) / 20)).astype("float32")
    loss, gradient = loss_and_gradient(lambda a: T.log(T.sqrt(np.float32(2) * N.det(a))), start, options)
    assert loss == pytest.approx((np.log(2) + np.linalg.slogdet(start.astype(float))[1]) / 2, rel=1e-5)
    np.testing.assert_allclose(gradient * scale, np.linalg.inv(start / scale).T / 2, atol=1e-4)


@only_pytensor
def test_slogdet_of_a_stack_keeps_its_sign():
    start = 1e-100 * np.stack([A, -A])
    loss, _ = loss_and_gradient(lambda a: (T.mul(*N.slogdet(a)) * [1, 2]).sum(), start)
    assert loss == pytest.approx(np.prod(np.linalg.slogdet(start), 0) @ [1, 2])


def test_one_factorization_serves_all_solves_and_their_gradients():
    a = param(np.kron(A, np.eye(2)))
    optimizer = downhill.SGD(S.solve(a, np.ones(10)).sum() + (np.arange(10.0) @ inverse(a))[0] + T.log(N.det(a)))
    next(optimizer.iterate(**NATIVE))
    assert optimizer.explain().partition("# From these primitives")[2].count("task=Elimination") == 1


def raising_cholesky(a):
    return S.Cholesky(on_error="raise")(a) if IS_AESARA else undeprecated(S.cholesky)(a, on_error="raise")


def in_a_loop(a):
    return scan(lambda state: cholesky(state), outputs_info=a, n_steps=2)[0]


FAILURES = {
    "cholesky of a matrix that is not positive definite gives": raising_cholesky,
    "solve of a matrix that is not positive definite": lambda a: S.solve(a, np.ones(2), assume_a="pos"),
    "solve of a singular matrix": lambda a: S.solve(a, np.ones(2)),
    "solve_triangular of a singular matrix": lambda a: S.solve_triangular(a - 1, np.ones(2)),
    "inv of a singular matrix": inverse,
    "cholesky of a matrix that is not positive definite, in a scan,": in_a_loop,
    r"log\(-1\) gives nan": lambda a: cholesky(T.log(a - 2)),
}


@both_engines
@pytest.mark.parametrize("phrase", FAILURES)
def test_failure_names_the_op(phrase, options):
    with pytest.raises(ValueError, match=phrase):
        downhill.minimize(FAILURES[phrase](param(np.ones((2, 2)))).sum(), algo="sgd", max_updates=3, **options)


@both_engines
def test_update_that_meets_a_bad_matrix_changes_nothing(options):
    w, x = param([1.0]), T.vector("x", dtype="float64")
    loss = raising_cholesky(w[0] * (T.eye(2, dtype="float64") + x[0] * (1 - np.eye(2))))[0, 0] ** 2
    batches = [[np.array([each])] for each in (0.5, 0.5, 2.0, 0.5)]
    with pytest.warns(RuntimeWarning, match="cholesky of a matrix that is not positive definite"):
        list(downhill.SGD(loss).iterate(batches, batches[:1], learning_rate=0.125, momentum=0, **options))
    assert w.get_value() == pytest.approx(0.75)


@both_engines
@pytest.mark.parametrize("algo", ["lbfgs", "lm"])
def test_search_backs_away_from_a_matrix_that_is_not_positive_definite(algo, options):
    """The first step of either overshoots the edge at a correlation of one."""
    w = param([0.6])
    factor = raising_cholesky(T.eye(2, dtype="float64") + w[0] * (1 - np.eye(2)))
    downhill.minimize(((T.log(T.diagonal(factor)) - [0, -3]) ** 2).sum(), algo=algo, **options)
    np.testing.assert_allclose(abs(values_of([w])), np.sqrt(1 - np.exp(-6)), rtol=1e-6)


@both_engines
def test_matrix_that_is_not_square_is_an_error(options):
    x = T.matrix("x", dtype="float64")
    with pytest.raises(ValueError, match=r"square|shape"):
        downhill.minimize(inverse(x * param(1.0)).sum(), [np.ones((3, 2))], max_updates=1, **options)

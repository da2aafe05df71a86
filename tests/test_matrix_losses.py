"""Losses with linear algebra: the forms that they are given before the gradient, and matrices that fail."""

import numpy as np
import pytest
import threadpoolctl
from matrices import N, S, cholesky, eigh, inverse
from support import GRAPH, NATIVE, by_library, by_native_engine, only_pytensor, param, values_of
from targets import HOST, RUNNABLE, generate_for

import downhill
from downhill.engines.native.codegen.linalg import eigen_svd
from downhill.engines.native.runtime import jit
from downhill.symbolic import grad, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import IS_AESARA, module, undeprecated
from downhill.symbolic.rewrite.sign_invariance import AnyEigh, AnySVD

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


def rebuilt(values, vectors, between):
    return between(vectors, T.exp(values / 9)) @ vectors.T


# Each with whether it is the same for any signs of the vectors.
SPECTRAL = {
    "values": (lambda w, v: w**2, True),
    "scaled columns": (lambda w, v: rebuilt(w, v, lambda v, w: v * w), True),
    "a diagonal between": (lambda w, v: rebuilt(w, v, lambda v, w: T.dot(v, T.diag(w))), True),
    "projection": (lambda w, v: B.T @ v[:, -2:] @ v[:, -2:].T, True),
    "one vector twice": (lambda w, v: v[:, 0] * (v[:, 0] @ B[:, 0]), True),
    "squares": (lambda w, v: (B.T @ v) ** 2, True),
    "vectors": (lambda w, v: B.T @ v, False),
    "other slices": (lambda w, v: v[:, :2] @ v[:, -2:].T, False),
    "two vectors": (lambda w, v: v[:, 0] * v[:, 1], False),
    "rows of them": (lambda w, v: v @ v, False),
    "mixed": (lambda w, v: v @ A @ v.T, False),
    "summed": (lambda w, v: v.sum(1) ** 2, False),
}


@pytest.mark.parametrize("name", SPECTRAL)
def test_signs_of_eigenvectors_are_the_librarys_wherever_they_matter(name):
    compute, is_even = SPECTRAL[name]
    w = param(A)
    loss = T.sin(compute(*eigh(w)) + 1).sum()
    expected = by_library([loss, grad(loss, w)], {})
    optimizer = downhill.SGD(loss)
    train, _ = next(optimizer.iterate(learning_rate=1, momentum=0, **NATIVE))
    np.testing.assert_allclose([train["loss"], *(A - w.get_value()).flat], np.append(*expected), atol=1e-11)
    assert ("ImplicitQRCode" in optimizer.explain()) == is_even


def with_spectrum(values, rows, columns):
    left, right = (np.linalg.qr(RNG.normal(size=(side, len(values))))[0] for side in (rows, columns))
    return left * values @ right.T


UNTIDY = {
    "one by one": np.array([[-2.0]]),
    "identity": np.eye(21),
    "ones": np.ones((21, 21)),
    "graded": with_spectrum(10.0 ** -np.linspace(0, 5, 21), 21, 21),
    "steeply graded": with_spectrum(10.0 ** -np.linspace(0, 15, 21), 21, 21),
    "clustered": with_spectrum(np.repeat([1, 1 + 1e-13, 1e-3], 7), 21, 21),
    "huge": 1e250 * RNG.normal(size=(21, 21)),
    "tiny": 1e-250 * RNG.normal(size=(21, 21)),
    "low rank": with_spectrum(np.array([3.0, 2, 1]), 21, 21),
    "zeros on the diagonal": np.diag(np.arange(21.0) % 3) + np.eye(21, k=-1),
    "close pairs": np.diag(abs(np.arange(21.0) - 10)) + np.eye(21, k=-1),
    "tall": RNG.normal(size=(37, 6)),
    "wide stack" if not IS_AESARA else "wide": RNG.normal(size=(5, 4, 9)[IS_AESARA:]),
}


@pytest.mark.parametrize("target", [HOST, RUNNABLE[0]], ids=["widest", "narrowest"])
def test_rotations_are_accurate_without_lapack(target, monkeypatch, tmp_path):
    generate_for(target, monkeypatch)
    monkeypatch.setenv("DOWNHILL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_addresses", {})
    monkeypatch.setattr(eigen_svd, "decompose", lambda *args: None)
    for value in UNTIDY.values():
        if target is HOST or value.shape == (21, 21):
            check_rotations(value)


def test_rotations_leave_zeros_and_nan_to_lapack():
    check_rotations(np.zeros((21, 21)))
    a = T.matrix(dtype="float64")
    for found in by_native_engine(
        [AnyEigh()(a)[0], AnySVD(False)(a)[1]], {a: A + np.diag([0, 0, np.nan, 0, 0])}, [5, 5]
    ):
        assert np.isnan(found).all()


def check_rotations(value):
    a, scale = T.TensorType("float64", value.shape)(), abs(value).max() or 1

    def close(found, expected, unit=1.0):
        np.testing.assert_allclose(found / unit, np.broadcast_to(expected / unit, found.shape), rtol=0, atol=1e-13)

    svd = AnySVD(full_matrices=False)
    expected = np.linalg.svd(value, full_matrices=False)
    parts = (svd if value.ndim == 2 else module("tensor.blockwise").Blockwise(svd))(a)
    u, s, vt = by_native_engine(parts, {a: value}, [each.shape for each in expected])
    close(s, expected[1], scale), close(u * s[..., None, :] @ vt, value, scale)
    close(u.swapaxes(-1, -2) @ u, np.eye(s.shape[-1])), close(vt @ vt.swapaxes(-1, -2), np.eye(s.shape[-1]))
    if value.shape[0] == value.shape[-1]:
        w, v = by_native_engine(AnyEigh()(a), {a: value}, [value.shape[:1], value.shape])
        close(w, np.linalg.eigvalsh(value), scale), close(np.tril(v * w @ v.T), np.tril(value), scale)
        close(v.T @ v, np.eye(len(v)))


@both_engines
def test_gradients_of_values_alone(options):
    """Aesara has none for singular values, and neither library has one where eigenvalues are equal."""
    _, gradient = loss_and_gradient(lambda a: N.svd(a, compute_uv=False).sum(), B.T, options)
    np.testing.assert_allclose(gradient, by_differences(lambda a: np.linalg.norm(a, "nuc"), B.T), atol=1e-7)
    _, gradient = loss_and_gradient(lambda a: (eigh(a, lower=False)[0] ** 2).sum(), np.eye(3), options)
    np.testing.assert_allclose(gradient, 2 * np.eye(3), atol=1e-14)


def test_function_raises_where_the_library_does():
    a = T.matrix(dtype="float64")
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        downhill.function([a], raising_cholesky(a))(-np.eye(2))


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
    assert optimizer.explain().partition("# From these primitives")[2].count("task=LU") == 1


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


def test_lapack_runs_on_one_thread_and_the_setting_is_put_back(monkeypatch):
    def counts():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    seen, drive = [], jit.driver_function()
    monkeypatch.setattr(jit, "driver_function", lambda: lambda *args: seen.append(counts()) or drive(*args))
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = counts()
        downhill.minimize(eigh(param(A))[1].sum(), algo="sgd", max_updates=1, **NATIVE)
        assert seen and all(each == {1} for each in seen) and counts() == before

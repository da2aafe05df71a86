"""The rules that take a matrix as a whole, against plain NumPy."""

import numpy as np
import pytest
from support import NATIVE, param, run_epochs

import downhill


def soap_by_numpy(w, gradient, updates, longest, clip):
    """With the mean in the parameter's own axes, as the paper has it."""
    mean, spread, left, right = 0, 0, 0, 0
    q, p = np.eye(w.shape[0]), np.eye(w.shape[1])
    for t in range(1, updates + 1):
        g = gradient(w)
        mean, spread = (mean + g) / 2, (spread + (q.T @ g @ p) ** 2) / 2
        step = np.clip(q.T @ mean @ p / (np.sqrt(spread / (1 - 0.5**t)) + 1e-8), -clip, clip)
        w = w - 0.1 * q @ step @ p.T / (1 - 0.5**t)
        left, right = (left + g @ g.T) / 2, (right + g.T @ g) / 2
        if t % 3 == 1:
            q, p = (
                np.linalg.qr(c @ b / abs(c).max() + 1e-6 * b)[0] if len(b) <= longest else b
                for c, b in ((left, q), (right, p))
            )
    return w


@pytest.mark.parametrize(("shape", "longest", "clip"), [((3, 2, 2), 4, None), ((4, 3), 3, None), ((4, 3), 3, 0.7)])
def test_soap(shape, longest, clip, on):
    start = np.random.default_rng(0).normal(size=shape)
    w = param(start)
    options = {"beta1_halflife": 1, "beta2_halflife": 1, "soap_every": 3, "soap_max_length": longest, **on}
    options |= {"soap_clip": clip} if clip else {}
    run_epochs(downhill.build("soap", ((w - 3) ** 4).sum()), 8, learning_rate=0.1, **options)
    expected = soap_by_numpy(start.reshape(shape[0], -1), lambda w: 4 * (w - 3) ** 3, 8, longest, clip or np.inf)
    np.testing.assert_allclose(w.get_value(), expected.reshape(shape), rtol=1e-7)


def test_soap_that_never_turns_is_adam(on):
    ends = []
    for algo, options in (("soap", {"soap_every": 0}), ("adam", {})):
        w = param(np.random.default_rng(0).normal(size=(4, 3)))
        run_epochs(downhill.build(algo, ((w - 3) ** 4).sum()), 8, learning_rate=0.1, **options, **on)
        ends.append(w.get_value())
    np.testing.assert_allclose(*ends, rtol=1e-10)


def test_muon_takes_filters_as_a_matrix_when_asked():
    slope = np.random.default_rng(0).normal(size=(2, 2, 3))
    w, table = param(np.zeros((2, 2, 3))), param(np.zeros((2, 6)))
    chosen = {w: {"orthogonalize": True}, table: {"orthogonalize": False, "beta1_halflife": 0}}
    optimizer = downhill.build("muon", (slope * (w + table.reshape((2, 2, 3)))).sum())
    exact = {"muon_coefficients": (1.875, -1.25, 0.375), "muon_iterations": 6}  # This iteration converges.
    run_epochs(optimizer, 1, learning_rate=1, param_options=chosen, **exact, **NATIVE)
    u, _, v = np.linalg.svd(slope.reshape(2, 6), full_matrices=False)
    np.testing.assert_allclose(w.get_value().reshape(2, 6), -np.sqrt(3) * u @ v, rtol=1e-6)
    np.testing.assert_allclose(table.get_value(), -np.sign(slope).reshape(2, 6), rtol=1e-6)

"""L-BFGS against SciPy on its own."""

import numpy as np
import pytest
import scipy.optimize
from support import NATIVE, bowl, param, regression, values_of

import downhill
from downhill.symbolic import tensor as T


def rosenbrock():
    w = param([-1.2, 1, 0.5])
    return w, (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def test_iterations_are_those_of_scipy(on):
    (w, loss), ours, theirs = rosenbrock(), [], []
    result = scipy.optimize.minimize(
        scipy.optimize.rosen, w.get_value(), jac=scipy.optimize.rosen_der, method="L-BFGS-B",
        callback=lambda point: theirs.append(point.copy()),
    )  # fmt: skip
    optimizer = downhill.build("lbfgs", loss)
    optimizer.minimize(callback=lambda _: ours.append(w.get_value()), **on)
    assert (optimizer.stop_reason, optimizer.epoch) == ("converged", result.nit)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    np.testing.assert_allclose(optimizer.history.train["loss"][1:5], [scipy.optimize.rosen(x) for x in theirs[:4]])


def test_full_batch_least_squares(on):
    params, loss, (x, y) = regression(rows=200)
    downhill.minimize(loss, [x, y], algo="lbfgs", **on)
    np.testing.assert_allclose(values_of(params), np.linalg.lstsq(np.c_[x, np.ones(200)], y, rcond=None)[0], atol=1e-5)


def test_max_updates_counts_iterations():
    optimizer = downhill.LBFGS(rosenbrock()[1])
    optimizer.minimize(max_updates=4, **NATIVE)
    assert (optimizer.stop_reason, optimizer.epoch) == ("max_updates", 4)


def test_trial_outside_the_domain_is_backed_away_from(on):
    w = param([0.5])
    downhill.minimize((30 * w - T.log(w)).sum(), algo="lbfgs", **on)
    np.testing.assert_allclose(w.get_value(), 1 / 30, rtol=1e-4)


def test_iterate_and_mini_batches_are_refused():
    with pytest.raises(TypeError, match="minimize"):
        downhill.LBFGS(bowl()[1]).iterate()
    _, loss, data = regression()
    with pytest.raises(ValueError, match="full batch"):
        downhill.minimize(loss, data, algo="lbfgs", batch_size=10, **NATIVE)

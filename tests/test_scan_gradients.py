"""The gradient of a loop that stops early, against finite differences."""

import numpy as np
import pytest
from support import by_library, param

import downhill
from downhill.symbolic import grad, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import Mode, function, module
from downhill.symbolic.ops import OpFromGraph

until = module("scan.utils").until
START = np.array([0.9, 0.2, 0.4, *np.linspace(0.5, 1.5, 8)])  # A weight, two states and a sequence.


def plain(w, limit=1.5, **options):
    return scan(lambda x, h, a: (h * a + T.sin(x), until(h > limit)), [w[3:]], [w[1]], [w[0]], **options)[0]


def state_taps(w):
    def step(x, older, h, a):
        return h * a + older * T.sin(x) + x, until(h > 2.5)

    return scan(step, [w[3:]], [{"initial": w[1:3], "taps": [-2, -1]}], [w[0]])[0]


def sequence_taps_and_a_map(w):
    def step(before, x, h, a):
        return [h * a + T.sin(before * x), h * x], until(h > 1.5)

    return sum(scan(step, [{"input": w[3:], "taps": [-1, 0]}], [w[1], None], [w[0]])[0])


def inside_an_op(w):
    v = w.type()
    return OpFromGraph([v], [plain(v)])(w)


LOOPS = {
    "plain": plain,
    "backwards": lambda w: plain(w, go_backwards=True),
    "never stops": lambda w: plain(w, 100),
    "stops at once": lambda w: plain(w, 0),
    "state taps": state_taps,
    "sequence taps and a map": sequence_taps_and_a_map,
    "inside a loop": lambda w: scan(lambda scale, v: plain(scale * v)[-1], [T.constant([1, 1.1])], None, [w])[0],
    "inside an op": inside_an_op,
}


def differences(name):
    w = T.dvector()
    loss = function([w], (LOOPS[name](w) ** 2).sum(), mode=Mode("py", None))
    return [(loss(START + step) - loss(START - step)) / 2e-6 for step in 1e-6 * np.eye(len(START))]


@pytest.mark.parametrize("name", LOOPS)
def test_gradient_that_the_user_took(name):
    w = T.dvector()
    found = downhill.function([w], grad((LOOPS[name](w) ** 2).sum(), w))(START)
    np.testing.assert_allclose(found, differences(name), rtol=1e-6, atol=1e-7)


def test_step_of_a_run(on):
    if on["engine"] == "jax":
        pytest.skip("JAX needs the number of steps beforehand")
    w = param(START)
    downhill.minimize((plain(w) ** 2).sum(), algo="sgd", learning_rate=0.01, max_updates=1, keep="last", **on)
    np.testing.assert_allclose((START - w.get_value()) / 0.01, differences("plain"), rtol=1e-6, atol=1e-7)


def test_least_squares():
    w = param(START)
    downhill.fit(((plain(w, 100) - by_library([plain(param(1.01 * START), 100)], {})[0]) ** 2).sum(), covariance=False)
    np.testing.assert_allclose(*by_library([plain(w, 100), plain(param(1.01 * START), 100)], {}), rtol=1e-7)

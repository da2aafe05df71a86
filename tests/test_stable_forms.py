"""Formulas that overflow or lose their digits as they are written, against values worked out by other means."""

import numpy as np
import pytest
from scipy import special
from support import NATIVE, by_native_engine, only_pytensor, param

import downhill
from downhill.symbolic import grad, scan, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import IS_BEFORE_3, RELEASE
from downhill.symbolic.ops import OpFromGraph
from downhill.updates.objective import Objective

TINY = 1e-30
SLOPE = 2 / np.sqrt(np.pi)


def inside_an_op(w):
    v = T.dvector()
    return T.log(OpFromGraph([v], [T.sigmoid(v)])(w))


def square_of(w):
    return T.exp(w * np.array([[1, 0], [0, 0]]) + np.array([[0, 0], [800, 0]]))


# The formula, a point, and the value and the slope there.
FORMS = {
    "log(1 + x)": (lambda w: T.log(1 + w), TINY, TINY, 1),
    "log(1 - x)": (lambda w: T.log(1 - w), TINY, -TINY, -1),
    "log(x + 1 + x)": (lambda w: T.log(w + 1 + w), TINY, 2 * TINY, 2),
    "log(1 - x + tiny)": (lambda w: T.log(1 - w + TINY), 1, np.log(TINY), -1 / TINY),
    "exp(x) - 1": (lambda w: T.exp(w) - 1, TINY, TINY, 1),
    "1 - exp(x)": (lambda w: 1 - T.exp(w), TINY, -TINY, -1),
    "sigmoid": (T.sigmoid, 50, 1, np.exp(-50)),
    "1 - sigmoid": (lambda w: 1 - T.sigmoid(w), 50, np.exp(-50), -np.exp(-50)),
    "1 - erf": (lambda w: 1 - T.erf(w), 9, special.erfc(9), -SLOPE * np.exp(-81)),
    "1 + erf": (lambda w: 1 + T.erf(w), -9, special.erfc(9), SLOPE * np.exp(-81)),
    "erf - 1": (lambda w: T.erf(w) - 1, 9, -special.erfc(9), SLOPE * np.exp(-81)),
    "1 - erfc": (lambda w: 1 - T.erfc(w), TINY, SLOPE * TINY, SLOPE),
    "1 - (1 - x)": (lambda w: 1 - (1 - w), TINY, TINY, 1),
    "x + large - large": (lambda w: (w + T.exp(w + 90)) - T.exp(w + 90), 3, 3, 1),
    "x / x": (lambda w: w / w + w, 0, 1, 1),
    "x * x / x": (lambda w: T.sin(w) * w / w, 0, 0, 1),
    "y / x * x": (lambda w: T.cos(w) / w * w, 0, 1, 0),
    "log(y / x)": (lambda w: T.log(T.tanh(w) / w), 1e200, -np.log(1e200), -1e-200),
    "zero times": (lambda w: 0 * T.log(w) + w, 0, 0, 1),
    "zero over": (lambda w: 0 / w + w, 0, 0, 1),
    "branch not taken": (lambda w: T.switch(w > 0, T.sqrt(w) * T.log(w), 2 * w), -1, -2, 2),
    "nested branches": (lambda w: T.switch(w < 5, T.switch(w > 0, T.sqrt(w), w), T.sqrt(w - 5)), -1, -1, 1),
    "exp(log)": (lambda w: T.exp(T.log(w)), 0, 0, 1),
    "exp(log1p)": (lambda w: T.exp(T.log1p(w)), -1, 0, 1),
    "exp(log1mexp)": (lambda w: T.exp(T.log1mexp(w)), 0, 0, -1),
    "expm1(softplus)": (lambda w: T.log(T.expm1(T.softplus(w))), 800, 800, 1),
    "log1p(expm1)": (lambda w: T.log1p(T.expm1(w)), 800, 800, 1),
    "softplus(log)": (lambda w: T.softplus(T.log(w)), 0, 0, 1),
    "log1mexp(log)": (lambda w: T.log1mexp(T.log(w)), 0, 0, -1),
    "sqrt(x) ** 2": (lambda w: T.sqrt(w) ** 2, 0, 0, 1),
    "sqrt(x ** 2)": (lambda w: T.sqrt(w**2), -1e200, 1e200, -1),
    "arctanh(tanh)": (lambda w: T.arctanh(T.tanh(w)), 30, 30, 1),
    "arcsinh(sinh)": (lambda w: T.arcsinh(T.sinh(w)), 800, 800, 1),
    "log(sqrt(exp))": (lambda w: T.log(T.sqrt(T.exp(w))), 2000, 1000, 0.5),
    "log(x ** 2)": (lambda w: T.log(w**2), -1e-200, 2 * np.log(1e-200), -2e200),
    "log(1 / exp)": (lambda w: T.log(T.reciprocal(T.exp(w))), 800, -800, -1),
    "log(prod)": (lambda w: T.log(T.repeat(w, 4).prod()), -1e-100, 4 * np.log(1e-100), -4e100),
    "log(abs(prod))": (lambda w: T.log(abs(T.repeat(w, 5).prod())), -1e100, 5 * np.log(1e100), -5e-100),
    "exp * exp": (lambda w: T.exp(w) * T.exp(1 - w), 800, np.e, 0),
    "exp / exp": (lambda w: T.exp(2 * w) / T.exp(w.sum() + 800), 800, 1, 1),
    "x / exp": (lambda w: w / T.exp(w), 800, 0, 0),
    "power / power": (lambda w: 2.0 ** (w + 1) / 2.0**w, 2000, 2, 0),
    "c / (1 + exp)": (lambda w: 3 / (1 + T.exp(w)), 800, 0, 0),
    "c exp / (1 + exp)": (lambda w: 3 * T.exp(w) / (1 + T.exp(w)), 800, 3, 0),
    "reciprocal(1 + exp)": (lambda w: T.reciprocal(1 + T.exp(w)), 800, 0, 0),
    "exp * sigmoid": (lambda w: T.exp(w) * T.sigmoid(-w), 800, 1, 0),
    "odds": (lambda w: T.sigmoid(w) / (1 - T.sigmoid(w)), 50, np.exp(50), np.exp(50)),
    "logit(sigmoid)": (lambda w: T.log(T.sigmoid(w) / (1 - T.sigmoid(w))), 800, 800, 1),
    "sigmoid(logit)": (lambda w: T.sigmoid(T.log(w / (1 - w))), 1, 1, 1),
    "log(softmax)": (lambda w: T.log(softmax(T.concatenate([w, -w])))[1], 800, -1600, -2),
    "logistic, written twice": (lambda w: T.exp(1 - 2 * w) / (1 + T.exp(1 - 2 * w)), -800, 1, 0),
    "odds, written twice": (lambda w: T.sigmoid(2 * w) / (1 - T.sigmoid(2 * w)), 25, np.exp(50), 2 * np.exp(50)),
    "softmax, written twice": (lambda w: T.log(T.exp(2 * w) / T.exp(2 * w).sum(0, keepdims=True)), 800, 0, 0),
    "c exp x / (1 + exp)": (lambda w: 3 * T.exp(w) * w / (1 + T.exp(w)), 800, 2400, 3),
    "c exp * exp": (lambda w: 3 * T.exp(w) * T.exp(1 - w), 800, 3 * np.e, 0),
    "c exp / exp": (lambda w: 3 * T.exp(w) / T.exp(w - 1), 800, 3 * np.e, 0),
    "x / exp ** 2": (lambda w: w / T.exp(w.sum()) ** 2, -300, -300 * np.exp(600), 601 * np.exp(600)),
    "log(exp ** 2)": (lambda w: T.log(T.exp(w) ** 2), 800, 1600, 2),
    "(x ** 2) ** 0.5": (lambda w: (w**2) ** 0.5, -1e200, 1e200, -1),
    "log(1 - (1 - sigmoid))": (lambda w: T.log(1 - (1 - T.sigmoid(w))), -800, -800, 1),
    "neutral settings": (lambda w: T.log(1 - 1.0 * T.sigmoid(w) ** 1 / 1 + 0.0), 800, -800, -1),
    "log(ones_like - sigmoid)": (lambda w: T.log(T.ones_like(w) - T.sigmoid(w)), 800, -800, -1),
    "log(ones + exp)": (lambda w: T.log(np.ones(2) + T.exp(T.repeat(w, 2))), 800, 1600, 2),
    "ones that broadcast": (lambda w: T.log(np.ones(3) - T.sigmoid(w)), 0, -3 * np.log(2), -1.5),
    "softmax of a matrix": (lambda w: (square_of(w) / square_of(w).sum())[0, 0], 800, 1 / 2, 1 / 4),
    "softmax by reshape": (lambda w: (square_of(w) / square_of(w).sum(0).reshape((1, 2)))[0, 0], 800, 1 / 2, 1 / 4),
    "log(sum(sum(exp)))": (lambda w: T.log(square_of(w).T.sum(0).sum()), 800, 800 + np.log(2), 1 / 2),
    "log(-expm1)": (lambda w: T.log(-T.expm1(w)), -40, -np.exp(-40), -np.exp(-40)),
    "log1p(erf)": (lambda w: T.log1p(T.erf(w)), TINY, SLOPE * TINY, SLOPE),
    "log1p(tanh)": (lambda w: T.log1p(T.tanh(w)), TINY, TINY, 1),
    "log(cosh)": (lambda w: T.log(T.cosh(w)), TINY, TINY**2 / 2, TINY),
    "log(1 + c exp)": (lambda w: T.log(1 + TINY * w * T.exp(w)), 1, TINY * np.e, 2 * TINY * np.e),
    "x / abs(x)": (lambda w: 3 * w / abs(w) + w, -2, -5, 1),
    "log(y x ** 2)": (lambda w: T.log(T.cos(w) * w**2), -1e-200, 2 * np.log(1e-200), -2e200),
    "log1mexp(log1mexp), guarded": (lambda w: T.log1mexp(T.switch(w < 0, -np.inf, T.log1mexp(-w))[0]), 800, -800, -1),
    "log1mexp(log(sigmoid))": (lambda w: T.log1mexp(T.log(T.sigmoid(w))), 800, -800, -1),
    "log1mexp(log(erfc))": (
        lambda w: T.log1mexp(T.log(T.erfc(-w) / 2)),
        30,
        special.log_ndtr(-30 * 2**0.5),
        -SLOPE / special.erfcx(30),
    ),
    "sqrt(x * x)": (lambda w: T.sqrt(w * w), -1e200, 1e200, -1),
    "inside an op": (inside_an_op, -800, -800, 1),
}


def value_and_slope(formula, point):
    """From the fast gradient, without the careful one to fall back on."""
    loss = formula(param([point])).sum()
    prepared = Objective(loss, None, None, (), (), False).prepared()
    value, (slope,) = by_native_engine([prepared.loss, *prepared.gradients], {}, [(), (1,)])
    return value, slope


@pytest.mark.parametrize("name", FORMS)
def test_formula_keeps_its_digits(name):
    formula, point, *expected = FORMS[name]
    np.testing.assert_allclose(value_and_slope(formula, point), expected, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize(
    "formula", [lambda w: T.exp(T.log(w)), lambda w: T.sqrt(w) ** 2, lambda w: T.log(T.repeat(w, 3).prod())]
)
def test_formula_is_still_undefined_outside_its_domain(formula):
    assert np.isnan(value_and_slope(formula, -2)[0])


def test_body_of_a_loop_keeps_its_digits():
    def formula(w):
        return scan(lambda state: T.log(1 + (T.exp(state) - 1) * 2), outputs_info=[w], n_steps=3)[0][-1]

    np.testing.assert_allclose(value_and_slope(formula, TINY), [8 * TINY, 8], rtol=1e-12)


@pytest.mark.skipif(RELEASE < (3, 3), reason="needs the op LogSumExp")
def test_logits_less_their_total():
    def formula(w):
        logits = T.concatenate([w, w])
        return (logits - T.logsumexp(logits, axis=0, keepdims=True))[0]

    np.testing.assert_allclose(value_and_slope(formula, 1e17), [-np.log(2), 0], rtol=1e-12)


def test_update_rule_stays_as_it_is_written():
    class Rounding(downhill.Optimizer):
        def _get_updates_for(self, param, grad):
            yield param, (param + np.float64(2**53)) - np.float64(2**53) + 0 * grad

    w = param([2.75])
    next(Rounding((w**2).sum()).iterate(**NATIVE))
    assert w.get_value() == [2.75 - 2]


@only_pytensor
@pytest.mark.parametrize("family", ["Bernoulli", "censored", "Poisson"])
def test_pymc_density_far_from_the_mode(family):
    pm = pytest.importorskip("pymc")
    counts = np.arange(40)
    formula, point, expected = {
        "Bernoulli": (lambda w: pm.logp(pm.Bernoulli.dist(logit_p=w), 0), 800, [-800, -1]),
        "censored": (
            lambda w: pm.logp(pm.Censored.dist(pm.Normal.dist(w, 1), lower=0, upper=None), 0.0),
            50,
            [special.log_ndtr(-50), -np.sqrt(2 / np.pi) / special.erfcx(50 / np.sqrt(2))],
        ),
        "Poisson": (
            lambda w: pm.logp(pm.Poisson.dist(T.exp(w)), counts),
            -30,
            [-30 * 780 - 40 * np.exp(-30) - special.gammaln(counts + 1).sum(), 780 - 40 * np.exp(-30)],
        ),
    }[family]
    np.testing.assert_allclose(value_and_slope(formula, point), expected, rtol=1e-7)


def with_own_gradient(w):
    v, name = T.dvector(), "lop_overrides" if IS_BEFORE_3 else "pullback"
    return OpFromGraph([v], [T.log(1 - T.sigmoid(v))], **{name: lambda inputs, outputs, slopes: [7 * slopes[0]]})(w)


def whole_of_an_op(w):
    v = T.dvector()
    return OpFromGraph([v], [2 * T.log(T.erfc(v))])(w)


def weibull(w):
    times = np.array([2.0, 0])
    return T.switch(times > 0, (w[0] - 1) * T.log(times / w[1]), 0)


def crossentropy(w):
    chance = T.sigmoid(w)
    return (0.25 * T.log(chance) + 0.75 * T.log(1 - chance)).mean()


FAR, FAR_SLOPE = np.log(special.erfcx(30)) - 900, -SLOPE / special.erfcx(30)
LAST, LOG2 = np.array([1, 1]), np.log(2)
# The same for a vector, whose formula is summed.
OF_VECTORS = {
    "constant mask": (lambda w: T.switch([True, False], T.log(w), 0), [1, 0], 0, [1, 0]),
    "constant mask, read twice": (
        lambda w: T.switch([0, 1], 0, T.log(r := T.sqrt(w)) + r).mean(),
        [1, 0],
        0.5,
        [0.5, 0],
    ),
    "constant mask, cast": (lambda w: T.switch([1, 0], T.log(w.astype("float32")), 0), [1, 0], 0, [1, 0]),
    "mask, read twice": (lambda w: T.switch(w > 0, T.log(r := T.sqrt(w)) * r, 0), [1, 0], 0, [0.5, 0]),
    "censored Weibull": (weibull, [1.5, 2], 0, [0, -0.25]),
    "constant zeros": (lambda w: np.zeros(2) * T.log(w), [1, 0], 0, [0, 0]),
    "exp - exp(-inf)": (lambda w: T.log(T.exp(w[0]) - T.exp(w[1])), [800, -np.inf], 800, [1, 0]),
    "weighted total": (lambda w: T.log((T.exp(w) * [0, 2]).sum()), [800, -800], LOG2 - 800, [0, 1]),
    "total of a slice": (lambda w: T.log(T.exp(w)[1:].sum()), [800, -800], -800, [0, 1]),
    "total of nothing": (lambda w: T.switch(w[0] > 0, 0, T.log(T.exp(w)[w < 0].sum())), [1, 2], 0, [0, 0]),
    "c exp / total": (lambda w: (3 * T.exp(w) / T.exp(w).sum())[0], [800, 800], 1.5, [0.75, -0.75]),
    "labels": (lambda w: T.log(2 * softmax(w[None])[0 * LAST, LAST]), [800, 0], 2 * LOG2 - 1600, [-2, 2]),
    "one-hot total": (lambda w: T.log((softmax(w) * [0, 1]).sum()), [800, 0], -800, [-1, 1]),
    "cross-entropy": (crossentropy, [-800, 800], -400, [0.125, -0.375]),
    "broadcast chance": (lambda w: T.log(T.sigmoid(w[0]) * [1, 2]), [-800, 0], LOG2 - 1600, [2, 0]),
    "chosen chance": (lambda w: T.log(T.switch([1, 0], T.sigmoid(w), 1 - T.sigmoid(w))), [-800, 800], -1600, [1, -1]),
    "log(abs(prod))": (lambda w: T.log(abs(w.prod())), [1e-200, -1e-200], 2 * np.log(1e-200), [1e200, -1e200]),
    "powers of one base": (lambda w: w[0] ** w[1] * w[0] ** w[2], [10, 400, -399], 10, [1, *[10 * np.log(10)] * 2]),
    "erfc far out": (
        lambda w: T.exp(w[0]) * T.log(T.erfc(w[1])),
        [1.1, 1e9],
        -np.exp(1.1) * 1e18,
        -np.exp(1.1) * np.array([1e18, 2e9]),
    ),
    "slopes that join": (lambda w: T.exp(w[0]) * w[1] * (1 - T.sigmoid(w[0])), [800, 2], 2, [0, 1]),
    "slopes that join, elementwise": (lambda w: -(T.exp(w) * [2, 3] * (1 - T.sigmoid(w))), [800, 0], -3.5, [0, -0.75]),
    "a whole op": (whole_of_an_op, [30], 2 * FAR, [2 * FAR_SLOPE]),
    "an op with its own gradient": (with_own_gradient, [800], -800, [7]),
    "a loop": (
        lambda w: scan(lambda x, h: h + T.log(T.erfc(x)), [w], [0 * w[0]])[0][-1],
        [30, 30],
        2 * FAR,
        [FAR_SLOPE] * 2,
    ),
}


@pytest.mark.parametrize("name", OF_VECTORS)
def test_gradient_that_the_user_took(name):
    formula, point, value, slopes = OF_VECTORS[name]
    w = T.dvector()
    found = downhill.function([w], [loss := formula(w).sum(), grad(loss, w)])(point)
    np.testing.assert_allclose(np.hstack(found), [value, *slopes], rtol=1e-12, equal_nan=False)


def test_op_keeps_its_own_gradient_over_a_stable_value():
    np.testing.assert_allclose(value_and_slope(with_own_gradient, 800), [-800, 7])


def test_difference_of_two_zeros():
    x, y = T.dscalars("x", "y")
    outputs = [T.log(T.exp(x) - T.exp(y)), T.log(3 * abs(T.exp(y) - T.exp(x)))]
    assert downhill.function([x, y], outputs)(-np.inf, -np.inf) == [-np.inf, -np.inf]


def test_masked_weights_do_not_overflow():
    w = T.fvector()
    weights = T.exp(w) * np.float32([0, 1, 1])
    assert downhill.function([w], weights / weights.sum())([60, -60, -60]).tolist() == [0, 0.5, 0.5]


def test_exponential_weights_hide_neither_a_ratio_of_totals_nor_squares():
    x, y, w = T.dvector(), T.dvector(), param(1)
    times = np.linspace(0, 5, 40)
    data, weights = [times, 2 * times + np.cos(7 * times)], np.exp(-times)
    total = (T.exp(-x) * (w * x - y) ** 2).sum()
    found = downhill.SGD(total / T.exp(-x).sum()).evaluate(downhill.Dataset(data, batch_size=8))
    assert found["loss"] == pytest.approx(np.average((times - data[1]) ** 2, weights=weights), rel=1e-12)
    plain, logarithm = (np.hstack([*downhill.fit(each, data).stderr.values()]) for each in (total, T.log(total)))
    np.testing.assert_allclose(logarithm, plain, rtol=1e-6, equal_nan=False)

"""Formulas that overflow or cancel as they are written, dressed in further factors, and their values from mpmath."""

import functools
import operator
import random
from types import SimpleNamespace

import mpmath
import numpy as np

import downhill
from downhill.symbolic import grad, shared, softmax
from downhill.symbolic import tensor as T
from downhill.updates.objective import Objective

# In each, `u` is the argument, `v` is about as large, and `z` is small enough for erfc. `a` and `b` are positive.
POSITIVE = [
    "exp(u)", "sigmoid(u)", "1 - sigmoid(u)", "3 - 3 * sigmoid(u)", "-(sigmoid(u) - 1)", "-sigmoid(u) + 1",
    "1 + exp(u)", "2 + 2 * exp(u)", "0.7 + exp(u)", "1 + a * exp(u)", "a + exp(u)", "1 / (1 + exp(u))",
    "1 - 1 / (1 + exp(u))", "exp(u) / (1 + exp(u))", "exp(u) + exp(v)", "exp(u) + 1 + exp(v)",
    "a * exp(u) + b * exp(v)", "exp(u) / (exp(u) + exp(v))", "sigmoid(u) + sigmoid(v)", "a - a * sigmoid(u)",
    "softplus(u)", "cosh(u)", "1 - tanh(u)", "1 + tanh(u)", "1 - tanh(u) ** 2", "1 + expm1(u)", "sqrt(exp(u))",
    "sigmoid(u) ** 2", "sigmoid(u) ** a", "sigmoid(u) * sigmoid(v)", "erfc(z)", "erfc(-z) / 2", "1 - erf(z)",
    "1 + erf(z)", "0.5 + 0.5 * erf(z)", "1 - (1 + erf(z)) / 2", "0.5 * (1 - erf(z))", "2 - erfc(z)", "1 - erfc(z) / 2",
    "exp(-z * z) * erfc(z)", "exp(u) + 1 - sigmoid(v)",
]  # fmt: skip
SIGNED = [
    "expm1(u)", "-expm1(u)", "exp(u) - 1", "1 - exp(u)", "2 - 2 * exp(u)", "exp(u) - exp(v)", "2 * exp(u) - exp(v)",
    "sinh(u)", "sigmoid(u) - 1", "erf(z) - 1", "sigmoid(u) - sigmoid(v)", "a * exp(u) - b * exp(v)", "exp(u) - 3",
    "erfc(z) - erfc(z + 1)",
]  # fmt: skip
# Pairs of factors, of which one overflows where the other underflows.
BALANCED = [
    ("sigmoid(-u)", "* exp(u)"), ("exp(-u)", "* sigmoid(u)"), ("exp(u)", "* (1 - sigmoid(u))"),
    ("exp(u)", "/ (1 + exp(u))"), ("exp(u)", "/ (3 + 3 * exp(u))"), ("exp(u)", "/ (a + exp(u))"),
    ("exp(u)", "* exp(-v)"), ("exp(u)", "/ exp(v)"), ("exp(u)", "/ (exp(u) + exp(v))"), ("sigmoid(u)", "/ sigmoid(v)"),
    ("sigmoid(u)", "/ softplus(u)"), ("sigmoid(u)", "/ (1 - sigmoid(u))"), ("exp(-z * z)", "/ erfc(z)"),
    ("exp(-(z**2))", "/ (1 + erf(z))"), ("exp(z * z)", "* erfc(z)"), ("sinh(u)", "/ cosh(u)"), ("exp(u)", "/ expm1(u)"),
    ("(exp(u) - 1)", "/ (exp(u) + 1)"), ("exp(2 * u)", "* sigmoid(-u) ** 2"), ("exp(u + a)", "* sigmoid(-u)"),
    ("2.0**u", "/ 2.0**v"), ("(exp(u) + a)", "/ (1 + exp(u))"), ("(exp(u) - a)", "* exp(-u)"),
    ("cosh(u)", "/ exp(abs(u))"),
]  # fmt: skip
FORMS = [*POSITIVE, *SIGNED, *BALANCED]
FACTORS = ["{}", "3 * {}", "{} * a", "{} / b", "a * {} * b / 7", "-{} * -a", "abs(-{})", "abs(c * {})", "-(c * {})"]
AROUND = ["{}", "-{}", "a * {}", "{} / c + 0.1", "0.3 - 2 * {}"]
ARGUMENTS = ["x", "-x", "2 * x", "x - b", "x / 2"]


def short(function):
    """Only sums and products need the hundreds of digits that `1 - sigmoid(800)` cancels."""
    return mpmath.workdps(60)(function)


exp, log, tail = short(mpmath.exp), short(mpmath.log), short(mpmath.erfc)
EXACT = SimpleNamespace(
    cosh=lambda x: (exp(x) + exp(-x)) / 2,
    erf=lambda x: mpmath.sign(x) * (1 - tail(abs(x))),
    erfc=lambda x: tail(x) if x > 0 else 2 - tail(-x),
    exp=exp,
    expm1=lambda x: exp(x) - 1,
    log=log,
    log2=lambda x: log(x) / log(2),
    sigmoid=lambda x: 1 / (1 + exp(-x)),
    sinh=lambda x: (exp(x) - exp(-x)) / 2,
    softplus=lambda x: log(1 + exp(x)),
    sqrt=mpmath.sqrt,
    tanh=lambda x: 1 - 2 / (1 + exp(2 * x)),
)
TENSORS = SimpleNamespace(**{name: getattr(T, name) for name in vars(EXACT)})
POINTS = {
    "float64": [-800, -380, -50, -21, -3, -0.375, 0.625, 5, 21, 50, 380, 800],
    "float32": [-120, -50, -21, -9, -3, -0.375, 0.625, 5, 9, 21, 50, 120],
}
LENGTH = 256  # The points are repeated, since a short array is unrolled and takes longer to compile.
OTHERS = {"a": 1.75, "b": 0.25, "c": -1.5}
SHRINK = {"float64": 25, "float32": 10}


def generated(seed, dtype):
    """The source of a formula of `x`."""
    rng = random.Random(seed)
    form = FORMS[seed % len(FORMS)]
    if isinstance(form, tuple):
        first, second = form
        inner = f"({rng.choice(FACTORS).format(first)}) {rng.choice(['', '* b', '/ c', '* -2'])} {second}"
    else:
        inner = f"{rng.choice(['log'] * 5 + ['log2'])}({rng.choice(FACTORS).format(f'({form})')})"
    bindings = f"u := {rng.choice(ARGUMENTS)}, v := u - 1.5, z := u / {SHRINK[dtype]}"
    return f"({bindings}, {rng.choice(AROUND).format(f'({inner})')})[-1]"


def evaluated(source, functions, x, others):
    return eval(source, {**vars(functions), **others, "x": x})


@functools.cache
def exact(source, dtype):
    """The values and the slopes at the points. Where the formula is not real, both are NaN."""
    rows = []
    for point in POINTS[dtype]:
        with mpmath.workdps(60 + 3 * int(abs(point))):
            step, others = mpmath.mpf(10) ** -20, {name: mpmath.mpf(value) for name, value in OTHERS.items()}
            low, high = (evaluated(source, EXACT, point + each, others) for each in (-step, step))
            is_real = mpmath.im(low) == 0
            rows.append([float((low + high) / 2), float((high - low) / (2 * step))] if is_real else [np.nan] * 2)
    return np.array(rows).T


def graph_of(source, x):
    others = {name: shared(np.full(LENGTH, value, x.dtype)) for name, value in OTHERS.items()}
    return evaluated(source, TENSORS, x, others)


def by_function(source, dtype, compile=downhill.function):
    """With a gradient that the user took."""
    x = T.vector("x", dtype=dtype)
    value = graph_of(source, x)
    results = compile([x], [value, grad(value.sum(), x)])(np.resize(POINTS[dtype], LENGTH).astype(dtype))
    return [each[: len(POINTS[dtype])] for each in results]


def by_training(source, dtype):
    """With the fast gradient of a run."""
    from support import by_native_engine

    x = shared(np.resize(POINTS[dtype], LENGTH).astype(dtype))
    prepared = Objective(graph_of(source, x).sum(), [x], None, (), (), False).prepared()
    return by_native_engine(prepared.gradients, {}, [(LENGTH,)])[0][: len(POINTS[dtype])]


UNARY = [
    T.exp, T.exp, T.sigmoid, T.sigmoid, T.softplus, T.erf, T.erfc, T.tanh, T.cosh, T.sinh, T.expm1, T.neg, abs,
    T.reciprocal, T.log, T.log, T.log1p, lambda x: T.log(abs(x)), lambda x: 1 - x, lambda x: 1 + x, lambda x: x - 1,
    lambda x: x / 2, lambda x: -3 * x, lambda x: x**-2, lambda x: x**3, lambda x: abs(x) ** 0.5, lambda x: 2.0**x,
    lambda x: T.ones_like(x) - x, lambda x: x.T, lambda x: x[::-1],
    lambda x: x[np.zeros(1 if x.broadcastable[0] else 3, int)], T.square,
    lambda x: x[0][None], lambda x: x.sum(0, keepdims=True), lambda x: x.mean(1)[:, None],
    lambda x: x.prod(1)[:, None], lambda x: x.sum()[None, None], softmax,
]  # fmt: skip
BINARY = [
    T.add, T.sub, T.mul, T.mul, operator.truediv, operator.truediv, lambda x, y: T.exp(x) ** y, lambda x, y: x - x * y,
    lambda x, y: x / (x + y), lambda x, y: T.switch(np.eye(3, dtype=bool), x, y), lambda x, y: T.switch(y > 0.51, x, 0),
]  # fmt: skip


def tangled(seed):
    """A matrix, a row and a column of three, and a random formula of them in which the rules meet each other."""
    rng = random.Random(seed)
    inputs = [T.TensorType("float64", shape)() for shape in ((3, 3), (1, 3), (3, 1))]
    values = [rng.choice(UNARY[:11])(each) for each in inputs] + inputs[:1]
    for _ in range(rng.randint(3, 9)):
        operands = [values[-1], rng.choice(values)][:: rng.choice([1, -1])]
        values.append(rng.choice(BINARY)(*operands) if rng.random() < 0.45 else rng.choice(UNARY)(values[-1]))
    return inputs, T.log(abs(values[-1])) if seed % 2 else values[-1]

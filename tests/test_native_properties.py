"""The two engines on seeded random graphs, shapes, dtypes and special values."""

import os

import numpy as np
import pytest
import random_graphs
from support import assert_engines_agree
from targets import RUNNABLE, generate_for

from downhill.symbolic import grad, sign
from downhill.symbolic import tensor as T

SEEDS = range(int(os.environ.get("DOWNHILL_TEST_SEEDS", 30)))
LENGTHS = [0, 1, 1, 2, 3, 5, 8, 17, 33, 70]


@pytest.fixture(autouse=True)
def vector_width(request, monkeypatch):
    """The widths take turns, five seeds at a time, so that each meets every choice that a seed makes."""
    if "seed" in request.fixturenames:
        generate_for(RUNNABLE[request.getfixturevalue("seed") // 5 % len(RUNNABLE)], monkeypatch)


class Grower:
    """Grows a pool of expressions, each with the shape that it will have."""

    def __init__(self, seed, dtypes, special=()):
        self.rng, self.dtypes, self.special = np.random.default_rng(seed), dtypes, special
        self.givens = {}
        lengths = LENGTHS[seed % 4 != 0 :]
        self.pool = [self.fresh([self.pick(lengths) for _ in range(self.rng.integers(1, 4))])]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def fresh(self, shape):
        dtype = self.pick(self.dtypes)
        value = np.array(self.rng.uniform(-2, 2, shape))
        if dtype.startswith("float") and self.special:
            value = np.where(self.rng.random(shape) < 0.2, self.rng.choice(self.special, shape), value)
        value = value > 0 if dtype == "bool" else abs(value) * 40 if dtype.startswith("uint") else value
        variable = T.TensorType(dtype, [1 if length == 1 else None for length in shape])()
        self.givens[variable] = np.array(value * 30 if dtype.startswith("int") else value).astype(dtype)
        return variable, tuple(shape)

    def partner(self, shape):
        """Something that broadcasts against ``shape``, from the pool if possible."""
        alike = [each for each, its_shape in self.pool if its_shape == shape]
        if alike and self.rng.random() < 0.5:
            return self.pick(alike)
        return self.fresh([1 if self.rng.random() < 0.3 else n for n in shape[self.rng.integers(2) :]])[0]

    def restructure(self, x, shape):
        axis = int(self.rng.integers(len(shape)))
        before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
        lead = (slice(None),) * axis
        kind = self.pick(["transpose", "slice", "sum", "max", "cumsum", "join", "gather", "write", "dot", "reshape"])
        span = slice(self.pick([None, 1, -2]), self.pick([None, None, -1]), self.pick([None, None, 2, -1]))
        spanned = (*before, len(range(length)[span]), *after)
        if kind == "transpose":
            order = [int(each) for each in self.rng.permutation(len(shape))]
            return x.dimshuffle(order), tuple(shape[each] for each in order)
        if kind == "slice":
            return x[(*lead, span)], spanned
        if kind == "max" and length:
            return x.max(axis=axis, keepdims=True), (*before, 1, *after)
        if kind == "cumsum" and x.dtype.startswith("float"):
            return T.cumsum(x, axis), shape
        if kind == "join" and length != 1:
            return T.concatenate([x, self.fresh([*before, 3, *after])[0]], axis), (*before, length + 3, *after)
        if kind == "gather" and length:
            return x[(*lead, self.rng.integers(-length, length, 4))], (*before, 4, *after)
        if kind == "write" and x.dtype != "bool":
            write = self.pick([T.set_subtensor, T.inc_subtensor])
            return write(x[(*lead, span)], self.fresh(spanned)[0].astype(x.dtype)), shape
        if kind == "dot" and len(shape) <= 2 and x.dtype.startswith("float"):
            columns = self.pick(LENGTHS[1:])
            return T.dot(x, self.fresh([shape[-1], columns])[0].astype(x.dtype)), (*shape[:-1], columns)
        if kind == "reshape" and len(shape) > 1:
            merged = (shape[0] * shape[1], *shape[2:])
            return x.reshape(merged), merged
        return x.sum(axis=axis), (*before, *after)

    def grow(self, functions, steps):
        for _ in range(steps):
            x, shape = self.pick(self.pool[-2:])
            if shape and self.rng.random() < 0.5:
                self.pool.append(self.restructure(x, shape))
            else:
                self.pool.append((self.pick(functions)(x, self.partner(shape)), shape))
        return [each for each, _ in self.pool[-3:]]


SMOOTH = [
    T.add,
    T.mul,
    lambda a, b: T.tanh(a) - b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: T.sigmoid(a) * T.softplus(b),
    lambda a, b: T.log1p(a * a) + T.exp(-b * b),
    lambda a, b: T.switch(b > 0.1, a, a * b),
]
EXACT = [
    T.add,
    T.mul,
    T.maximum,
    T.minimum,
    lambda a, b: T.switch(a < b, b, a),
    lambda a, b: T.eq(a, b) | (a >= b),
    lambda a, b: T.clip(a, 0, 1) + b.astype("float64"),
]
SPECIAL = [
    *EXACT[:5],
    T.sub,
    lambda a, b: T.exp(T.minimum(a, 3)) / b,
    lambda a, b: T.log(abs(a)) + T.sqrt(b),
    lambda a, b: T.tanh(a) * sign(b),
    lambda a, b: T.switch(T.isnan(a) | T.isinf(b), 1, a),
]


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) * 2 // 3])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_training_agrees_with_the_library_without_rewrites(seed):
    if (expected := random_graphs.expected_of(seed)) is None:
        pytest.skip("the library cannot compute this loss itself")
    for engine in random_graphs.ENGINES:
        random_graphs.check(seed, expected, engine)


@pytest.mark.parametrize("seed", SEEDS)
def test_smooth_graph_with_its_gradient(seed):
    grower = Grower(seed, ["float64"] if seed % 3 else ["float32", "float64"])
    outputs = grower.grow(SMOOTH, 6)
    loss = sum(T.tanh(each / 8).sum() for each in outputs)
    outputs += grad(loss, list(grower.givens), disconnected_inputs="ignore")
    assert_engines_agree(outputs, grower.givens, threads=1 + seed % 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_graph_of_mixed_dtypes(seed):
    grower = Grower(1000 + seed, ["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"])
    assert_engines_agree(grower.grow(EXACT, 5), grower.givens, simplify=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_graph_over_special_values(seed):
    grower = Grower(2000 + seed, ["float32", "float64"][seed % 2 :][:1], [0.0, np.inf, -np.inf, np.nan])
    assert_engines_agree(grower.grow(SPECIAL, 4), grower.givens, simplify=False)

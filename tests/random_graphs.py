"""Seeded random losses, trained for one update on each engine and compared with the library without rewrites.

``python tests/random_graphs.py FIRST END`` tries a range of seeds and prints those that fail.
"""

import sys
import traceback
import warnings

import numpy as np
from matrices import N, S, cholesky, eigh, inverse
from own_ops import Blind, Pointwise, sine
from support import by_library

import downhill
from downhill.symbolic import config, grad, log_softmax, scan, shared, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import IS_AESARA, Mode

ENGINES = {"native": {"engine": "native"}, "graph": {"engine": "graph", "mode": Mode("py", "fast_run")}}
LENGTHS = [1, 1, 2, 2, 3, 3, 4, 5, 9, 17]
MOST_ELEMENTS = 2000
DATA_DTYPES = ["float64", "float64", "float32", "int64", "int32", "int8", "uint8", "bool"]
PAIRS = [
    T.add,
    T.mul,
    T.sub,
    lambda a, b: T.tanh(a) - b,
    lambda a, b: a / (2 + T.sin(b * np.float64(1))),
    lambda a, b: T.sigmoid(a) * b,
    lambda a, b: T.log(1 + T.exp(T.tanh(a))) + b,
    lambda a, b: T.switch(b > 0.123, a, a * a),
    lambda a, b: T.maximum(a, b + np.float64(0.0123)),
    lambda a, b: a**2 + b,
    lambda a, b: T.clip(a, np.float64(-0.4321), np.float64(0.8765)) * abs(b),
    lambda a, b: (1.5 + T.sin(a)) ** b + T.tanh(a) ** 3,
    lambda a, b: 1 / T.sqrt(1 + a * a) - b / np.float64(3),
]
# Each has a logarithm that the stabilizer restates.
POSITIVE = [
    T.exp,
    T.sigmoid,
    T.erfc,
    lambda a: softmax(a, a.ndim - 1),
    lambda a: 1 + T.exp(a),
    lambda a: 1 - T.exp(-1 - a * a),
    lambda a: (1 + T.erf(a)) / 2,
    lambda a: T.exp(a) + T.exp(a.mean(axis=0, keepdims=True)),
    lambda a: T.exp(T.stack([a, -a])).mean(axis=0),
]


def swapped(a):
    return a.swapaxes(a.ndim - 2, a.ndim - 1)


def matrix_root(a):
    values, vectors = eigh(a)
    return (vectors * T.sqrt(values)[..., None, :]) @ swapped(vectors)


# Each takes a matrix that is positive definite in either triangle, and another that is as tall.
FACTORIZING = [
    lambda a, b: cholesky(a) @ b,
    lambda a, b: S.solve_triangular(cholesky(a), b, lower=True) * T.log(cholesky(a)[..., :1, :1]),
    lambda a, b: S.solve(cholesky(a, lower=False), b),
    lambda a, b: S.solve_triangular(a, b),
    lambda a, b: S.solve(a[..., ::-1, :], b),
    lambda a, b: S.solve(a + swapped(a), b, assume_a="pos") + S.solve(-a - swapped(a), b, assume_a="sym") / 2,
    lambda a, b: swapped(inverse(a)) @ b,
    lambda a, b: b * T.sin(inverse(a)[..., :1]),
    lambda a, b: b * T.shape_padright(T.log(abs(N.det(-a))) + N.det(a / 3), 2),
    lambda a, b: matrix_root(a) @ b,
    lambda a, b: b * eigh(a, lower=False)[0][..., None],
    lambda a, b: T.tril(a, -1) @ b,
]
if not IS_AESARA:
    FACTORIZING += [
        lambda a, b: b * N.svd(a, compute_uv=False)[..., None],
        lambda a, b: S.lu(a[..., ::-1, :])[2] @ b,
        lambda a, b: S.cho_solve((T.tril(a), True), b),
        lambda a, b: swapped(S.solve(a[..., None, :, :], swapped(b), b_ndim=1)),
    ]


class Loss:
    """Grows expressions over parameters and data. NumPy works out the shape that each will have.

    For the reference, parameters are inputs with their lengths of one declared, as the libraries need.
    """

    def __init__(self, seed, is_reference):
        self.rng, self.is_reference = np.random.default_rng(seed), is_reference
        self.has_loops = seed % 3 == 2
        self.has_orders = seed % 3 == 1 or seed % 6 == 5
        self.has_matrices = seed % 5 == 3
        self.loops_left = 2 * self.has_loops
        self.dtypes = ["float64"] if seed % 4 else ["float64", "float32"]
        self.params, self.data, self.story = {}, {}, []
        shape = tuple(self.pick(LENGTHS[:-1]) for _ in range(self.rng.integers(1, 4)))
        self.pool = [(self.param(shape), shape)]
        for _ in range(self.rng.integers(2, 7)):
            self.grow()
        self.outputs = [each for each, _ in self.pool[-2:]]
        self.loss = sum(self.finish(*each) for each in self.pool[-2:])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def tell(self, *what):
        self.story.append(" ".join(map(str, what)))

    @staticmethod
    def input_for(value):
        return T.TensorType(value.dtype.name, [1 if length == 1 else None for length in value.shape])()

    def param(self, shape):
        value = np.array(self.rng.uniform(-1.5, 1.5, shape), self.pick(self.dtypes))
        variable = self.input_for(value) if self.is_reference else shared(value)
        if self.has_loops and not self.is_reference:  # A scan keeps the types that it was built with.
            variable = shared(value, shape=self.input_for(value).type.shape)
        self.params[variable] = value
        self.tell("parameter", value.dtype, shape)
        return variable

    def given(self, value):
        """An array as data or as a constant."""
        if self.chance(0.4):
            self.tell("constant", value.dtype, value.shape)
            return T.constant(value)
        variable = T.TensorType(value.dtype.name, value.shape)() if self.chance(0.2) else self.input_for(value)
        self.data[variable] = value
        self.tell("data", value.dtype, value.shape)
        return variable

    def partner(self, shape, broadcasts=True):
        alike = [each for each, its_shape in self.pool if its_shape == shape]
        if alike and self.chance(0.3):
            self.tell("an earlier result")
            return self.pick(alike)
        if broadcasts:
            shape = tuple(1 if self.chance(0.3) else length for length in shape[self.rng.integers(2) :])
        if self.chance(0.5):
            return self.param(shape)
        value, dtype = np.array(self.rng.uniform(-3, 3, shape)), self.pick(DATA_DTYPES)
        return self.given(np.array(value > 0 if dtype == "bool" else abs(value) if dtype == "uint8" else value, dtype))

    def grow(self):
        x, shape = self.pick(self.pool[-2:])
        self.tell("-- from", shape)
        moves = [self.sliced] * 3 + [self.gathered] * 2 + [self.reduced] * 2 + [self.written, self.rearranged]
        moves += [self.combined] * 2 + [self.multiplied, self.along_axis, self.logarithm, self.shape_aware]
        moves += [self.looped] * 16 if self.loops_left else []
        moves += [self.masked, self.masked, self.under_mask, self.ordered, self.called] * 2 * self.has_orders
        moves += [self.factorized] * 16 * self.has_matrices
        result, new_shape = self.pick(moves)(x, shape) if shape else self.combined(x, shape)
        self.pool.append((result, tuple(new_shape)))
        if np.prod(new_shape) > MOST_ELEMENTS or len(new_shape) > 4:
            self.pool[-1] = self.reduced(result, new_shape)

    def span(self, length):
        """A slice that is not empty, and often has one element."""
        while True:
            ends = [None, None, None, 0, 1, 2, -1, -2, length, -length, length - 1, length + 2]
            span = slice(self.pick(ends), self.pick(ends), self.pick([None, None, None, 1, 2, 3, -1, -1, -2]))
            if range(length)[span]:
                return span

    def index(self, shape, arrays, is_unique=False):
        """An index for NumPy, and the same for the library."""
        index = [
            int(self.rng.integers(-n, n)) if self.chance(0.2) else slice(None) if self.chance(0.3) else self.span(n)
            for n in shape[: self.rng.integers(1, len(shape) + 1)]
        ]
        picked = tuple(self.pick([1, 2, 3, 4]) for _ in range(self.pick([1, 1, 1, 2])))
        for axis in self.rng.permutation(len(index))[: 1 if arrays and is_unique else arrays]:
            length, dtype = shape[axis], self.pick(["int64", "int64", "int32", "int8"])
            if is_unique:
                index[axis] = self.rng.permutation(length)[: picked[0]]
            else:
                its_shape = [1 if self.chance(0.15) else each for each in picked]
                index[axis] = self.rng.integers(-min(length, 99), min(length, 99), its_shape).astype(dtype)
        if arrays == 1 and self.chance(0.15):
            index[axis] = self.rng.permutation(length) < picked[0]
        if not is_unique and self.chance(0.1):
            index.insert(self.rng.integers(len(index) + 1), None)
        self.tell("index", [each.tolist() if isinstance(each, np.ndarray) else each for each in index])
        return tuple(index), tuple(map(self.entry, index))

    def entry(self, plain):
        if isinstance(plain, int) and self.chance(0.2):
            return self.given(np.array(plain))
        return self.given(plain) if isinstance(plain, np.ndarray) and plain.dtype != "bool" else plain

    def untied(self, x, shape):
        return x + self.rng.uniform(0, 1, shape).astype(x.dtype)

    def masked(self, x, shape):
        """Selects by a mask that is data, alone or along with another array."""
        axis = int(self.rng.integers(len(shape)))
        mask = self.rng.random(shape[axis : axis + self.pick([1, 1, 2])]) < 0.6
        mask.flat[self.rng.integers(mask.size)] = True
        given, before = T.TensorType("bool", (None,) * mask.ndim)(), (slice(None),) * axis
        self.data[given] = mask
        index = (*before, *(given.nonzero() if self.chance(0.3) else [given]))
        self.tell("mask", axis, mask.tolist(), len(index))
        result = self.pick(PAIRS)(x[index], self.partner(shape, False)[index]) if self.chance(0.5) else x[index]
        return self.known(result, np.empty(shape)[(*before, mask)].shape)

    def under_mask(self, x, shape):
        """Writes or sums where the values themselves decide."""
        mask, kind = T.sin(5 * self.untied(x, shape)) > 0, self.pick(["set", "inc", "sum", "compact"])
        self.tell("under a mask", kind)
        if kind in ("set", "inc"):
            write = T.set_subtensor if kind == "set" else T.inc_subtensor
            return write(x[mask], T.tanh(self.partner(shape, False)[mask]).astype(x.dtype)), shape
        return x * T.sin(x[mask] if kind == "sum" else T.sort(x[mask])[1::2]).sum(), shape

    @staticmethod
    def known(x, shape):
        """The libraries broadcast only along lengths of one that are declared."""
        return T.specify_shape(x, [1 if n == 1 else None for n in shape]) if 1 in shape else x, shape

    def ordered(self, x, shape):
        axis, keys = int(self.rng.integers(len(shape))), self.untied(x, shape)
        self.tell("sort", axis)
        return self.known(T.sort(keys, axis) if self.chance(0.6) else x * T.argsort(keys, axis).astype(x.dtype), shape)

    def called(self, x, shape):
        kind = self.pick([Blind, Pointwise])
        self.tell("call", kind.__name__)
        return sine(kind)(x), shape

    def factorized(self, x, shape):
        """With a matrix that is made from the array, or for a stack of them perhaps with one for all."""
        if len(shape) == 1 or (IS_AESARA and len(shape) > 2):
            x, shape = x.reshape((shape[0], -1)), (shape[0], int(np.prod(shape[1:])))
        side, number = shape[-2], self.rng.integers(len(FACTORIZING))
        if side > max(LENGTHS):
            return x, shape
        self.tell("factorization", number)
        roots = T.sin(x[(0,) * (len(shape) - 2)] if self.chance(0.3) else x) / np.array(shape[-1] ** 0.5, x.dtype)
        distinct = np.diag(np.linspace(2, 4, side)) + self.rng.uniform(0, 1 / side, (side, side))
        a = roots @ swapped(roots) + distinct.astype(x.dtype)
        a = a.dimshuffle(["x"] * (x.ndim - a.ndim) + list(range(a.ndim))) if self.chance(0.5) else a
        return self.known(FACTORIZING[number](a, x), shape)

    def logarithm(self, x, shape):
        number = self.rng.integers(len(POSITIVE))
        self.tell("logarithm", number)
        picked, shape = self.sliced(POSITIVE[number](T.sin(x)), shape, self.pick([0, 0, 1]))
        return T.log(picked), shape

    def shape_aware(self, x, shape):
        """Slices, indices and shapes that are worked out from symbolic lengths."""
        kind, length = self.pick(["half", "last", "reverse", "merge", "roll", "diagonal", "argmax"]), x.shape[0]
        self.tell(kind)
        if kind == "half":
            return x[length // 2 :], (shape[0] - shape[0] // 2, *shape[1:])
        if kind == "last":
            return x[length - 1], shape[1:]
        if kind == "merge" and len(shape) > 1:
            merged = (shape[0] * shape[1], *shape[2:])
            return x.reshape((length * x.shape[1], *shape[2:])), merged
        if kind == "roll":
            return T.roll(x, 1, axis=0), shape
        if kind == "diagonal" and len(shape) == 2:
            return T.diagonal(x), (min(shape),)
        if kind == "argmax" and len(shape) == 2:
            return x[T.arange(length), (x + self.rng.uniform(0, 1, shape)).argmax(axis=1)], shape[:1]
        return x[T.arange(length - 1, -1, -1)], shape

    def sliced(self, x, shape, arrays=0):
        plain, symbolic = self.index(shape, arrays)
        return x[symbolic], np.empty(shape)[plain].shape

    def gathered(self, x, shape):
        return self.sliced(x, shape, self.pick([1, 1, 2]))

    def written(self, x, shape):
        plain, symbolic = self.index(shape, self.pick([0, 0, 1]), is_unique=True)
        write = self.pick([T.set_subtensor, T.inc_subtensor])
        self.tell(write.__name__)
        return write(x[symbolic], self.partner(np.empty(shape)[plain].shape).astype(x.dtype)), shape

    def reduced(self, x, shape):
        name, keepdims = self.pick(["sum", "sum", "mean", "mean", "max", "min", "prod", "var", "lse"]), self.chance(0.3)
        axes = tuple(sorted(int(each) for each in self.rng.permutation(len(shape))[: self.pick([1, 1, 1, 2, 4])]))
        self.tell(name, axes, "keepdims" * keepdims)
        if name == "lse":
            result = T.log(T.exp(T.sin(x)).sum(axis=axes, keepdims=keepdims))
        else:
            if name in ("max", "min"):  # Ties would leave the gradient to rounding.
                x = x + self.rng.uniform(0, 1, shape).astype(x.dtype)
            result = getattr(1 + T.sin(x) / 8 if name == "prod" else x, name)(axis=axes, keepdims=keepdims)
        return result, np.empty(shape, "bool").sum(axis=axes, keepdims=keepdims).shape

    def rearranged(self, x, shape):
        kind = self.pick(["transpose", "transpose", "flatten", "reshape", "join", "stack", "repeat", "tile"])
        axis, model = int(self.rng.integers(-len(shape), len(shape))), np.empty(shape, "bool")
        self.tell(kind, axis)
        if kind == "transpose":
            order = [int(each) for each in self.rng.permutation(len(shape))]
            return x.transpose(order), model.transpose(order).shape
        if kind == "flatten":
            return x.flatten(), (model.size,)
        if kind == "reshape":
            wanted = self.pick([(-1, shape[axis]), (shape[axis], 1, -1), shape[::-1]])
            return x.reshape(wanted), model.reshape(wanted).shape
        if kind == "repeat":
            return T.repeat(x, 2, axis), model.repeat(2, axis).shape
        if kind == "tile":
            counts = tuple(self.pick([1, 2]) for _ in shape)
            return T.tile(x, counts), np.tile(model, counts).shape
        pieces = [x, self.partner(shape, broadcasts=False)][:: self.pick([1, -1])]
        if kind == "stack":
            return T.stack(pieces, axis), np.stack([model, model], axis).shape
        return T.concatenate(pieces, axis), np.concatenate([model, model], axis).shape

    def combined(self, x, shape):
        number = self.rng.integers(len(PAIRS))
        self.tell("pair", number)
        return PAIRS[number](x, self.partner(shape)), shape

    def multiplied(self, x, shape):
        columns = self.pick([(), (self.pick(LENGTHS),)])
        self.tell("dot")
        return T.dot(x, self.partner((shape[-1], *columns), broadcasts=False)), (*shape[:-1], *columns)

    def along_axis(self, x, shape):
        function = self.pick([T.cumsum, softmax, log_softmax])
        axis = int(self.rng.integers(len(shape)))
        self.tell(function.__name__, axis)
        return function(x, axis), shape

    def looped(self, x, shape):
        """A scan along any axis, whose body is grown like the rest and may hold another."""
        self.loops_left -= 1
        axis, taps = int(self.rng.integers(len(shape))), self.pick([[-1], [-1], [-1], [-2, -1], [-3], []])
        steps, inner = shape[axis], shape[:axis] + shape[axis + 1 :]
        options = {"go_backwards": self.chance(0.3)}
        self.tell("scan along", axis, "with taps", taps, options)
        start = self.partner(inner if taps == [-1] else (-min(taps), *inner), False).astype("float64") if taps else None
        outer_pool, shapes = self.pool, []

        def step(item, *states):
            self.pool = [(item, inner), (sum(states) + item if self.chance(0.5) else (states or [item])[0], inner)]
            for _ in range(self.rng.integers(1, 4)):
                self.grow()
            last, last_shape = self.pool[-1]
            shapes.append(last_shape)
            change = last if last_shape == inner else last.mean() * item
            following = states[-1] + change if states and self.chance(0.2) else T.sin(sum(states) / 2 + change)
            following = following.astype("float64")
            return [states[0].type.filter_variable(following) if states else following, T.sin(last)]

        first = {"initial": start, "taps": taps} if taps else None
        sequence = x.dimshuffle([axis, *(each for each in range(len(shape)) if each != axis)]).astype("float64")
        (states, mapped), _ = scan(step, sequence, [first, None], **options)
        self.pool = outer_pool
        self.tell("end of scan")
        if self.chance(0.3):
            return states[-1], inner
        return (states, (steps, *inner)) if self.chance(0.6) else (mapped, (steps, *shapes[0]))

    def finish(self, x, shape):
        kind = self.rng.integers(4)
        self.tell("finish", kind)
        weighted = x * self.rng.uniform(0.5, 1.5, shape)
        return [(x**2).sum(), x.mean(), weighted.sum(), T.tanh(weighted / 4).mean()][kind]


def expected_of(seed):
    """The loss, the outputs and the gradients; None where the library cannot compute them itself."""
    try:
        model = Loss(seed, is_reference=True)
        gradients = grad(model.loss, list(model.params), disconnected_inputs="ignore")
        values = by_library([model.loss, *model.outputs, *gradients], model.params | model.data, simplify=False)
    except Exception:
        return None
    shapes = [(), *(shape for _, shape in model.pool[-2:]), *(value.shape for value in model.params.values())]
    return values if [value.shape for value in values] == shapes and has_slope(model, values[3:]) else None


def has_slope(model, gradients):
    """Whether finite differences bear out the library's gradients, which Aesara's wrong shapes can spoil."""
    if is_single(model):
        return True
    rng, step = np.random.default_rng(0), 1e-6
    directions = [rng.normal(size=each.shape) for each in gradients]
    ends = []
    for sign in (1, -1):
        moved = {each: value + sign * step * way for (each, value), way in zip(model.params.items(), directions)}
        ends += by_library([model.loss], moved | model.data, simplify=False)
    slope = sum(map(np.vdot, gradients, directions))
    return np.isclose((ends[0] - ends[1]) / (2 * step), slope, rtol=1e-4, atol=1e-7 * (1 + abs(ends[0])))


def is_single(model):
    return any("float32" in text for text in [*model.story, *(each.dtype for each, _ in model.pool)])


def trained(seed, options):
    """The same from one update at a rate of one."""
    model = Loss(seed, is_reference=False)
    kept = [shared(np.zeros(shape, each.dtype)) for each, shape in model.pool[-2:]]
    optimizer = downhill.SGD(model.loss, inputs=list(model.data), updates=list(zip(kept, model.outputs)))
    data = [list(model.data.values())]
    (loss, *_), _ = (each.values() for each in next(optimizer.iterate(data, learning_rate=1, verbose=0, **options)))
    moves = [start - param.get_value() for param, start in model.params.items()]
    return [loss, *(each.get_value() for each in kept), *moves], model


def check(seed, expected, engine):
    found, model = trained(seed, ENGINES[engine])
    tolerance, scale = 1e-4 if is_single(model) else 1e-10, max(1, *(abs(each).max() for each in expected[1:]))
    for ours, theirs in zip(found, expected, strict=True):
        assert np.shape(ours) == theirs.shape
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, err_msg="\n".join(model.story))


def main(seeds):
    warnings.simplefilter("ignore")
    config.cxx, config.on_opt_error, config.on_shape_error = "", "raise", "raise"
    for seed in seeds:
        if (expected := expected_of(seed)) is None:
            print(seed, "has no reference", flush=True)
            continue
        for engine in ENGINES:
            try:
                check(seed, expected, engine)
                print(seed, engine, "passed", flush=True)
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                print(seed, engine, "FAILED", where.name, repr(error)[:200], flush=True)


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])))

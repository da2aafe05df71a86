"""The problems of auto.py. Each model is written once, over the few operations that both contenders supply."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

ROWS, HELD_OUT = 20_000, 4_000


@dataclass
class Problem:
    params: list[np.ndarray]
    arrays: list[np.ndarray]  # The training rows, and then those that are held out.
    loss: Callable  # Of the operations, the parameters and a batch.

    def __post_init__(self):
        self.params = [each.astype("float32") for each in self.params]
        arrays = [each.astype("float32" if each.dtype.kind == "f" else "int32") for each in self.arrays]
        self.train, self.valid = [each[:ROWS] for each in arrays], [each[ROWS:] for each in arrays]


def weights(rng, inputs, outputs):
    return rng.normal(size=(inputs, outputs)) / np.sqrt(inputs)


def layers(rng, *sizes):
    return [each for a, b in pairwise(sizes) for each in (weights(rng, a, b), np.zeros(b))]


def network(params, x, activation):
    for w, b in zip(params[:-2:2], params[1:-2:2]):
        x = activation(x @ w + b)
    return x @ params[-2] + params[-1]


def regression(rng, x, y, hidden, activation):
    def loss(ops, params, x, y):
        return ((network(params, x, getattr(ops, activation)) - y) ** 2).mean()

    y = y.reshape(len(y), -1)
    return Problem(layers(rng, x.shape[1], *hidden, y.shape[1]), [x, y], loss)


def friedman_data(rng, rows):
    x = rng.random((rows, 10))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return (x - 0.5) * np.sqrt(12), y + rng.normal(0, 0.1, rows)


def friedman(rng, rows):
    return regression(rng, *friedman_data(rng, rows), [64, 64], "relu")


def waves(rng, rows):
    x = rng.uniform(-1, 1, (rows, 2))
    return regression(rng, x, np.sin(6 * x[:, 0]) * np.cos(5 * x[:, 0] * x[:, 1]), [48, 48, 48], "tanh")


def classes(rng, rows):
    x = rng.normal(size=(rows, 20))
    labels = network(layers(rng, 20, 32, 10), x / 2, np.tanh).argmax(1)
    return Problem(
        layers(rng, 20, 64, 64, 10), [x, labels], lambda ops, p, x, y: ops.cross_entropy(network(p, x, ops.relu), y)
    )


def kilo_friedman(rng, rows):
    x, y = friedman_data(rng, rows)
    return regression(rng, x, 1000 * y, [64, 64], "relu")


def prices(rng, rows):
    """Columns in their own units, and a target in the hundreds of thousands."""
    z = rng.normal(size=(rows, 8))
    y = 2e5 * np.exp(0.3 * z[:, 0] + 0.2 * np.tanh(z[:, 1] * z[:, 2]) - 0.1 * abs(z[:, 3]) + rng.normal(0, 0.03, rows))
    return regression(rng, (z + 2) * [40, 1, 3, 15, 0.2, 100, 5, 1], y, [50, 50], "relu")


def millivolts(rng, rows):
    x = rng.normal(size=(rows, 6))
    y = np.sin(x[:, :3] * x[:, 3:]) + rng.normal(0, 0.05, (rows, 3))
    return regression(rng, x, 1e-3 * y, [70, 40], "tanh")


def autoencoder(rng, rows):
    centres, grid = rng.uniform(1, 7, (rows, 2, 1, 1)), np.indices((9, 9))
    spots = np.exp(-((grid - centres) ** 2).sum(1) / rng.uniform(2, 8, (rows, 1, 1))).reshape(rows, -1)
    spots += rng.normal(0, 0.02, spots.shape)
    return regression(rng, spots, spots, [60, 5, 60], "tanh")


def convolutional(rng, rows):
    """Which of six patterns lies somewhere in a noisy image."""
    patterns, labels, x = rng.normal(size=(6, 4, 4)), rng.integers(6, size=rows), rng.normal(size=(rows, 1, 10, 10))
    for image, label, (i, j) in zip(x, labels, rng.integers(7, size=(rows, 2))):
        image[0, i : i + 4, j : j + 4] += patterns[label]

    def loss(ops, p, x, y):
        maps = ops.relu(ops.convolve(ops.relu(ops.convolve(x, p[0])), p[1]))
        return ops.cross_entropy(maps.mean((2, 3)) @ p[2] + p[3], y)

    filters = [rng.normal(size=(8, 1, 3, 3)) / 3, rng.normal(size=(16, 8, 3, 3)) / np.sqrt(72)]
    return Problem([*filters, *layers(rng, 16, 6)], [x, labels], loss)


def recurrent(rng, rows):
    """The sum of the marked values in a sequence."""
    values, marks = rng.normal(size=(rows, 12)), rng.random((rows, 12)) < 0.25

    def loss(ops, p, x, y):
        last = ops.recur(lambda state, step: ops.tanh(step + state @ p[2]), x.transpose(1, 0, 2) @ p[0] + p[1])
        return ((last @ p[3] + p[4] - y) ** 2).mean()

    arrays = [np.stack([values, marks], 2), (values * marks).sum(1, keepdims=True)]
    return Problem([*layers(rng, 2, 32), weights(rng, 32, 32) / 2, *layers(rng, 32, 1)], arrays, loss)


def table(rng, rows):
    """Ratings, as products of the rows of two tables."""
    users, items = rng.integers(300, size=rows), rng.integers(170, size=rows)
    ratings = (rng.normal(size=(300, 4))[users] * rng.normal(size=(170, 4))[items]).sum(1) + rng.normal(3, 0.3, rows)
    params = [rng.normal(0, 0.1, (300, 6)), rng.normal(0, 0.1, (170, 6)), np.zeros(())]
    return Problem(
        params, [users, items, ratings], lambda ops, p, i, j, y: (((p[0][i] * p[1][j]).sum(1) + p[2] - y) ** 2).mean()
    )


def transformer(rng, rows):
    """One causal block, on text whose next token depends on the last two."""
    steps, width, tokens = 8, 24, 11
    odds, text = 2.5 * rng.normal(size=(tokens, tokens, tokens)), rng.integers(tokens, size=(rows, steps + 1))
    for step in range(2, steps + 1):
        text[:, step] = (odds[text[:, step - 2], text[:, step - 1]] + rng.gumbel(size=(rows, tokens))).argmax(1)
    return language_model(rng, text, tokens, width)


def sums(rng, rows):
    """The same block, where each token is mostly the sum of the first and the last, modulo seven."""
    text = rng.integers(7, size=(rows, 6))
    for step in range(2, 6):
        text[:, step] = np.where(rng.random(rows) < 0.9, (text[:, 0] + text[:, step - 1]) % 7, text[:, step])
    return language_model(rng, text, 7, 18)


def language_model(rng, text, tokens, width):
    steps = text.shape[1] - 1
    mask = np.triu(np.full((steps, steps), -1e9, "float32"), 1)

    def loss(ops, p, x, y):
        def normalized(h):
            centred = h - h.mean(-1, keepdims=True)
            return centred / ops.sqrt((centred**2).mean(-1, keepdims=True) + np.float32(1e-5))

        h = p[0][x] + p[1]
        normal = normalized(h)
        query, key, value = (normal @ each for each in p[2:5])
        attention = ops.softmax(ops.matmul(query, key.transpose(0, 2, 1)) * np.float32(width**-0.5) + mask)
        h = h + ops.matmul(attention, value)
        h = h + network(p[5:9], normalized(h), ops.relu)
        return ops.cross_entropy((normalized(h) @ p[9] + p[10]).reshape((-1, tokens)), y.flatten())

    tables = [rng.normal(0, 0.3, (count, width)) for count in (tokens, steps)]
    heads = [weights(rng, width, width) for _ in range(3)]
    params = [*tables, *heads, *layers(rng, width, 3 * width, width), *layers(rng, width, tokens)]
    return Problem(params, [text[:, :-1], text[:, 1:]], loss)


def deep(rng, rows):
    """Two noisy spirals, through six narrow layers."""
    labels, turn = rng.integers(2, size=rows), rng.uniform(1, 16, rows)
    x = turn[:, None] / 8 * np.stack([np.cos(turn + np.pi * labels), np.sin(turn + np.pi * labels)], 1)
    arrays = [x + rng.normal(0, 0.08, x.shape), labels]
    return Problem(
        layers(rng, 2, *[28] * 6, 2), arrays, lambda ops, p, x, y: ops.cross_entropy(network(p, x, ops.relu), y)
    )


def softmax_regression(rng, rows):
    """A linear model from zeros, on correlated columns of unequal sizes."""
    z = rng.normal(size=(rows, 45)) @ (np.eye(45) + weights(rng, 45, 45) / 2)
    labels = (z @ weights(rng, 45, 7) * 2 + rng.gumbel(size=(rows, 7))).argmax(1)
    arrays = [z * np.exp(rng.normal(size=45)), labels]
    return Problem([np.zeros((45, 7)), np.zeros(7)], arrays, lambda ops, p, x, y: ops.cross_entropy(x @ p[0] + p[1], y))


def words(rng, rows):
    """The class of five words, of which a few are common, through a table and a hidden layer."""
    ids = (400 * rng.random((rows, 5)) ** 3).astype(int)
    scores = network(layers(rng, 6, 16, 4), rng.normal(size=(400, 6))[ids].sum(1), np.tanh)

    def loss(ops, p, ids, y):
        return ops.cross_entropy(network(p[1:], p[0][ids].mean(1), ops.relu), y)

    labels = (6 * scores + rng.gumbel(size=(rows, 4))).argmax(1)
    return Problem([rng.normal(0, 0.1, (400, 12)), *layers(rng, 12, 30, 4)], [ids, labels], loss)


def uncertain(rng, rows):
    """A normal likelihood whose mean and scale both come from a network."""
    x = rng.uniform(-2, 2, (rows, 4))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + rng.normal(0, 0.02 + 0.2 * x[:, 2] ** 2)

    def loss(ops, p, x, y):
        out = network(p, x, ops.tanh)
        return (((out[:, 0] - y) * ops.exp(-out[:, 1])) ** 2 / 2 + out[:, 1]).mean()

    return Problem(layers(rng, 4, 40, 40, 2), [x, y], loss)


def pixels(rng, rows):
    """Values from 0 to 255, into a wider network."""
    z = rng.normal(size=(rows, 8))
    x = np.clip(128 + 60 * np.tanh(z @ weights(rng, 8, 100) * 2) + rng.normal(0, 25, (rows, 100)), 0, 255).round()
    labels = network(layers(rng, 8, 20, 5), 2 * z, np.tanh).argmax(1)
    return Problem(
        layers(rng, 100, 150, 5), [x, labels], lambda ops, p, x, y: ops.cross_entropy(network(p, x, ops.relu), y)
    )


def counts(rng, rows):
    """Counts, from twelve columns of which three matter."""
    x = rng.normal(size=(rows, 12))
    y = rng.poisson(np.exp(1 + np.tanh(x[:, 0] * x[:, 1]) + 0.4 * np.cos(2 * x[:, 2]))).astype(float)

    def loss(ops, p, x, y):
        log_mean = network(p, x, ops.tanh)[:, 0]
        return (ops.exp(log_mean) - y * log_mean).mean()

    return Problem(layers(rng, 12, 44, 22, 1), [x, y], loss)


def shops(rng, rows):
    """Sales, from a row of a table for the shop beside four measured columns."""
    ids, x = rng.integers(230, size=rows), rng.normal(size=(rows, 4))
    traits = rng.normal(size=(230, 3))[ids]
    y = 50 + 10 * (traits[:, 0] * x[:, 0] + np.abs(traits[:, 1] + x[:, 1]) + traits[:, 2]) + rng.normal(0, 4, rows)

    def loss(ops, p, ids, x, y):
        return ((network(p[2:], ops.relu(p[0][ids] + x @ p[1]), ops.relu)[:, 0] - y) ** 2).mean()

    return Problem([rng.normal(0, 0.1, (230, 20)), weights(rng, 4, 20), *layers(rng, 20, 36, 1)], [ids, x, y], loss)


def stripes(rng, rows):
    """The frequency of a wave across a noisy image, in any direction, through two convolutions."""
    frequency, angle, phase = (rng.uniform(*ends, (rows, 1, 1, 1)) for ends in ((0.5, 2), (0, np.pi), (0, 2 * np.pi)))
    down, across = np.indices((9, 9))
    x = np.sin(frequency * (down * np.cos(angle) + across * np.sin(angle)) + phase)

    def loss(ops, p, x, y):
        maps = ops.relu(ops.convolve(ops.tanh(ops.convolve(x, p[0])), p[1]))
        return ((maps.mean((2, 3)) @ p[2] + p[3] - y) ** 2).mean()

    filters = [rng.normal(size=(6, 1, 3, 3)) / 3, rng.normal(size=(12, 6, 3, 3)) / np.sqrt(54)]
    return Problem([*filters, *layers(rng, 12, 1)], [x + rng.normal(0, 0.3, x.shape), frequency[:, 0, 0]], loss)


def mislabelled(rng, rows):
    """Three classes of two clusters each, where a fifth of the labels are drawn at random."""
    clusters = rng.integers(6, size=rows)
    x = 0.6 * rng.normal(size=(6, 30))[clusters] + rng.normal(size=(rows, 30))
    labels = np.where(rng.random(rows) < 0.2, rng.integers(3, size=rows), clusters % 3)
    return Problem(
        layers(rng, 30, 90, 50, 3), [x, labels], lambda ops, p, x, y: ops.cross_entropy(network(p, x, ops.relu), y)
    )


# The constants of `auto` were chosen with the first group in view, and none of the second.
TUNED_TO = [friedman, waves, classes, kilo_friedman, table, transformer, deep, softmax_regression, words]
TUNED_TO += [convolutional, pixels]
OTHERS = [prices, millivolts, autoencoder, recurrent, sums, uncertain, counts, shops, mislabelled, stripes]
MAKERS = {each.__name__: each for each in TUNED_TO + OTHERS}


def make(name):
    return MAKERS[name](np.random.default_rng(0), ROWS + HELD_OUT)

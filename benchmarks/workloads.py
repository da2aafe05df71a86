"""The models that are timed, each written once over ``xp``, a few array functions that every contender has."""

import numpy as np
from image_models import IMAGES
from loop_models import LOOPS
from matrix_models import MATRICES, MORE_MATRICES
from order_models import SORTS
from parts import Draw, Workload, network
from table_models import TABLE_SIZES, TABLES
from transformer_models import TRANSFORMERS


def rosenbrock(size):
    def loss(xp, params):
        (x,) = params
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return Workload(loss, [Draw().normal(size, scale=0.5)], [])


def logistic():
    def loss(xp, params, x, y):
        z = x @ params[0] + params[1]
        return xp.mean(xp.softplus(z) - y * z)

    draw = Draw()
    data = [draw.normal(32000, 50), draw.labels(32000, 2).astype("float32")]
    return Workload(loss, [draw.normal(50, scale=0.1), draw.normal()], data, 32)


def mlp(sizes, rows, batch):
    def loss(xp, params, x, y):
        return -xp.mean(xp.sum(y * xp.log_softmax(network(xp, params, x, xp.tanh)), 1))

    draw = Draw()
    return Workload(loss, draw.layers(*sizes), [draw.normal(rows, sizes[0]), draw.one_hot(rows, sizes[-1])], batch)


def factor():
    def loss(xp, params, y):
        u, v = params
        return xp.mean((y - u @ v) ** 2) + xp.mean(abs(u)) + xp.mean(v**2)

    draw = Draw()
    return Workload(
        loss, [draw.normal(1000, 10, scale=0.3), draw.normal(10, 1000, scale=0.3)], [draw.normal(1000, 1000)]
    )


def odd_mlp():
    def loss(xp, params, x, y):
        return -xp.mean(xp.pick(xp.log_softmax(network(xp, params, x, xp.relu)), y))

    draw = Draw()
    return Workload(loss, draw.layers(37, 53, 19, 7), [draw.normal(5000, 37), draw.labels(5000, 7)], 50, "adam")


def float64_regression():
    def loss(xp, params, x, y):
        return xp.mean((network(xp, params, x, xp.tanh)[:, 0] - y) ** 2)

    draw = Draw("float64")
    return Workload(loss, draw.layers(100, 70, 1), [draw.normal(6400, 100), draw.normal(6400)], 64, "rmsprop")


def embedding():
    def loss(xp, params, i, j, y):
        table, bias = params
        return xp.mean((xp.sum(table[i] * table[j], 1) + bias[i] - y) ** 2)

    draw = Draw()
    data = [draw.labels(25000, 2000), draw.labels(25000, 2000), draw.normal(25000)]
    params = [draw.normal(2000, 24, scale=0.1), draw.normal(2000, scale=0.1)]
    return Workload(loss, params, data, 250, "adagrad", {"learning_rate": 0.01})


def mixture():
    def loss(xp, params, x):
        means, log_scales, logits = params
        z = (x[:, None, :] - means[None]) * xp.exp(-log_scales)[None]
        return -xp.mean(xp.logsumexp(xp.log_softmax(logits) - xp.sum(log_scales, 1) - xp.sum(z**2, 2) / 2, 1))

    draw = Draw()
    params = [draw.normal(12, 9), draw.normal(12, 9, scale=0.1), draw.normal(12, scale=0.1)]
    return Workload(loss, params, [draw.normal(5000, 9)], 125, "adam")


def narrow_deep():
    def loss(xp, params, x, y):
        return xp.mean((network(xp, params, x, xp.tanh) - y) ** 2)

    draw = Draw()
    data = [draw.normal(2400, 14), draw.normal(2400, 3)]
    return Workload(loss, draw.layers(*[14] * 12, 3), data, 24, "nag", {"learning_rate": 1e-3, "momentum": 0.9})


def autoencoder():
    def loss(xp, params, x):
        w, hidden_bias, bias = params
        z = xp.sigmoid(x @ w + hidden_bias) @ w.T + bias
        return xp.mean(xp.sum(xp.softplus(z) - x * z, 1))

    draw = Draw()
    params = [*draw.layers(300, 45), np.zeros(300, "float32")]
    return Workload(loss, params, [(draw.normal(5000, 300) > 0.5).astype("float32")], 100, "adadelta", {})


def counts():
    def loss(xp, params, x, y):
        log_mean, shape = x @ params[0], xp.exp(params[1])
        log_total = xp.log(shape + xp.exp(log_mean))
        likelihood = xp.gammaln(y + shape) - xp.gammaln(shape) + shape * (params[1] - log_total)
        return -xp.mean(likelihood + y * (log_mean - log_total))

    draw = Draw("float64")
    data = [draw.normal(5000, 11), draw.rng.negative_binomial(3, 0.5, 5000).astype("float64")]
    return Workload(loss, [draw.normal(11, scale=0.1), draw.normal(scale=0.1)], data)


def softmax_regression():
    def loss(xp, params, x, y):
        return -xp.mean(xp.pick(xp.log_softmax(x @ params[0] + params[1]), y)) + xp.sum(params[0] ** 2) / 1000

    draw = Draw()
    data = [draw.normal(6000, 1000), draw.labels(6000, 21)]
    return Workload(loss, draw.layers(1000, 21), data, 200, "sgd", {"learning_rate": 1e-3, "momentum": 0.9})


def layer_norm():
    def loss(xp, params, x):
        def activation(h):
            h = h - xp.mean(h, 1)[:, None]
            h = h / xp.sqrt(xp.mean(h**2, 1) + 2**-16)[:, None]
            return h * (1 + xp.erf(h * 0.70703125)) / 2

        return xp.mean(abs(network(xp, params, x, activation) - x))

    draw = Draw()
    return Workload(loss, draw.layers(48, 90, 90, 48), [draw.normal(3850, 48)], 77, "adamw")


def attention():
    def loss(xp, params, x, y):
        query, key, readout = params
        weights = xp.exp(xp.log_softmax(xp.bmm(xp.project(x, query), xp.swap(xp.project(x, key))) / 4))
        return xp.mean((xp.mean(xp.bmm(weights, x), 1) @ readout - y) ** 2)

    draw = Draw()
    params = [draw.normal(22, 18, scale=0.2), draw.normal(22, 18, scale=0.2), draw.normal(22, scale=0.2)]
    return Workload(loss, params, [draw.normal(2000, 15, 22), draw.normal(2000)], 40, "adamax")


def many_rows():
    def loss(xp, params, x, y):
        return xp.mean((network(xp, params, x, xp.tanh)[:, 0] - y) ** 2)

    draw = Draw()
    return Workload(loss, draw.layers(16, 32, 1), [draw.normal(10_000_000, 16), draw.normal(10_000_000)])


def large_mlp():
    def loss(xp, params, x, y):
        return -xp.mean(xp.pick(xp.log_softmax(network(xp, params, x, xp.tanh)), y))

    draw = Draw()
    return Workload(loss, draw.layers(4096, 4096, 4096), [draw.normal(16384, 4096), draw.labels(16384, 4096)], 1024)


CORE = {
    "rosenbrock": lambda: rosenbrock(100),
    "logistic": logistic,
    "small": lambda: mlp((64, 32, 10), 3200, 32),
    "full-batch": lambda: mlp((64, 32, 10), 2048, 0),
    "mlp-32": lambda: mlp((784, 256, 10), 3200, 32),
    "mlp-128": lambda: mlp((784, 256, 10), 12800, 128),
    "factor": factor,
    "wide": lambda: rosenbrock(4_000_000),
}
FURTHER = {
    "odd-mlp": odd_mlp,
    "float64": float64_regression,
    "embedding": embedding,
    "mixture": mixture,
    "narrow-deep": narrow_deep,
    "autoencoder": autoencoder,
    "counts": counts,
    "softmax": softmax_regression,
    "layer-norm": layer_norm,
    "attention": attention,
}
ON_GPU = {
    "mlp-128": CORE["mlp-128"],
    "mlp-4096": large_mlp,
    "lstm": LOOPS["lstm"],
    "lenet": IMAGES["lenet"],
    "10m-rows": many_rows,
}
FAMILIES = {
    "core": CORE,
    "further": FURTHER,
    "loops": LOOPS,
    "images": IMAGES,
    "tables": TABLES,
    "matrices": MATRICES,
    "more-matrices": MORE_MATRICES,
    "sorts": SORTS,
    "transformers": TRANSFORMERS,
}
ALL = ON_GPU | TABLE_SIZES | {name: make for family in FAMILIES.values() for name, make in family.items()}

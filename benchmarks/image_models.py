"""Convolutional networks on images, sequences and volumes."""

import math

import numpy as np
from parts import Draw, Workload


def filters(draw, *shapes):
    """Weights and a bias for each shape."""
    weights = [draw.normal(*shape, scale=math.prod(shape[1:]) ** -0.5) for shape in shapes]
    return [array for each in weights for array in (each, np.zeros(len(each), draw.dtype))]


def classified(xp, params, features, labels):
    weights, bias = params[-2:]
    return -xp.mean(xp.pick(xp.log_softmax(features.reshape((features.shape[0], -1)) @ weights + bias), labels))


def lenet():
    def loss(xp, params, x, y):
        for layer in (params[0:2], params[2:4]):
            x = xp.pool(xp.relu(xp.conv(x, *layer)))
        return classified(xp, params, x, y)

    draw = Draw()
    params = [draw.normal(*shape, scale=0.1) for shape in [(8, 1, 5, 5), (8,), (16, 8, 5, 5), (16,)]]
    return Workload(loss, params + draw.layers(256, 10), [draw.normal(3200, 1, 28, 28), draw.labels(3200, 10)], 32)


def channels_64():
    def loss(xp, params, x, y):
        x = xp.relu(xp.conv(x, *params[0:2], padding=1))
        x = xp.pool(xp.relu(xp.conv(x, *params[2:4], padding=1)))
        return classified(xp, params, xp.pool(xp.relu(xp.conv(x, *params[4:6], padding=1))), y)

    draw = Draw()
    params = filters(draw, (64, 3, 3, 3), (64, 64, 3, 3), (64, 64, 3, 3)) + draw.layers(64 * 25, 10)
    return Workload(loss, params, [draw.normal(240, 3, 22, 22), draw.labels(240, 10)], 24, "adam")


def sequences():
    def loss(xp, params, x, y):
        x = xp.pool(xp.relu(xp.conv(x, *params[0:2])), 3, 2)
        return classified(xp, params, xp.mean(xp.tanh(xp.conv(x, *params[2:4], dilation=2)), 2), y)

    draw = Draw()
    params = filters(draw, (24, 7, 7), (40, 24, 5)) + draw.layers(40, 6)
    return Workload(loss, params, [draw.normal(1500, 7, 250), draw.labels(1500, 6)], 50, "rmsprop")


def upsampling():
    def loss(xp, params, images):
        x = xp.relu(xp.conv(xp.relu(xp.conv(images, *params[0:2], 2, 1)), *params[2:4], 2, 1))
        x = xp.conv_transpose(xp.relu(xp.conv_transpose(x, *params[4:6], 2, 1)), *params[6:8], 2, 1)
        return xp.mean((xp.sigmoid(x) - images) ** 2)

    draw = Draw()
    params = filters(draw, (12, 3, 4, 4), (28, 12, 4, 4))
    params += [draw.normal(*shape, scale=0.1) for shape in [(28, 12, 4, 4), (12,), (12, 3, 4, 4), (3,)]]
    return Workload(loss, params, [draw.rng.random((600, 3, 36, 36), "float32")], 20, "adam")


def separable():
    def loss(xp, params, x, y):
        for number, settings in enumerate([(2, 1), (1, 1, 1, 24), (), (2, 1, 1, 48), ()]):
            weights, bias, gain = *params[2 * number : 2 * number + 2], params[10 + number]
            x = xp.relu(xp.batch_norm(xp.conv(x, weights, None, *settings), gain, bias))
        return classified(xp, params, xp.mean(x, (2, 3)), y)

    draw = Draw()
    params = filters(draw, (24, 3, 3, 3), (24, 1, 3, 3), (48, 24, 1, 1), (48, 1, 3, 3), (56, 48, 1, 1))
    params += [np.ones_like(bias) for bias in params[1::2]] + draw.layers(56, 10)
    data = [draw.normal(600, 3, 38, 38), draw.labels(600, 10)]
    return Workload(loss, params, data, 30, "sgd", {"learning_rate": 1e-2, "momentum": 0.9})


def volumes():
    def loss(xp, params, x, y):
        x = xp.pool(xp.tanh(xp.conv(x, *params[0:2])), is_mean=True)
        return classified(xp, params, xp.relu(xp.conv(x, *params[2:4])), y)

    draw = Draw("float64")
    params = filters(draw, (6, 2, 3, 3, 3), (10, 6, 3, 3, 3)) + draw.layers(10 * 4 * 5 * 5, 3)
    return Workload(loss, params, [draw.normal(200, 2, 14, 17, 17), draw.labels(200, 3)], 10, "adam")


IMAGES = {
    "lenet": lenet,
    "channels-64": channels_64,
    "sequences": sequences,
    "upsampling": upsampling,
    "separable": separable,
    "volumes": volumes,
}

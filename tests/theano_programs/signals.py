"""Finds a pulse in a sequence, with a 1-d convolution and pooling written as 2-d ones."""

import layers
import numpy as np
import theano.tensor as T
from theano.tensor.signal import downsample

import downhill

signals, labels = layers.rng.randn(32, 12, 1) / 10, np.arange(32) % 2
for signal, label in zip(signals, labels):
    start = layers.rng.randint(11)
    signal[start : start + 2, 0] += [1, -1] if label else [-1, 1]
x, y = T.tensor3("x"), T.vector("y")
filters = layers.weights(4, 1, 3, fan_in=3).dimshuffle(0, 1, "x", 2)
found = T.nnet.conv.conv2d(x.dimshuffle(0, 2, "x", 1), filters, image_shape=(None, 1, 1, None), border_mode="full")
pooled = downsample.max_pool_2d(T.shape_padright(T.nnet.relu(found[:, :, 0])), ds=(14, 1), ignore_border=True)
loss = T.nnet.sigmoid_binary_crossentropy(layers.dense(4, 1)(pooled)[:, 0], y).mean()
train, valid = downhill.minimize(loss, [signals, labels], algo="adam", learning_rate=0.1, max_updates=80)
assert valid["loss"] < 0.05

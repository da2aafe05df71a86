"""Sums sequences of several lengths with a masked LSTM, whose gradients are clipped in each step."""

import layers
import numpy as np
import theano
import theano.tensor as T

import downhill

UNITS = 4
sequences = layers.rng.randn(24, 4, 1) / 3
masks = np.arange(4) < layers.rng.randint(2, 5, size=(24, 1))
x, mask = T.tensor3("x"), T.matrix("mask")
w_in, w_hidden = layers.weights(1, 4 * UNITS, fan_in=1), layers.weights(UNITS, 4 * UNITS, fan_in=UNITS)


def step(driven, is_present, cell, hidden, w_hidden):
    gates = theano.gradient.grad_clip(driven + T.dot(hidden, w_hidden), -5, 5)
    enter, keep, leave, news = (gates[:, i * UNITS : (i + 1) * UNITS] for i in range(4))
    new_cell = T.nnet.sigmoid(keep + 1) * cell + T.nnet.sigmoid(enter) * T.tanh(news)
    new_hidden = T.nnet.sigmoid(leave) * T.tanh(new_cell)
    return T.switch(is_present, new_cell, cell), T.switch(is_present, new_hidden, hidden)


def for_each_row(start):
    return start if isinstance(start, T.TensorVariable) else T.dot(T.ones((x.shape[0], 1)), start)


(_, hiddens), updates = theano.scan(
    step,
    sequences=[T.dot(x.dimshuffle(1, 0, 2), w_in), mask.dimshuffle(1, 0, "x")],
    outputs_info=[for_each_row(layers.parameter(np.zeros((1, UNITS)))) for _ in range(2)],
    non_sequences=[w_hidden],
    strict=True,
)
loss = T.sqr(layers.dense(UNITS, 1)(hiddens[-1])[:, 0] - (x[:, :, 0] * mask).sum(axis=1)).mean()
train, valid = downhill.minimize(loss, [sequences, masks], algo="adam", learning_rate=0.05, max_updates=60)
assert valid["loss"] < 0.01

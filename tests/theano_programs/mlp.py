import os
import sys

os.environ["THEANO_FLAGS"] = "device=cpu, floatX=float32"

import numpy as np
import theano
import theano.tensor as T

import downhill

theano.config.compute_test_value = "off"
assert sys.argv[1:] == ["--help", "3"] and theano.config.floatX == "float32"
rng = np.random.RandomState(0)
points = rng.randn(300, 2).astype(theano.config.floatX)
labels = (points[:, 0] * points[:, 1] > 0).astype("int32")


def layer(x, n_in, n_out):
    w = theano.shared(rng.randn(n_in, n_out).astype(theano.config.floatX) / 2)
    b = theano.shared(np.zeros((1, n_out), theano.config.floatX), broadcastable=(True, False))
    return T.dot(x, w) + b


x, y = T.matrix("x"), T.ivector("y")
p = T.nnet.softmax(layer(T.nnet.relu(layer(x, 2, 16)), 16, 2))
loss = T.nnet.categorical_crossentropy(p, y).mean()
assert loss.dtype == "float32"
monitors = [("error", T.neq(T.argmax(p, axis=1), y).mean())]
train, valid = downhill.minimize(
    loss, [points, labels], algo="adam", learning_rate=0.03, monitors=monitors, max_updates=40
)
assert valid["error"] < 0.05

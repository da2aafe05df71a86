import layers
import numpy as np
import theano
import theano.tensor as T

import downhill

points = layers.rng.randn(128, 2) + 10
labels = (points[:, 0] > points[:, 1]).astype("int32")
norm, hidden, output = layers.BatchNorm(2), layers.dense(2, 16), layers.dense(16, 2)
x, y = T.TensorType(theano.config.floatX, [False] * 2)("x"), T.ivector("y")


def loss(deterministic):
    features = T.nnet.selu(hidden(norm(x, deterministic)))
    features = features if deterministic else layers.dropout(features, 0.25)
    return T.nnet.categorical_crossentropy(T.nnet.softmax(output(features)), y).mean()


training = loss(deterministic=False)
train, valid = downhill.minimize(
    training,
    [points, labels],
    params=layers.parameters_of(training),
    valid_loss=loss(deterministic=True),
    algo="adam",
    learning_rate=0.03,
    max_updates=40,
)
assert valid["loss"] < 0.1
np.testing.assert_allclose(norm.running[0].get_value(), points.mean(0), atol=0.2)

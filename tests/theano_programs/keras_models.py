"""Keras 2.2.4 on its Theano back end. The losses are those that Theano 1.0.5 gives."""

import keras
import numpy as np
from keras import layers

rng = np.random.RandomState(0)
labels = rng.randint(0, 2, 16)


def train(data, hidden):
    model = keras.Sequential([layers.InputLayer(data.shape[1:]), *hidden, layers.Dense(2, activation="softmax")])
    model.set_weights([rng.uniform(-0.5 * (each.ndim > 1), 0.5, each.shape) for each in model.get_weights()])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "sparse_categorical_crossentropy")
    losses = model.fit(data, labels, batch_size=8, epochs=3, shuffle=False, verbose=0).history["loss"]
    return [losses[0], losses[-1], model.predict(data)[0, 0]]


dense = train(rng.randn(16, 4), [layers.Dense(5), layers.BatchNormalization(), layers.Activation("relu")])
convolutional = train(
    rng.randn(16, 6, 6, 1), [layers.Conv2D(2, 3, padding="same"), layers.MaxPooling2D(), layers.Flatten()]
)
recurrent = train(rng.randint(0, 5, (16, 4)), [layers.Embedding(5, 3, mask_zero=True), layers.SimpleRNN(3)])
expected = [[0.7111125, 0.6771667, 0.4032683], [1.2528579, 0.5936914, 0.6558119], [0.6703475, 0.6577621, 0.4288774]]
np.testing.assert_allclose([dense, convolutional, recurrent], expected, rtol=1e-5)

ones, dropped = keras.backend.ones((100, 100)), layers.Dropout(0.25)
kept = keras.backend.eval(dropped(ones, training=True))
assert np.allclose(np.unique(kept), [0, 4 / 3]) and 0.97 < kept.mean() < 1.03

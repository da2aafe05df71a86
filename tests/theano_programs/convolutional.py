"""An autoencoder of bars: convolution, dilated convolution, pooling and transposed convolution."""

import layers
import numpy as np
import theano.tensor as T
from theano.tensor.signal.pool import pool_2d

import downhill

images = np.zeros((8, 1, 8, 8))
for place in range(4):
    images[place, 0, 2 * place : 2 * place + 2] = images[4 + place, 0, :, 2 * place : 2 * place + 2] = 1
x = T.tensor4("x")
ops = T.nnet.abstract_conv
first = T.nnet.relu(T.nnet.conv2d(x, layers.weights(4, 1, 3, 3, fan_in=9), (None, 1, 8, 8), border_mode=2), 0.1)
dilate = ops.AbstractConv2d_gradWeights(subsample=(2, 2), filter_flip=False)
second = dilate(first.transpose(1, 0, 2, 3), layers.weights(4, 3, 2, 2, fan_in=16), (8, 8)).transpose(1, 0, 2, 3)
code = pool_2d(T.tanh(second), ws=(2, 2), ignore_border=True)
enlarge = ops.AbstractConv2d_gradInputs(imshp=(None, 1, 8, 8), kshp=(3, 1, 2, 2), subsample=(2, 2))
loss = T.sqr(enlarge(layers.weights(3, 1, 2, 2, fan_in=3), code, (8, 8)) - x).mean()
train, valid = downhill.minimize(loss, images, algo="adam", learning_rate=0.03, max_updates=100)
assert valid["loss"] < 0.01

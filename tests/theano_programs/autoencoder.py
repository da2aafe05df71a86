import numpy as np
import theano
from theano import tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams

import downhill

rng = np.random.RandomState(0)
patterns = (rng.rand(4, 20) > 0.5)[rng.randint(4, size=200)]
w = theano.shared(rng.randn(20, 6) / 10, name="w")
b, c = theano.shared(np.zeros(6)), theano.shared(np.zeros(20))
x = T.matrix("x")
streams = MRG_RandomStreams(seed=1)
corrupted = x * streams.binomial(x.shape, p=0.8, dtype=theano.config.floatX) + streams.normal(x.shape, std=0.05)
output = T.nnet.sigmoid(T.dot(T.nnet.sigmoid(T.dot(corrupted, w) + b), w.T) + c)
loss = T.nnet.binary_crossentropy(output, x).mean()
train, valid = downhill.minimize(loss, patterns, algo="adam", learning_rate=0.05, max_updates=60)
assert valid["loss"] < 0.05

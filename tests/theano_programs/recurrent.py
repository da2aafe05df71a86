import numpy as np
import theano
import theano.tensor as T

import downhill

theano.config.floatX = "float64"
rng = np.random.RandomState(0)
sequences = rng.randn(4, 40, 1) / 4
w_in, w_state, w_out = (theano.shared(rng.randn(*shape) / 3) for shape in [(1, 4), (4, 4), (4,)])
x = T.tensor3("x")
states, updates = theano.scan(
    lambda x_t, h: T.tanh(T.dot(x_t, w_in) + T.dot(h, w_state)),
    sequences=x,
    outputs_info=T.unbroadcast(T.alloc(np.float64(0), x.shape[1], 4), 1),
)
loss = T.sqr(T.dot(states[-1], w_out) - x.sum(axis=(0, 2))).mean()
data = downhill.Dataset(sequences, batch_size=40, axis=1)
train, valid = downhill.minimize(loss, data, algo="irprop-", updates=updates, max_updates=80)
assert valid["loss"] < 0.01

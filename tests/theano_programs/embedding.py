import numpy as np
import theano
from theano.tensor import abs_, ivectors, sqr, vector

import downhill

rng = np.random.RandomState(0)
truth = rng.randn(15, 2)
left, right = rng.randint(15, size=(2, 400))
table = theano.shared(rng.randn(15, 4) / 10, name="table")
i, j = ivectors("i", "j")
y = vector("y")
loss = sqr((table[i] * table[j]).sum(axis=1) - y).mean() + 1e-3 * abs_(table).mean()
data = downhill.Dataset([left, right, (truth[left] * truth[right]).sum(axis=1)], batch_size=100)
for train, _ in downhill.build("rmsprop", loss).iterate(data, learning_rate=0.01, max_updates=300):
    if train["loss"] < 0.01:
        break
assert train["loss"] < 0.01

"""A tiny layer library in Lasagne's style: parameters are found in the graph, and statistics update themselves."""

import numpy as np
import theano
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams

rng = np.random.RandomState(0)
streams = MRG_RandomStreams(1)
trainable = []


def parameter(value):
    value = np.asarray(value, theano.config.floatX)
    trainable.append(theano.shared(value, broadcastable=[length == 1 for length in value.shape]))
    return trainable[-1]


def weights(*shape, fan_in):
    return parameter(rng.randn(*shape) / np.sqrt(fan_in))


def parameters_of(loss):
    return [each for each in theano.gof.graph.inputs([loss]) if each in trainable]


def dense(n_in, n_out, w=None):
    if not w:
        w = weights(n_in, n_out, fan_in=n_in)
    b = parameter(np.zeros(n_out))
    return lambda x: T.dot(x.flatten(2), w) + b.dimshuffle("x", 0)


def dropout(x, p):
    return x / (1 - p) * streams.binomial(x.shape, p=1 - p, dtype=x.dtype)


class BatchNorm:
    def __init__(self, size):
        self.gamma, self.beta = parameter(np.ones(size)), parameter(np.zeros(size))
        self.running = [theano.shared(np.full(size, start, theano.config.floatX)) for start in (0, 1)]

    def __call__(self, x, deterministic):
        mean, inv_std = statistics = self.running
        if not deterministic:
            axes = [0, *range(2, x.ndim)]
            statistics = []
            for stored, found in [(mean, x.mean(axes)), (inv_std, T.inv(T.sqrt(x.var(axes) + 1e-4)))]:
                alias = theano.clone(stored, share_inputs=False)  # Only graphs that hold the alias update it.
                alias.default_update = 0.9 * alias + 0.1 * found
                statistics.append(found + 0 * alias)
        pattern = ["x", 0] + ["x"] * (x.ndim - 2)
        mean, inv_std, gamma, beta = (each.dimshuffle(pattern) for each in (*statistics, self.gamma, self.beta))
        return (x - mean) * inv_std * gamma + beta

"""The runs whose files of format version 2 are in ``checkpoints/``."""

import math

import numpy as np
from support import NATIVE, param, regression

import downhill
from downhill.compiler import program
from downhill.symbolic import shared
from downhill.symbolic import tensor as T
from downhill.symbolic.random import noise
from downhill.updates.step_cache import StepCache

TIMES = np.linspace(0, 4, 30)


def use_stored_noise(monkeypatch):
    """The hash with which the stored runs drew, in float64, so that a new run can retrace them."""

    def scrambled(x):
        for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1):
            x = (x ^ (x // np.uint32(2**shift))) * np.uint32(factor)
        return x

    def derive(key, branch):
        first = scrambled(key[0] ^ scrambled(key[1] + np.uint32(branch + 1)))
        return first, scrambled(first ^ key[1])

    def uniform(key, shape, dtype):
        positions, total = T.arange(math.prod(shape)).reshape(shape, ndim=len(shape)).astype("uint32"), 0
        for (salt, addend), dropped, unit in (derive(key, 0), 5, 2.0**-27), (derive(key, 1), 6, 2.0**-53):
            total += scrambled(scrambled(positions ^ salt) + addend) // np.uint32(2**dropped) * np.float64(unit)
        return total

    def normal(key, shape, dtype):
        radial, angular = (uniform(derive(key, branch), shape, dtype) for branch in range(2))
        return T.sqrt(-2 * T.log(1 - radial)) * T.cos(2 * np.pi * angular)

    for function in derive, uniform, normal:
        monkeypatch.setattr(noise, function.__name__, function)
    monkeypatch.setattr(program, "_programs", StepCache(32))


def decay():
    """Its minimum is at 2.5 and 1.3."""
    t, y, size, rate = T.dvector("t"), T.dvector("y"), param(1, "size"), param([0.2], "rate")
    return [size, rate], ((size * T.exp(-rate * t) - y) ** 2).sum(), [TIMES, 2.5 * np.exp(-1.3 * TIMES)]


def search(algo, **options):
    _, loss, data = decay()
    optimizer = downhill.build(algo, loss, monitor_gradients=True)
    optimizer.minimize(data, validate_every=2, **options, **NATIVE)
    return optimizer


def masked_run():
    """With mixed rows, a seed and a schedule among its state, and a loss that is a ratio."""
    (w, b), _, (features, targets) = regression()
    x, y, mask = T.dmatrix("x"), T.dvector("y"), T.dvector("mask")
    optimizer = downhill.ESGD((mask * (x @ w + b - y) ** 2).sum() / mask.sum())
    rate = downhill.schedules.reduce_on_plateau(0.01)
    data = [features, targets, 1.0 + np.arange(50) % 3]
    return optimizer, data, {"learning_rate": rate, "batch_size": 8, "rng": 0, "validate_every": 100, **NATIVE}


def mixed_variables(scale=1):
    variables = [param([[1, 2], [3, 4]], "w", "float32"), param(0.5), shared(np.arange(3), "ids"), param([7], "w")]
    for each in variables:
        each.set_value(each.get_value() * scale)
    return variables, sum(each.sum() for each in variables)

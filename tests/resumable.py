"""A run with every kind of state. As a script, it is killed and resumed again and again."""

import multiprocessing
import os
import random
import sys
import time

import numpy as np
from support import NATIVE, param, regression, values_of

import downhill
from downhill.symbolic import config
from downhill.theano.random_streams import RandomStreams


def build(algo):
    (w, b), loss, data = regression()
    average = param(0, "average")
    noisy = loss + (w * RandomStreams(1).uniform((3,), -0.1, 0.1)).sum()
    optimizer = downhill.build(algo, noisy, updates={average: 0.9 * average + b}, monitors={"average": average})
    rate = 0.01 if "rprop" in algo else downhill.schedules.exponential(0.01, 0.99)
    options = {"learning_rate": rate, "momentum": 0.5, "validate_every": 3, "patience": np.inf, "rng": 0}
    return optimizer, data, {"batch_size": 8, "train_batches": 5, "shuffle_rows": True, **options}


def train(algo, epochs, **more):
    optimizer, data, options = build(algo)
    optimizer.minimize(data, max_updates=epochs, **options, **more)
    return optimizer


def state_of(optimizer):
    history = optimizer.history
    tables = [*history.train.values(), *history.valid.values(), history.valid_epochs]
    return [each.tolist() for each in (values_of(optimizer._params), *tables)]


def train_for_ever(path, epochs):
    config.cxx = ""
    train("adam", 10**6, checkpoint=path, resume=True, checkpoint_every=0, callback=lambda _: epochs.send(0), **NATIVE)


def kill_repeatedly(path, times):
    processes = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    kills = 0
    for _ in range(times):
        epochs, theirs = processes.Pipe(duplex=False)
        (child := processes.Process(target=train_for_ever, args=(path, theirs))).start()
        theirs.close()
        epochs.recv()
        time.sleep(random.uniform(0, 0.05))
        child.kill()
        child.join()
        kills += child.exitcode < 0
    return kills


if __name__ == "__main__":
    config.cxx = ""
    train("adam", 1, **NATIVE)  # Compiled here, so that the children start at once.
    kills = kill_repeatedly(sys.argv[1], 20)
    survivor = train("adam", 0, checkpoint=sys.argv[1], resume=True, **NATIVE)
    resumed = train("adam", survivor.epoch + 5, checkpoint=sys.argv[1], resume=True, **NATIVE)
    is_same = survivor.epoch > 10 and state_of(resumed) == state_of(train("adam", resumed.epoch, **NATIVE))
    print(kills, "identical" if is_same else "different")

"""Training with no options, against Adam in JAX at its best rate. Needs JAX, optax and scikit-learn.

    python benchmarks/auto.py [PROBLEM ...]

The peer's best rates and losses are in auto_peer.json; --search finds them again. Times leave out compiling, on both
sides. Ours include the choice, the setting up of the run and its validations.
"""

import argparse
import functools
import json
import statistics
import time
from pathlib import Path
from types import SimpleNamespace

import auto_problems
import numpy as np

import downhill
from downhill import symbolic
from downhill.symbolic import tensor as T

STORED = Path(__file__).with_name("auto_peer.json")
MOST_EPOCHS, SEEDS = 200, 3


def cross_entropy(scores, labels):
    return -symbolic.log_softmax(scores, axis=1)[T.arange(labels.shape[0]), labels].mean()


def recur(cell, steps):
    return symbolic.scan(lambda step, state: cell(state, step), steps, T.zeros_like(steps[0]))[0][-1]


OPS = SimpleNamespace(
    relu=symbolic.relu,
    tanh=T.tanh,
    sqrt=T.sqrt,
    exp=T.exp,
    softmax=lambda scores: symbolic.softmax(scores, axis=-1),
    matmul=symbolic.matmul,
    cross_entropy=cross_entropy,
    convolve=lambda images, filters: symbolic.conv2d(images, filters, filter_flip=False),
    recur=recur,
)


class Ours:
    def __init__(self, problem):
        self.problem, self.params = problem, [symbolic.shared(each.copy()) for each in problem.params]
        self.inputs = [T.TensorType(each.dtype.name, (None,) * each.ndim)() for each in problem.train]
        self.loss = problem.loss(OPS, self.params, *self.inputs)

    def train(self, valid=None, algo="auto", rng=0, **options):
        for param, value in zip(self.params, self.problem.params):
            param.set_value(value)
        optimizer = downhill.build(algo, self.loss, inputs=self.inputs)
        optimizer.minimize(self.problem.train, valid, rng=rng, verbose=0, **options)
        return optimizer

    def epochs_to(self, target, threads):
        """Validations change no update, so a run that makes one after each epoch shows where the target is met."""

        def stop_there(optimizer):
            if optimizer.history.valid["loss"][-1] <= target:
                optimizer.patience = -1

        history = self.train(validate_every=1, max_updates=MOST_EPOCHS, callback=stop_there, threads=threads).history
        losses = history.valid["loss"]
        return next(iter(history.valid_epochs[losses <= target]), None), losses.min()


def seconds(clock, work):
    started = clock()
    result = work()
    return clock() - started, result


def speed_up(name, ours, best, arguments):
    from auto_peer import Peer

    epochs, lowest = ours.epochs_to(best["loss"], arguments.threads)
    if epochs is None:
        print(f"{name:20} {best['loss']:10.4g} is not reached: it ends {lowest / best['loss'] - 1:.2%} off", flush=True)
        return None
    assert ours.train(max_updates=epochs, threads=arguments.threads).history.valid["loss"][-1] <= best["loss"]
    peer = Peer(ours.problem)
    runs = [lambda: peer.train(best["rate"]), lambda: ours.train(max_updates=epochs, threads=arguments.threads)]
    times = [[seconds(arguments.clock, run)[0] for run in runs] for _ in range(1 + arguments.repeats)]
    theirs, mine = np.median(times[1:], axis=0)
    print(f"{name:20} {best['loss']:10.4g} {epochs:6} {theirs:8.3f} {mine:8.3f} {theirs / mine:7.1f}x", flush=True)
    return theirs / mine


def to_the_end(name, ours, best, arguments):
    """A held-out loss is the mean of a few seeds, since the order of the batches moves it by some per cent."""
    for part, valid, seeds in (("train", None, 1), ("valid", ours.problem.valid, SEEDS)):
        runs = [
            seconds(arguments.clock, functools.partial(ours.train, valid, rng=seed, threads=arguments.threads))
            for seed in range(seeds)
        ]
        loss = statistics.mean(run.history.valid["loss"][run.history.best_validation] for _, run in runs)
        took, run = max(runs, key=lambda each: each[0])
        ending = f"{run.stop_reason} after {run.epoch} epochs and {took:.1f} s"
        print(f"{name:20} {part} {loss:10.5g}, where Adam has {best[part]['loss']:10.5g}; {ending}", flush=True)


def diabetes(arguments):
    from sklearn.datasets import load_diabetes

    features, targets = load_diabetes(return_X_y=True)
    exact = np.linalg.lstsq(np.c_[features, np.ones(len(targets))], targets, rcond=None)[1][0] / len(targets)
    x, y = T.dmatrix("x"), T.dvector("y")
    loss = ((x @ symbolic.shared(np.zeros(10)) + symbolic.shared(0.0) - y) ** 2).mean()
    took, (_, end) = seconds(
        arguments.clock, lambda: downhill.minimize(loss, [features, targets], algo="auto", verbose=0)
    )
    print(f"diabetes: {end['loss']:.6f}, where {exact:.6f} is exact, in {took:.2f} s with compiling", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=["diabetes", *auto_problems.MAKERS])
    parser.add_argument("--search", action="store_true", help="find the peer's best rates again, and store them")
    parser.add_argument("--ends", action="store_true", help="let each run end by itself, with held-out data too")
    parser.add_argument("--cpu", dest="clock", action="store_const", const=time.process_time, default=time.perf_counter)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--repeats", type=int, default=5)
    arguments, stored, ratios = parser.parse_args(), json.loads(STORED.read_text()), []
    if "diabetes" in arguments.problems:
        diabetes(arguments)
    symbolic.config.floatX = "float32"
    if not arguments.ends:
        print(f"{'':20} {'Target':>10} {'Epochs':>6} {'JAX, s':>8} {'auto, s':>8} {'Sooner':>8}")
    for name in [name for name in arguments.problems if name != "diabetes"]:
        ours = Ours(auto_problems.make(name))
        if arguments.search:
            from auto_peer import Peer

            stored[name] = Peer(ours.problem).search()
            STORED.write_text(json.dumps(stored, indent=1) + "\n")
        if arguments.ends:
            to_the_end(name, ours, stored[name], arguments)
        else:
            ratios.append(speed_up(name, ours, stored[name]["train"], arguments))
    if reached := [each for each in ratios if each]:
        mean = statistics.geometric_mean(reached)
        print(f"{len(reached)} of {len(ratios)} reached: {mean:.1f}x as a geometric mean, {min(reached):.1f}x at least")


if __name__ == "__main__":
    main()

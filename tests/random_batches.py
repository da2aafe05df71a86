"""The random graphs, with their gradients, over a batch of some of their inputs: compared with one item at a time.

``python tests/random_batches.py FIRST END`` tries a range of seeds and prints those that fail.
"""

import functools
import sys
import traceback
import warnings

import numpy as np
from random_graphs import Loss, expected_of, is_single

import downhill
from downhill.symbolic import config, function, grad
from downhill.symbolic import tensor as T
from downhill.symbolic.autodiff.jvp import NoJacobian, push_forward
from downhill.symbolic.library import IS_AESARA, Mode, module
from downhill.symbolic.vmap import vmap


def by_vectorize_graph(outputs, batches, length):
    return module("graph.replace").vectorize_graph(outputs, batches)


WAYS = {"vmap": vmap} if IS_AESARA else {"vmap": vmap, "vectorize_graph": by_vectorize_graph}


class NoReference(Exception):
    """The library cannot compute this graph itself, or cannot vectorize it."""


def prepared(seed):
    if expected_of(seed) is None:
        raise NoReference
    model = Loss(seed, is_reference=True)
    return model, grad(model.loss, list(model.params), disconnected_inputs="ignore"), np.random.default_rng(seed)


def interpreted(inputs, outputs):
    return function(list(inputs), outputs, mode=Mode("py", None), on_unused_input="ignore")


def natively(outputs, givens):
    return downhill.function(list(givens), outputs, on_unused_input="ignore", verbose=0)(*givens.values())


def assert_close(model, found, expected):
    tolerance, scale = 1e-4 if is_single(model) else 1e-9, max(1, *(abs(each).max() for each in expected))
    for ours, theirs in zip(found, expected, strict=True):
        ours = np.broadcast_to(ours, theirs.shape) if ours.ndim < theirs.ndim else ours  # No batch has reached it.
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, err_msg="\n".join(model.story))


def varied(value, rng):
    """Indices and masks are only permuted, so that they stay in range and select as many."""
    if value.dtype.kind == "f":
        return (value + rng.uniform(-0.3, 0.3, value.shape)).astype(value.dtype)
    return rng.permutation(value.ravel()).reshape(value.shape)


def check_batch(seed, way):
    model, gradients, rng = prepared(seed)
    outputs, givens, length = [model.loss, *model.outputs, *gradients], model.params | model.data, rng.choice([1, 2, 5])
    chosen = [each for each in givens if rng.random() < 0.5] or list(givens)[:1]
    stacks = {each: np.stack([varied(givens[each], rng) for _ in range(length)]) for each in chosen}
    batches = {each: T.TensorType(each.dtype, (None, *each.type.shape))() for each in chosen}
    one = interpreted(givens, outputs)
    items = [one(*(givens | {each: stack[i, ...] for each, stack in stacks.items()}).values()) for i in range(length)]
    givens = {batches.get(each, each): stacks.get(each, value) for each, value in givens.items()}
    try:
        batched = WAYS[way](outputs, batches, length)
        expected = interpreted(givens, batched)(*givens.values()) if way == "vectorize_graph" else None
    except Exception as error:
        if way == "vmap":
            raise
        raise NoReference from error
    assert_close(model, natively(batched, givens), expected or [np.stack(each) for each in zip(*items)])


def check_tangents(seed):
    """The tangents of the loss are its gradients times the directions."""
    model, gradients, rng = prepared(seed)
    givens, count = model.params | model.data, int(rng.choice([1, 3, 5]))
    directions = {each: rng.normal(size=(*value.shape, count)) for each, value in model.params.items()}
    slopes = interpreted(givens, gradients)(*givens.values())
    expected = sum(np.tensordot(slope, way, slope.ndim) for slope, way in zip(slopes, directions.values()))
    (tangent,) = push_forward([model.loss], {each: T.as_tensor(way) for each, way in directions.items()}, count)
    assert_close(model, natively([T.zeros(count) if tangent is None else tangent], givens), [expected])


def check_curvature(seed):
    """The tangents of the gradients are their central differences."""
    model, gradients, rng = prepared(seed)
    directions, step = {each: rng.normal(size=value.shape) for each, value in model.params.items()}, 1e-6
    try:
        tangents = push_forward(
            gradients, {each: T.as_tensor(np.stack([x, -x], -1)) for each, x in directions.items()}, 2
        )
    except NoJacobian as error:
        raise NoReference from error
    if is_single(model):
        raise NoReference
    one = interpreted(model.params | model.data, gradients)
    moved = ([value + sign * directions[each] for each, value in model.params.items()] for sign in (step, -step))
    differences = [(a - b) / (2 * step) for a, b in zip(*(one(*each, *model.data.values()) for each in moved))]
    found = natively([T.zeros(2) if each is None else each for each in tangents], model.params | model.data)
    for ours, theirs in zip(found, differences):
        np.testing.assert_allclose(ours[..., 0], theirs, 1e-5, 1e-6 * max(1, abs(theirs).max()))


def main(seeds):
    warnings.simplefilter("ignore")
    config.cxx = ""
    for seed in seeds:
        checks = {way: functools.partial(check_batch, way=way) for way in WAYS}
        for way, check in (checks | {"tangents": check_tangents, "curvature": check_curvature}).items():
            try:
                check(seed)
                print(seed, way, "passed", flush=True)
            except NoReference:
                print(seed, way, "has no reference", flush=True)
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                print(seed, way, "FAILED", where.name, repr(error)[:200], flush=True)


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])))

"""Transformers, with norms before each block. PyTorch has its fused attention, norm and cross-entropy.

``xp.attend`` takes queries, keys and values as (rows, heads, steps, features).
"""

import numpy as np
from parts import Draw, Workload

_EPSILON = 2**-16


def by_formulas(where, softmax, matmul, sqrt, tanh):
    def attend(queries, keys, values, steps, features, is_causal):
        scores = matmul(queries, keys.swapaxes(2, 3)) * np.float32(features**-0.5)
        if is_causal:
            scores = where(np.tri(steps, dtype=bool), scores, np.float32(-1e9))
        return matmul(softmax(scores), values)

    def normalize(x, gain, bias):
        x = x - x.mean(-1, keepdims=True)
        return x / sqrt((x * x).mean(-1, keepdims=True) + _EPSILON) * gain + bias

    def gelu(x):
        return x * (1 + tanh(np.float32(0.7978846) * (x + np.float32(0.044715) * x * x * x))) / 2

    return {"attend": attend, "normalize": normalize, "gelu": gelu}


def of_downhill():
    from downhill import symbolic
    from downhill.symbolic import tensor as T

    return by_formulas(T.switch, symbolic.softmax, symbolic.matmul, T.sqrt, T.tanh)


def of_jax():
    import jax
    import jax.numpy as jnp

    return by_formulas(jnp.where, jax.nn.softmax, jnp.matmul, jnp.sqrt, jnp.tanh)


def of_torch():
    from torch.nn import functional as F

    return {
        "attend": lambda q, k, v, steps, features, is_causal: F.scaled_dot_product_attention(
            q, k, v, is_causal=is_causal
        ),
        "normalize": lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias, _EPSILON),
        "gelu": lambda x: F.gelu(x, approximate="tanh"),
    }


def _blocks(draw, layers, width, hidden, is_joined):
    def norm():
        return [np.ones(width, "float32"), np.zeros(width, "float32")]

    def block():
        inward = [draw.normal(width, each, scale=width**-0.5) for each in ([3 * width] if is_joined else [width] * 3)]
        outward = draw.normal(width, width, scale=width**-0.5)
        return [*norm(), *norm(), *draw.layers(width, hidden, width), outward, *inward]

    return [each for _ in range(layers) for each in block()] + norm()


def _encode(xp, params, x, layers, steps, width, heads, is_causal, activation):
    def split(h):
        return h.reshape((-1, steps, heads, width // heads)).swapaxes(1, 2)

    each = (len(params) - 2) // layers
    for first in range(0, len(params) - 2, each):
        gain, bias, next_gain, next_bias, up, up_bias, down, down_bias, outward, *inward = params[first : first + each]
        h = xp.normalize(x, gain, bias)
        parts = [xp.project(h, w) for w in inward]
        parts = parts if len(parts) == 3 else [parts[0][:, :, i * width : (i + 1) * width] for i in range(3)]
        mixed = xp.attend(*map(split, parts), steps, width // heads, is_causal)
        x = x + xp.project(mixed.swapaxes(1, 2).reshape((-1, steps, width)), outward)
        h = getattr(xp, activation)(xp.project(xp.normalize(x, next_gain, next_bias), up) + up_bias)
        x = x + xp.project(h, down) + down_bias
    return xp.normalize(x, *params[-2:])


def sentences(draw, rows, steps, words):
    """Each word follows from the one before it, or at times from the one before that, by a random table."""
    follows = draw.rng.integers(words, size=(2, words, 3))
    text = draw.rng.integers(words, size=(rows, steps + 2))
    for step in range(2, steps + 2):
        back = (draw.rng.random(rows) < 0.4).astype(int)
        text[:, step] = follows[back, text[np.arange(rows), step - 1 - back], draw.rng.integers(3, size=rows)]
    return [text[:, 1:-1].astype("int32"), text[:, 2:].astype("int32")]


def language_model(layers, width, steps, batch, heads=4, words=64, is_joined=False, activation="relu", batches=10):
    def loss(xp, params, tokens, targets):
        table, places, readout, *blocks = params
        x = _encode(xp, blocks, table[tokens] + places, layers, steps, width, heads, True, activation)
        logits = xp.project(x, readout).reshape((-1, words))
        return -xp.mean(xp.pick(xp.log_softmax(logits), targets.reshape((-1,))))

    draw = Draw()
    params = [draw.normal(words, width), draw.normal(steps, width), draw.normal(width, words, scale=width**-0.5)]
    params += _blocks(draw, layers, width, 4 * width, is_joined)
    return Workload(loss, params, sentences(draw, batch * batches, steps, words), batch, "adam")


def classifier(layers, width, steps, batch, heads, features, classes=10):
    def loss(xp, params, x, y):
        inward, places, readout, *blocks = params
        x = _encode(xp, blocks, xp.project(x, inward) + places, layers, steps, width, heads, False, "gelu")
        return -xp.mean(xp.pick(xp.log_softmax(xp.mean(x, 1) @ readout), y))

    draw = Draw()
    params = [draw.normal(features, width, scale=features**-0.5), draw.normal(steps, width)]
    params += [draw.normal(width, classes, scale=width**-0.5), *_blocks(draw, layers, width, 3 * width, True)]
    data = [draw.normal(10 * batch, steps, features), draw.labels(10 * batch, classes)]
    return Workload(loss, params, data, batch, "adamw")


TRANSFORMERS = {
    "decoder-64": lambda: language_model(2, 64, 64, 16),
    "decoder-100": lambda: language_model(3, 100, 75, 9, heads=5, words=83, is_joined=True, activation="gelu"),
    "decoder-128": lambda: language_model(2, 128, 128, 8),
    "encoder-168": lambda: classifier(3, 168, 49, 20, heads=6, features=48),
    "decoder-210": lambda: language_model(2, 210, 150, 5, heads=3, words=500, is_joined=True),
    "decoder-256": lambda: language_model(4, 256, 256, 4, batches=4),
}

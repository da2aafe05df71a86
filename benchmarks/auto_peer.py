"""The peer of auto.py: 4,000 updates of Adam in JAX, in batches of 128, with warm-up and cosine decay."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax

UPDATES, BATCH, WARM_UP = 4000, 128, 200
RATES = [1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0]


def convolve(images, filters):
    """As one product over the windows. On a CPU, the gradient of lax.conv within a scan is many times slower."""
    images, size = images.transpose(0, 2, 3, 1), images.shape[-1] - 2
    windows = jnp.concatenate([images[:, i : i + size, j : j + size] for i in range(3) for j in range(3)], -1)
    return (windows @ filters.transpose(2, 3, 1, 0).reshape(-1, len(filters))).transpose(0, 3, 1, 2)


OPS = SimpleNamespace(
    relu=jax.nn.relu,
    tanh=jnp.tanh,
    sqrt=jnp.sqrt,
    exp=jnp.exp,
    softmax=jax.nn.softmax,
    matmul=jnp.matmul,
    cross_entropy=lambda scores, labels: optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean(),
    convolve=convolve,
    recur=lambda cell, steps: jax.lax.scan(lambda h, step: (cell(h, step), None), jnp.zeros_like(steps[0]), steps)[0],
)


class Peer:
    def __init__(self, problem):
        rng, count = np.random.default_rng(0), len(problem.train[0])
        rows = np.concatenate([rng.permutation(count) for _ in range(UPDATES * BATCH // count + 1)])
        self._problem, self._rows = problem, jnp.asarray(rows[: UPDATES * BATCH].reshape(UPDATES, BATCH))
        self._params, self._data = jax.device_put((problem.params, problem.train))
        self._loss = jax.jit(lambda params, batch: problem.loss(OPS, params, *batch))
        self._train = jax.jit(self._all_updates)

    def _all_updates(self, rate, params, data, rows):
        shape = optax.warmup_cosine_decay_schedule(0, 1, WARM_UP, UPDATES)
        adam = optax.adam(lambda count: rate * shape(count))

        def update(carry, rows):
            params, state = carry
            changes, state = adam.update(jax.grad(self._loss)(params, [each[rows] for each in data]), state)
            return (optax.apply_updates(params, changes), state), None

        return jax.lax.scan(update, (params, adam.init(params)), rows)[0][0]

    def train(self, rate):
        return jax.block_until_ready(self._train(rate, self._params, self._data, self._rows))

    def search(self):
        """The best rate with its loss, by the training rows and by those that are held out."""
        ends, best = {rate: self.train(rate) for rate in RATES}, {}
        for part in ("train", "valid"):
            losses = {rate: float(self._loss(params, getattr(self._problem, part))) for rate, params in ends.items()}
            rate = RATES[np.nanargmin(list(losses.values()))]
            best[part] = {"rate": rate, "loss": losses[rate]}
        return best

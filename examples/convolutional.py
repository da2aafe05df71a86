"""Train a small convolutional network on scikit-learn's handwritten digits."""

import math

import click
import numpy as np
from sklearn.datasets import load_digits

import downhill
from downhill.symbolic import conv2d, log_softmax, pool_2d, relu, shared
from downhill.symbolic import tensor as T


@click.command(help=__doc__)
@click.option(
    "--channels", default=24, show_default=True, help="Filters in the first layer; the second has twice that."
)
@click.option("--quick", is_flag=True, help="Train for a few epochs only.")
def main(channels, quick):
    rng, digits = np.random.default_rng(0), load_digits()
    parts = np.split(rng.permutation(len(digits.target)), [1200, 1450])
    train, valid, test = ([digits.images[rows, None] / 16, digits.target[rows]] for rows in parts)

    def weights(*shape):
        """Scaled by the number of inputs of each output, which is along the first axis."""
        return shared(rng.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape).astype("float32"))

    def layer(images, inputs, outputs):
        bias = shared(np.zeros(outputs, "float32"))
        filtered = conv2d(images, weights(outputs, inputs, 3, 3), border_mode="half") + bias[:, None, None]
        return pool_2d(relu(filtered), (2, 2), ignore_border=True)

    x, y = T.ftensor4("x"), T.ivector("y")
    features = layer(layer(x, 1, channels), channels, 2 * channels).flatten(2)  # From 8 x 8 pixels to 2 x 2.
    logits = features @ weights(10, 2 * channels * 4).T
    loss = -log_softmax(logits)[T.arange(y.shape[0]), y].mean()

    optimizer = downhill.Adam(loss, monitors={"accuracy": T.eq(logits.argmax(axis=1), y).mean()})
    optimizer.minimize(train, valid, batch_size=32, rng=0, max_updates=12 if quick else 100, learning_rate=0.003)
    click.secho(f"held-out accuracy: {optimizer.evaluate(test)['accuracy']:.1%}", bold=True)


if __name__ == "__main__":
    main()

"""Train a small network on scikit-learn's handwritten digits with RProp, watching its gradients."""

import click
import numpy as np
from sklearn.datasets import load_digits

import downhill
from downhill.symbolic import log_softmax, shared
from downhill.symbolic import tensor as T


@click.command(help=__doc__)
@click.option("--hidden", default=64, show_default=True, help="Units in the hidden layer.")
@click.option("--quick", is_flag=True, help="Train for a few epochs only.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Save the learning curves here.")
def main(hidden, quick, picture):
    rng = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    parts = np.split(rng.permutation(len(labels)), [1200, 1450])
    train, valid, test = ([images[rows] / 16, labels[rows]] for rows in parts)

    def weights(name, *shape):
        return shared(rng.normal(0, 0.1, shape).astype("float32"), name=name)

    x, y = T.fmatrix("x"), T.ivector("y")
    w1, b1, w2, b2 = weights("w1", 64, hidden), weights("b1", hidden), weights("w2", hidden, 10), weights("b2", 10)
    logits = T.tanh(x @ w1 + b1) @ w2 + b2
    loss = -log_softmax(logits)[T.arange(y.shape[0]), y].mean() + ((w1**2).sum() + (w2**2).sum()) / 4096
    accuracy = T.eq(logits.argmax(axis=1), y).mean()

    optimizer = downhill.adaptive.RProp(loss, monitors={"accuracy": accuracy}, monitor_gradients=True)
    optimizer.minimize(
        train, valid, batch_size=0, max_updates=60 if quick else 300, learning_rate=0.01,
        rprop_increase=1.2, rprop_decrease=0.5,
    )  # fmt: skip

    for name, values in optimizer.history.train.items():
        click.echo(f"{name:>9}: {values[0]:.2e} in the first epoch, {values[-1]:.2e} in the last")
    click.secho(f"held-out accuracy: {optimizer.evaluate(test)['accuracy']:.1%}", bold=True)
    if picture:
        optimizer.history.plot().savefig(picture)


if __name__ == "__main__":
    main()

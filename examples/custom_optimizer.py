"""Write an algorithm in a few lines. It gets schedules, bounds, checkpoints and native speed for free."""

import click
import numpy as np

import downhill
from downhill.symbolic import shared, sign
from downhill.symbolic import tensor as T
from downhill.util import as_float, shared_like


class Signum(downhill.Optimizer):
    """Steps by the sign of a moving average of the gradient."""

    def _prepare(self, memory=0.9, **kwargs):
        self.memory = as_float(memory)
        super()._prepare(**kwargs)

    def _get_updates_for(self, param, grad):
        average = shared_like(param, "average")
        new_average = self.memory * average + (1 - self.memory) * grad
        yield average, new_average
        yield param, self.learning_rate * sign(new_average)


@click.command(help=__doc__)
@click.option("--memory", default=0.9, show_default=True)
@click.option("--quick", is_flag=True, help="Train for a few epochs only.")
def main(memory, quick):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(640, 3))
    targets = features @ [2, -1, 0.5] + rng.standard_cauchy(640) / 20

    x, y, w = T.dmatrix("x"), T.dvector("y"), shared(np.zeros(3), name="w")
    epochs = 10 if quick else 100
    rate = downhill.schedules.cosine(0.05, updates=20 * epochs)
    loss = abs(x @ w - y).mean()
    downhill.minimize(loss, [features, targets], algo="signum", memory=memory, learning_rate=rate, max_updates=epochs)
    click.echo(f"found {w.get_value().round(2)} for [2, -1, 0.5], in spite of the outliers")


if __name__ == "__main__":
    main()

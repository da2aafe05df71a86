"""See a gradient vanish through sigmoid layers, batch by batch, and survive through tanh layers."""

import click
import matplotlib.pyplot as plt
import numpy as np

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

WIDTH = 16


def gradient_norms(activation, depth, batches):
    """For each layer, the norm of its gradient in each batch of the first epoch."""
    rng = np.random.default_rng(0)
    x, y = T.dmatrix("x"), T.dvector("y")
    hidden = x
    for layer in range(depth):
        hidden = activation(hidden @ shared(rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)), name=f"layer {layer + 1}"))
    optimizer = downhill.SGD(((hidden[:, 0] - y) ** 2).mean(), monitor_gradients=True)
    features = rng.normal(size=(32 * batches, WIDTH))
    optimizer.minimize([features, features[:, 0] > 0], learning_rate=0.02, max_updates=1, rng=0, verbose=0)
    return {name: np.sqrt(squares) for name, squares in optimizer.batch_monitors.items() if name != "loss"}


@click.command(help=__doc__)
@click.option("--depth", default=8, show_default=True)
@click.option("--quick", is_flag=True, help="Use a few batches only.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Save the norms here.")
def main(depth, quick, picture):
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for name, panel in zip(("sigmoid", "tanh"), axes):
        norms = gradient_norms(getattr(T, name), depth, 20 if quick else 200)
        first, *_, last = (np.median(each) for each in norms.values())
        click.echo(f"{name}: the first layer's gradient is {first / last:.1e} times the last's")
        for color, (label, values) in zip(plt.cm.viridis(np.linspace(0, 0.9, depth)), norms.items()):
            panel.semilogy(values, color=color, label=label, linewidth=1)
        panel.set(title=name, xlabel="batch")
    axes[0].set_ylabel("gradient norm")
    axes[1].legend(loc="lower right", ncols=2)
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()

"""Make a map of decay times from a noisy stack of images, with a fit for each pixel."""

import click
import matplotlib.pyplot as plt
import numpy as np

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T


def specimen(size):
    """The brightness and the decay time of each pixel: a disc with three spots in it, and nothing around it."""
    rows, columns = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    lifetime = 1.5 + 0.4 * columns
    for row, column, radius, own in [(-0.35, -0.3, 0.25, 2.5), (0.35, -0.1, 0.2, 0.8), (-0.05, 0.45, 0.12, 1.0)]:
        lifetime[np.hypot(rows - row, columns - column) < radius] = own
    return np.where(np.hypot(rows, columns) < 0.9, 100 - 30 * rows, 0), lifetime


@click.command(help=__doc__)
@click.option("--size", default=512, show_default=True, help="Of an image, in pixels.")
@click.option("--quick", is_flag=True, help="Take images of 64 pixels.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Save the maps here.")
def main(size, quick, picture):
    brightness, truth = specimen(64 if quick else size)
    times = np.linspace(0, 8, 32)
    clean = brightness[..., None] * np.exp(-times / truth[..., None]) + 10
    images = np.random.default_rng(0).normal(clean, 4)

    height, lifetime, floor = shared(50.0, name="height"), shared(1.0, name="lifetime"), shared(0.0, name="floor")
    t, y = T.dvector("t"), T.dvector("y")
    loss = ((height * T.exp(-t / lifetime) + floor - y) ** 2).sum()
    fits = downhill.fit_each(loss, [times, images], bounds={"lifetime": (0.05, 50)})
    click.echo(fits)

    is_lit = fits.params["height"] > 8 * fits.stderr["height"]
    found, errors = (np.where(is_lit, each["lifetime"], np.nan) for each in (fits.params, fits.stderr))
    click.echo(f"Lit pixels within two errors of the truth: {(abs(found - truth) < 2 * errors)[is_lit].mean():.1%}")

    figure, panels = plt.subplots(1, 3, figsize=(10, 2.9), layout="constrained")
    maps = {
        "One image of 32": (images[..., 8], "gray"),
        "Decay time": (found, "viridis"),
        "Its error": (errors, "magma"),
    }
    for axes, (title, (values, colours)) in zip(panels, maps.items()):
        low, high = np.nanpercentile(values, [0.5, 99.5])
        figure.colorbar(axes.imshow(values, colours, vmin=low, vmax=high, interpolation="nearest"))
        axes.set(title=title, xticks=[], yticks=[])
    if picture:
        figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main()

"""Repeats Table 3 of L. Prechelt's Proben1 (1994), linear networks trained by Rprop+, with all four variants."""

from pathlib import Path

import click
import numpy as np

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

# The errors on the training, validation and test rows, and the epochs.
PUBLISHED = {
    "cancer1": (4.25, 2.91, 3.52, 129),
    "card1": (9.82, 8.89, 10.61, 62),
    "diabetes1": (15.39, 16.30, 17.22, 209),
    "gene1": (8.42, 9.58, 9.92, 47),
    "glass1": (8.83, 9.70, 9.98, 129),
    "thyroid1": (3.76, 3.78, 3.84, 104),
}
VARIANTS = ("rprop+", "rprop-", "irprop+", "irprop-")
STRIP = 5  # Epochs between validations.


def read_problem(path):
    """The training, validation and test rows, each as inputs and outputs."""
    lines = path.read_text().splitlines()
    header = {key: int(value) for key, value in (line.split("=") for line in lines[:7])}
    parts = np.split(np.loadtxt(lines[7:]), np.cumsum([header["training_examples"], header["validation_examples"]]))
    return [np.hsplit(part, [header["bool_in"] + header["real_in"]]) for part in parts]


def should_stop(history):
    valid, recent = history.valid["loss"], history.train["loss"][-STRIP:]
    return valid[-1] > 1.05 * valid.min() or 1000 * (recent.mean() / recent.min() - 1) < 0.1


def one_run(variant, problem, rng):
    train, valid, test = problem
    shapes = (train[0].shape[1], train[1].shape[1]), (train[1].shape[1],)
    w, b = params = [shared(rng.uniform(-0.01, 0.01, shape)) for shape in shapes]
    x, y = T.dmatrix("x"), T.dmatrix("y")
    optimizer = downhill.build(variant, 100 * ((x @ w + b - y) ** 2).mean())
    first_steps = {param: {"learning_rate": rng.uniform(0.005, 0.02, shape)} for param, shape in zip(params, shapes)}
    options = {"param_options": first_steps, "rprop_min_step": 0, "validate_every": STRIP, "patience": np.inf}
    for _ in optimizer.iterate(train, valid, max_updates=3000, verbose=0, **options):
        # A strip's validation has been made once the epoch after it is yielded.
        if optimizer.epoch > 1 and optimizer.epoch % STRIP == 1 and should_stop(optimizer.history):
            break
    history = optimizer.history
    optimizer.set_params("best")
    errors = history.train["loss"].min(), history.valid["loss"].min(), optimizer.evaluate(test)["loss"]
    return *errors, history.valid_epochs[-1]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--runs", default=10, show_default=True)
def main(folder, runs):
    click.echo("| Problem | Variant | Training | Validation | Test | Epochs | Test against published |")
    click.echo("|---" * 7 + "|")
    for name, published in PUBLISHED.items():
        problem = read_problem(folder / f"{name}.dt")
        rows = {"published": published}
        for variant in VARIANTS:
            rng = np.random.default_rng(0)
            rows[variant] = np.mean([one_run(variant, problem, rng) for _ in range(runs)], axis=0)
        for label, (train, valid, test, epochs) in rows.items():
            gap = "" if label == "published" else f"{test / published[2] - 1:+.1%}"
            click.echo(f"| {name} | {label} | {train:.2f} | {valid:.2f} | {test:.2f} | {epochs:.0f} | {gap} |")


if __name__ == "__main__":
    main()

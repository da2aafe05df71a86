"""Draws a history. Needs the extra ``plot``."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np


def _literal(name: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return name.replace("$", r"\$")


def _scale_for(*curves: np.ndarray) -> str:
    values = np.concatenate(curves)
    values = values[np.isfinite(values)]
    return "log" if len(values) and values.min() > 0 and values.max() > 10 * values.min() else "linear"


def plot_history(history: Any) -> Any:
    """``History.plot`` calls this."""
    train, valid = history.train, history.valid
    gradients = [name for name in history.names if name.startswith("grad(")]
    panels = 2 if gradients else 1
    figure, axes = plt.subplots(1, panels, figsize=(5.5 * panels, 3.8), squeeze=False, layout="constrained")
    epochs = np.arange(1, len(history) + 1)

    losses = axes[0, 0]
    losses.plot(epochs, train["loss"], label="training")
    losses.plot(history.valid_epochs, valid["loss"], ".-", label="validation")
    if (best := history.best_validation) is not None:
        label = f"best, epoch {history.best_epoch}"
        losses.plot(history.best_epoch, valid["loss"][best], "k*", markersize=12, label=label)
    losses.set(xlabel="epoch", ylabel="loss", yscale=_scale_for(train["loss"], valid["loss"]))
    losses.legend()

    if gradients:
        norms = axes[0, 1]
        curves = [np.sqrt(train[name]) for name in gradients]
        for name, curve in zip(gradients, curves):
            norms.plot(epochs, curve, label=_literal(name))
        norms.set(xlabel="epoch", ylabel="gradient norm", yscale=_scale_for(*curves))
        norms.legend(ncols=1 + len(gradients) // 8, fontsize="small")
    return figure

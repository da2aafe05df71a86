"""Weight decay that answers overfitting: a run that can gain no more without it tries with more and more."""

from .history import History

_FIRST_SHARE, _GROWTH, _SHRINKAGE = 0.1, 2, 0.6


def next_decay(decay: float, most: float, history: History) -> float:
    """After a validation. If the training loss has risen too, the decay is more than the model can bear."""
    epochs, valid = history.valid_epochs[-2:], history.valid["loss"][-2:]
    if len(epochs) < 2 or not epochs[0] or not valid[1] > valid[0]:
        return decay
    before, now = history.train["loss"][epochs.astype(int) - 1]
    return min(most, max(_FIRST_SHARE * most, _GROWTH * decay)) if now < before else _SHRINKAGE * decay

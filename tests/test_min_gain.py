"""``min_gain=``: when a run has levelled off, on curves of losses that are made up."""

import numpy as np
import pytest

from downhill.training.early_stopping import has_levelled_off
from downhill.training.history import History


def first_end(curve, epoch_length, epochs, min_gain=0.01):
    """The updates after which a run ends that validates at these epochs."""
    history = History(["loss"])
    for epoch in [0, *epochs]:
        history.add_epochs(np.zeros((epoch - len(history), 1)))
        history.add_validation(epoch, [curve(epoch * epoch_length)], True)
        if has_levelled_off(history, epoch_length, min_gain):
            return epoch * epoch_length
    return None


@pytest.mark.parametrize(("gain", "updates"), [(0.001, 2000), (0.002, 3200), (0.005, 8000), (0.02, None)])
def test_a_short_run_goes_on_for_less(gain, updates):
    end = first_end(lambda t: (t / 100) ** -np.log2(1 + gain) if t else 5.0, 100, range(1, 400))
    assert end == (updates and pytest.approx(updates, rel=0.07))


def test_a_loss_that_creeps_to_zero_ends_after_many_epochs_but_not_in_a_few_long_ones():
    def creeping(updates):
        return (1 + updates) ** -0.15

    assert 50_000 < first_end(creeping, 100, range(20, 20_000, 20)) < 500_000
    assert first_end(creeping, 10_000, range(1, 200)) is None

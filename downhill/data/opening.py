"""Turns what was given as ``train``, ``valid`` or a data set to evaluate into feeds."""

from collections.abc import Callable
from typing import Any

from ..dataset import Dataset
from ..objective import Objective
from ..options import RunOptions
from . import feeds
from .convert import ports_for


def open_for_run(
    train: Any, valid: Any, objective: Objective, options: RunOptions, default_size: int, draw_seed: Callable[[], int]
) -> tuple[feeds.Feed, feeds.Feed]:
    """The feeds of training and of validation."""
    train_feed = _open(train, "train", options.rng, objective, options, default_size)
    if valid is None or valid is train:
        valid_feed = train_feed.for_evaluation(options.valid_batches)
    else:
        rng = None if options.rng is None else draw_seed()
        valid_feed = _open(valid, "valid", rng, objective, options, default_size)
        valid_feed.resize(options.valid_batches)
        valid_feed = feeds.evaluation_feed(valid_feed)
    train_feed.resize(options.train_batches)
    return train_feed, valid_feed


def open_for_evaluation(data: Any, objective: Objective, options: RunOptions, default_size: int) -> feeds.Feed:
    rng = None if isinstance(data, Dataset) else 0
    return feeds.evaluation_feed(_open(data, "dataset", rng, objective, options, default_size))


def _open(
    data: Any, argument: str, rng: Any, objective: Objective, options: RunOptions, default_size: int
) -> feeds.Feed:
    ports = ports_for(objective.inputs)
    if isinstance(data, Dataset):
        if rng is not None and not data._is_seeded:
            data._order.restart(rng)
    elif feeds.is_raw(data, ports):
        size = default_size if options.batch_size is None else options.batch_size
        data = Dataset(data, argument, size, rng=rng, shuffle_rows=bool(options.shuffle_rows) and argument == "train")
    return feeds.open_feed(data, ports, argument)

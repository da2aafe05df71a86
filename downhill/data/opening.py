"""Turns what was given as ``train``, ``valid`` or a data set to evaluate into feeds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from ..helpers.waiting import waits_for
from ..updates.objective import Objective
from ..updates.options import RunOptions
from ..updates.prepared import Prepared
from . import feeds, sources
from .batch_analysis import BatchAnalysis, analysis_of
from .batch_feeds import CallableFeed, IterableFeed, ListFeed
from .contents import DEFAULT_BATCH_SIZE
from .convert import Port, in_port_order, is_one_array, ports_for
from .dataset import Dataset


@waits_for("preparing the data")
def open_for_run(
    train: Any,
    valid: Any,
    objective: Objective,
    options: RunOptions,
    default_size: int,
    draw_seed: Callable[[], int],
    prepared: Prepared | None = None,
) -> tuple[feeds.Feed, feeds.Feed]:
    """The feeds of training and of validation."""
    ports = ports_for(objective.inputs, objective.column_names, is_training=True)
    prepared = prepared or objective.prepared()
    data = _wrapped(train, "train", options.rng, ports, options, default_size)
    train_feed = valid_feed = _feed_of(data, ports, "train")
    train_feed.report_shapes(partial(_check_shapes, objective, prepared))
    if isinstance(train_feed, feeds.ArrayFeed):
        found = analysis_of(objective, prepared, *train_feed.layout)
        _check_batch_size(data, train_feed, found, objective)
        _choose_rows(data, train_feed, found, options)
    if valid is None or valid is train:
        if isinstance(train_feed, feeds.ArrayFeed) and train_feed.order.mix:
            validated = objective.prepared_for_validation(options, known=prepared)
            if analysis_of(objective, validated, *train_feed.layout).monitors_ordered_by:
                valid_feed = _feed_of(data, ports, "valid")  # With the rows as they were given.
        valid_feed = valid_feed.for_evaluation(options.valid_batches)
        valid_feed.is_training_data = True
    else:
        rng = None if options.rng is None else draw_seed()
        valid_feed = _open(valid, "valid", rng, objective, options, default_size)
        valid_feed.resize(options.valid_batches)
        valid_feed = _held_out(valid_feed)
    train_feed.resize(options.train_batches)
    return train_feed, valid_feed


@waits_for("preparing the data")
def open_for_evaluation(data: Any, objective: Objective, options: RunOptions, default_size: int) -> feeds.Feed:
    rng = None if isinstance(data, Dataset) else 0
    return _held_out(_open(data, "dataset", rng, objective, options, default_size))


@waits_for("preparing the data")
def preview(train: Any, objective: Objective, batch_size: int | None) -> feeds.Feed:
    """A feed that shows the kind and the sizes of the training data. Making it draws no random numbers."""
    ports = ports_for(objective.inputs, objective.column_names, is_training=True)
    if not isinstance(train, Dataset):
        train = _wrapped(train, "train", 0, ports, RunOptions(batch_size=batch_size), DEFAULT_BATCH_SIZE)
    return _feed_of(train, ports, "train")


def require_arrays(data: Sequence[Any], ports: Sequence[Port]) -> None:
    """Raise unless a list holds an array for each input, and so is not one of batches."""
    if not feeds.is_raw(data, ports):
        in_port_order(data, ports)
        for port, array in zip(ports, Dataset(data, "the data", 0, rng=0).contents.arrays):
            port.check_shape(sources.held_by(array).shape)


def _open(
    data: Any, argument: str, rng: Any, objective: Objective, options: RunOptions, default_size: int
) -> feeds.Feed:
    ports = ports_for(objective.inputs, objective.column_names)
    feed = _feed_of(_wrapped(data, argument, rng, ports, options, default_size), ports, argument)
    feed.report_shapes(partial(_check_shapes, objective, objective.prepared_for_validation(options)))
    return feed


def _feed_of(data: Any, ports: Sequence[Port], argument: str) -> feeds.Feed:
    if isinstance(data, Dataset):
        if type(data).iterate is not Dataset.iterate or type(data).__iter__ is not Dataset.__iter__:
            return IterableFeed(data, ports)
        return CallableFeed(data, ports) if callable(data.inputs) else feeds.ArrayFeed(data, ports)
    if data is None or (isinstance(data, (list, tuple)) and not data):
        if ports:
            raise ValueError(f"{argument} is empty, but the loss needs data for {[each.name for each in ports]}")
        return feeds.Feed()
    if isinstance(data, (list, tuple)):
        return ListFeed(data, ports)
    if isinstance(data, Iterator) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise TypeError(
            f"{argument} is a {type(data).__name__}, which cannot be read once for each epoch; pass arrays, "
            "a list of batches, or a callable that returns the next batch, such as lambda: next(generator)"
        )
    return IterableFeed(data, ports)


def _held_out(feed: feeds.Feed) -> feeds.Feed:
    """A held-out data set is read in order, unless its epochs are samples of its batches."""
    if isinstance(feed, feeds.ArrayFeed) and feed.length < feed.batch_count:
        return feed
    return feed.for_evaluation()


def _wrapped(data: Any, argument: str, rng: Any, ports: Sequence[Port], options: RunOptions, default_size: int) -> Any:
    """Arrays or a callable as a data set, and anything else as it is."""
    if isinstance(data, Dataset):
        data.contents.seed_by_default(rng)
    elif feeds.is_raw(data, ports):
        arrays = [data] if isinstance(data, (list, tuple)) and is_one_array(data, ports) else data
        size = default_size if options.batch_size is None else options.batch_size
        data = Dataset(
            arrays, argument, size, rng=rng, shuffle_rows=options.shuffle_rows if argument == "train" else None
        )
        data.contents.is_size_chosen = options.batch_size is not None
    return data


def _choose_rows(data: Dataset, feed: feeds.ArrayFeed, found: BatchAnalysis, options: RunOptions) -> None:
    """Mix the rows if they may be mixed, and say what the batches are."""
    order, choice = feed.order, options.shuffle_rows if data.shuffle_rows is None else data.shuffle_rows
    if order.size == order.rows:
        feed.description = f"{order.rows:,} rows in one batch"
        return
    feed.description = f"{order.rows:,} rows in batches of {order.size:,}"
    if choice is None and order.size > 1 and (cause := found.loss_ordered_by):
        feed.description += f", not mixed, since their order may matter to {cause}"
    elif (choice or choice is None) and order.size > 1 and not order.shuffles_rows:
        feed.mix_rows(data.contents.is_seeded or options.rng is not None)


def _check_batch_size(data: Dataset, feed: feeds.ArrayFeed, found: BatchAnalysis, objective: Objective) -> None:
    if not data.contents.is_size_chosen and feed.batch_count > 1 and found.adds_prior_to_total:
        objective.warn_once(
            "prior",
            f"the loss adds a prior or penalty to a sum over rows, and with the default batch_size={feed.order.size} "
            f"that term counts once for each of the {feed.batch_count:,} batches; pass batch_size=0 to count it once, "
            "or scale the sum to all the rows and choose a batch_size",
        )


def _check_shapes(objective: Objective, prepared: Prepared, shapes: list[tuple[int, ...]], axes: list[int]) -> None:
    if crossed := analysis_of(objective, prepared, shapes, axes).crossed_shapes:
        prediction, target = crossed
        objective.warn_once(
            "shapes",
            f"a prediction of shape {prediction} meets a target of shape {target}, so every row is compared with "
            "every other; unless pairs are meant, give both one shape, as with flatten()",
        )

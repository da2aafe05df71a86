"""What a run prints."""

import math
import shutil
import sys
from collections.abc import Sequence
from time import perf_counter

import click
import numpy as np

from ..engines import Runner
from ..helpers.printing import printable
from ..symbolic.graph.traversal import label
from ..updates.objective import Objective
from ..updates.options import UNLIMITED
from ..util import echo, log
from .early_stopping import REASONS, StoppingState
from .history import History

_BAR_SECONDS, _LINE_SECONDS = 0.1, 5.0
_BAR_WIDTH = 20
_MOST_LISTED = 12


def _can_redraw() -> bool:
    try:
        return sys.stdout.isatty() or "ipykernel" in sys.modules
    except (AttributeError, OSError, ValueError):  # It is absent, closed, or only has ``write``.
        return False


def describe_params(objective: Objective, lists_all: bool = False) -> str:
    shapes = [np.shape(param.get_value(borrow=True)) for param in objective.params]
    listed = [f"{printable(name)} {shape}" for name, shape in zip(objective.param_names, shapes)]
    if len(listed) > _MOST_LISTED and not lists_all:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED} more"]
    return f"{sum(map(math.prod, shapes)):,} values in {', '.join(listed)}"


def describe_run(history: History, stop_reason: str | None) -> str:
    if history.best_validation is None:
        return "not run yet"
    ending = f", stopped by {stop_reason!r}" if stop_reason else ""
    loss = history.valid["loss"][history.best_validation]
    return f"{len(history):,} epochs{ending}; the best validation loss is {loss:.6g}, at epoch {history.best_epoch:,}"


class Console:
    def __init__(self, verbose: int, algorithm: str, objective: Objective, max_epochs: int) -> None:
        self._verbose, self._algorithm, self._objective = verbose, printable(algorithm), objective
        self._names = [printable(name) for name in objective.monitor_names]
        self._max_epochs = max_epochs
        self._in_place = _can_redraw()
        self._drawn = 0
        self._started = perf_counter()
        self.shows_every_epoch = verbose >= 2
        self.next_refresh = self._started if verbose else math.inf
        self._engine: str | None = None
        self._has_refreshed = False

    def start(self, runner: Runner, data: str | None, resumed_epochs: int) -> None:
        if not self._verbose:
            return
        objective = self._objective
        params = describe_params(objective, self.shows_every_epoch)
        log("{} trains {}", click.style(self._algorithm, bold=True), params)
        if objective.inputs:
            names = (printable(label(each, position)) for position, each in enumerate(objective.inputs))
            log("inputs, in order: {}", ", ".join(names))
        self.engine(runner)
        if data:
            log("data: {}", printable(data))
        if resumed_epochs:
            log("resuming after epoch {:,}", resumed_epochs)

    def engine(self, runner: Runner) -> None:
        """Name the engine, at first and if it changes."""
        if self._verbose and runner.name != self._engine:
            self._engine = runner.name
            self.clear()
            log("engine: {}{}", runner.name, printable(runner.remark))

    def refresh(self, history: History, record: StoppingState, fraction: float) -> None:
        """Show how far the run is; ``fraction`` is of the current epoch."""
        if self._has_refreshed and not self.shows_every_epoch:  # The first comes straight after compiling.
            self._show_progress(history, record, fraction)
        self._has_refreshed = True
        self.next_refresh = perf_counter() + (_BAR_SECONDS if self._in_place else _LINE_SECONDS)

    def _show_progress(self, history: History, record: StoppingState, fraction: float) -> None:
        is_bounded = self._max_epochs < UNLIMITED
        text = f"epoch {len(history):,}" + (f"/{self._max_epochs:,}" if is_bounded else "")
        if (last := history.last_epoch()) is not None:
            text += f"  loss={last[0]:.6g}"
        text += f"  best valid={record.lowest_loss:.6g}  {perf_counter() - self._started:.0f}s"
        if not self._in_place:
            log("{}", text)
            return
        if is_bounded:
            full = round(_BAR_WIDTH * (len(history) + fraction) / self._max_epochs)
            bar = ("#" * full).ljust(_BAR_WIDTH, "-")
        else:  # No end is known, so a marker sweeps along the bar.
            bar = ("-" * (int(10 * perf_counter()) % (_BAR_WIDTH - 2)) + "###").ljust(_BAR_WIDTH, "-")
        text = text[: max(0, shutil.get_terminal_size().columns - _BAR_WIDTH - 6)]
        padding = " " * (self._drawn - len(text) - _BAR_WIDTH - 3)
        echo(f"\r[{click.style(bar, fg='green')}] {text}{padding}", newline=False)
        self._drawn = len(text) + _BAR_WIDTH + 3

    def clear(self) -> None:
        if self._drawn:
            echo("\r" + " " * (self._drawn + len("^C")) + "\r", newline=False)
            self._drawn = 0

    def _monitors(self, values: Sequence[float]) -> str:
        return " ".join(f"{name}={value:.6f}" for name, value in zip(self._names, values))

    def epochs(self, last: int, means: np.ndarray) -> None:
        for epoch, values in enumerate(means.tolist(), last - len(means) + 1):
            echo(f"{self._algorithm} {epoch} {self._monitors(values)}")

    def validation(self, epoch: int, values: Sequence[float], is_best: bool) -> None:
        if self.shows_every_epoch:
            line = f"validation {epoch} {self._monitors(values)}"
            echo(click.style(f"{line} *", fg="green") if is_best else line)

    def note(self, text: str) -> None:
        if self._verbose:
            self.clear()
            log("{}", text)

    def summary(self, reason: str, epochs: int, kept_epoch: int | None, monitors: Sequence[float]) -> None:
        seconds = perf_counter() - self._started
        self.note(f"stopped after {epochs:,} epochs and {seconds:.1f}s: {REASONS[reason]}")
        if monitors:
            shown = [f"{name}={value:.6g}" for name, value in zip(self._names, monitors)]
            listed = click.style(" ".join(shown[: 1 + len(self._objective.monitors)]), bold=True)
            self.note(f"kept epoch {kept_epoch:,}, which validated at {listed}")

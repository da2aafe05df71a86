"""What a step reads and writes besides its batches: shared variables, constants and generators."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np

from ...data.batches import Batches
from ...symbolic.random.streams import draw_keys, is_frozen
from ...updates.step import HEALTHY, Step
from ..label_errors import naming_the_row
from ..protocol import Outcome
from .device_memory import DeviceMemory
from .traced import Arguments, Known, program_for
from .translation import MOST_KNOWN, Context, NeedsValue

Built = TypeVar("Built")


class DeviceState:
    """Nothing changes before :meth:`commit`, so a failed update needs no undoing."""

    def __init__(self, step: Step, memory: DeviceMemory, precision: str) -> None:
        self.step, self.memory, self.precision = step, memory, precision
        self.program = program = program_for(step)
        self._written, self._read, generators = (
            [step.shared[place] for place in places] for places in (program.written, program.read, program.generators)
        )
        self._replaced = set(self._written)
        self._generators = [(each, is_frozen(each, step.updates)) for each in generators]

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """JAX's settings for this thread alone. Without the first it would narrow every float64 and int64."""
        with jax.enable_x64(True), jax.default_device(self.memory.device):
            yield

    def values(self) -> tuple[list[Any], Arguments]:
        memory = self.memory
        constants = [memory.keep(each.data) for each in self.program.constants]
        return memory.fetch(self._written, self._replaced), Arguments(memory.fetch(self._read), constants)

    def next_keys(self, count: int) -> list[np.ndarray]:
        copies = ((copy.deepcopy(each.get_value(borrow=True)), frozen) for each, frozen in self._generators)
        return [draw_keys(generator, count, frozen).view("int64") for generator, frozen in copies]

    def commit(self, written: Sequence[Any], count: int) -> None:
        """Let ``count`` updates stand."""
        self.memory.store(self._written, written)
        for each, frozen in self._generators:
            draw_keys(each.get_value(borrow=True), count, frozen)

    def with_known(self, build: Callable[[Known], Built]) -> Built:
        """Small shared integers may set shapes. Only then are they compiled in, as each value needs new code."""
        if not self.program.needs_values:
            try:
                return build({})
            except NeedsValue:
                self.program.needs_values = True
        integers = {
            place: each.get_value(borrow=True)
            for place, each in zip(self.program.read, self._read)
            if np.dtype(each.dtype).kind in "biu"
        }
        return build({place: np.array(value) for place, value in integers.items() if np.size(value) <= MOST_KNOWN})

    def explained(self, error: Exception | None, suspects: Iterable[tuple[Batches, int]]) -> Exception | None:
        """The error, with the row if it is about a label in one of the suspect batches."""
        if isinstance(error, IndexError):
            self.memory.publish()
            return naming_the_row(error, self.step, suspects)
        return error


def failure(outputs: np.ndarray, status: float, context: Context, values: np.ndarray) -> Outcome:
    """The outcome of one update that failed; ``status`` is that of the state after it."""
    if outputs[-1] > HEALTHY:
        return 0, context.error(int(outputs[-1] - HEALTHY))
    values[0], values[0, -1] = outputs, max(each for each in (outputs[-1], status) if each != HEALTHY)
    return 1, None

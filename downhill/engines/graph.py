"""The graph engine: the library's own ``function``, called once for each batch."""

import copy
import operator
from typing import Any

import numpy as np

from ..compiler.errors import Unsupported
from ..data.batches import Batches, FullBatch
from ..helpers.interrupts import interruptible
from ..helpers.locks import Mutex, cached_property, compile_lock
from ..helpers.waiting import waits_for
from ..symbolic.backends.compile import compile_function
from ..symbolic.diagnostics.shape_errors import is_bad_matrix, is_misfit
from ..symbolic.library import debugprint, get_mode, in_declared_formats, is_random, is_sparse
from ..updates.step import HEALTHY, Step
from ..updates.step_cache import StepCache
from .label_errors import naming_the_row
from .protocol import Blocks, Outcome, shape_error
from .rollback import Rollback, UserCode

_COMPILING = "compiling with the library's own back end, which can take a minute"

_compiled = StepCache(16)
_value_in = operator.itemgetter(0)


class _Compiled:
    """A function over empty shared variables, which each engine fills for the length of a call."""

    def __init__(self, step: Step, mode: Any) -> None:
        blank = step.without_values()
        self.cells = [variable.container.storage for variable in blank.shared]
        for cell, variable in zip(self.cells, step.shared):  # Lent, since Aesara's rewrites look at values.
            cell[0] = variable.get_value(borrow=True)
        self.function = compile_function(blank.inputs, blank.outputs, list(blank.updates.items()), mode)
        for cell in self.cells:
            cell[0] = None
        self.function.trust_input = True
        self.mutex = Mutex()
        self.has_run = False


class GraphEngine:
    errors_write = True

    def __init__(self, step: Step, mode: Any, user_code: UserCode) -> None:
        self._step, self._mode = step, get_mode(mode)
        self._has_sparse = any(map(is_sparse, step.inputs))
        self._rollback = Rollback(step, user_code) if step.watched else None
        self._shared = [each.container.storage for each in step.shared]
        self._state = [each.container.storage for each in step.updates if not is_random(each)]
        self._saved: list[Any] = []
        self._compiled_for: tuple[int, ...] | None = None
        self._left: list[Any] = [None] * len(self._shared)  # The values after the last call.

    def _vector_lengths(self) -> tuple[int, ...]:
        """A rewrite may build on the length of a shared vector."""
        return tuple(len(each.get_value(borrow=True)) for each in self._step.shared if getattr(each, "ndim", 0) == 1)

    @cached_property
    @waits_for(_COMPILING)
    def _compiled(self) -> _Compiled:
        step, mode = self._step, self._mode
        self._compiled_for = self._vector_lengths()
        with interruptible():
            return _compiled.get(step, lambda: _Compiled(step, mode), self._compiled_for, mode)

    @cached_property
    def _cells(self) -> list[tuple[list, list]]:
        return [(theirs, ours.container.storage) for theirs, ours in zip(self._compiled.cells, self._step.shared)]

    def prepare(self) -> None:
        _ = self._cells

    def in_blocks(self, batch: FullBatch) -> Blocks:
        raise Unsupported("the graph engine")

    def start_afresh(self) -> None:
        self._left = [None] * len(self._shared)
        if self._rollback:
            self._rollback.start_afresh()
        if self._compiled_for != self._vector_lengths():
            for name in ("_compiled", "_cells"):
                vars(self).pop(name, None)

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        if self._rollback is None:
            return self.advance(batches, values, False)
        if not all(map(operator.is_, self._left, map(_value_in, self._shared))):
            self._rollback.start_afresh()
        outcome = self._rollback.run(self, batches, values)
        self._left = list(map(_value_in, self._shared))
        return outcome

    def restore(self) -> None:
        for cell, value in zip(self._state, self._saved):
            cell[0] = copy.copy(value)

    def advance(self, batches: Batches, values: np.ndarray, saves: bool) -> Outcome:
        if saves:
            self._saved = [copy.copy(cell[0]) for cell in self._state]
        return self._run_on_our_values(batches, values) if self._compiled.has_run else self._run_first(batches, values)

    @waits_for(_COMPILING)
    def _run_first(self, batches: Batches, values: np.ndarray) -> Outcome:
        """Numba compiles in the first call, so Ctrl-C may cut that short. The state is then put back."""
        before = [copy.deepcopy(each.get_value(borrow=True)) for each in self._step.updates]
        try:
            with interruptible(), compile_lock:
                outcome = self._run_on_our_values(batches, values)
        except KeyboardInterrupt:
            for variable, value in zip(self._step.updates, before):
                variable.set_value(value, borrow=True)
            raise
        self._compiled.has_run = True
        return outcome

    def _run_on_our_values(self, batches: Batches, values: np.ndarray) -> Outcome:
        with self._compiled.mutex.lock:
            for theirs, ours in self._cells:
                theirs[0] = ours[0]
            try:
                return self._run(batches, values)
            finally:
                for theirs, ours in self._cells:
                    ours[0], theirs[0] = theirs[0], None

    def _run(self, batches: Batches, values: np.ndarray) -> Outcome:
        call = self._compiled.function
        for index in range(batches.count):
            batch = batches.batch(index)
            if self._has_sparse:
                batch = in_declared_formats(self._step.inputs, batch)
            try:
                values[index] = outputs = call(*batch)
            except Exception as error:
                if not is_bad_matrix(error, self._step.nodes, dict(zip(self._step.inputs, batch))):
                    return index, naming_the_row(self._explained(error, batch), self._step, [(batches, index)])
                health = 0 if self._step.watched else HEALTHY  # The first of the watched values is the loss.
                values[index] = outputs = [*[np.nan] * (len(self._step.outputs) - 1), health]
            if outputs[-1] != HEALTHY:
                return index + 1, None
        return batches.count, None

    def _explained(self, error: Exception, batch: Any) -> Exception:
        if not is_misfit(error, self._step.nodes, dict(zip(self._step.inputs, batch))):
            return error
        explained = shape_error(self._step.inputs, [each.shape for each in batch], error)
        explained.__cause__ = error
        return explained

    def listing(self) -> str:
        return debugprint(self._compiled.function, file="str")

"""The executable: a graph with explicit inputs and outputs as native code, and a workspace for each caller."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ...compiler.errors import ShapeMismatch
from ...compiler.program import program_for
from ...helpers.locks import Mutex
from ...symbolic.graph.accesses import accesses
from ...symbolic.graph.traversal import label
from ...symbolic.library import Variable
from ...updates.step import Step
from .runtime.cores import usable_cores
from .workspace import NOT_COMPILED, Workspace

AnyWorkspace = TypeVar("AnyWorkspace", bound=Workspace)


class Executable:
    """It holds no value and no address, so any number of threads may use it.

    Binding is all or nothing. A workspace is taken out for a call, and put back only if the call came to its end in
    order. One that met an exception may be half bound, so it is never used again.
    """

    def __init__(self, step: Step, threads: int | None = None, verbose: int = 0) -> None:
        self.step, self.program = step, program_for(step)
        self._threads, self._verbose = threads or usable_cores(), verbose
        self._idle: list[Workspace] = []
        self._mutex = Mutex() if step.updates else None

    @classmethod
    def of_graph(
        cls,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        updates: Mapping[Variable, Variable],
        threads: int | None = None,
        verbose: int = 0,
    ) -> "Executable":
        return cls(Step(inputs, [], updates, (), [*outputs, *updates.values()], outputs), threads, verbose)

    def new_workspace(self, kind: Callable[..., AnyWorkspace], *arguments: Any) -> AnyWorkspace:
        """One that is the caller's alone, of the class ``kind``, which may take further ``arguments``."""
        return kind(self.step, self.program, self._threads, self._verbose, *arguments)

    def call(self, arrays: Sequence[Any]) -> list[Any]:
        """The results, in new arrays. Calls that update shared variables take turns.

        Each array must have its input's dtype and number of axes, and be in C order or a CSR matrix.
        """
        if self._mutex is None:
            return self._call(arrays)
        with self._mutex.lock:
            accesses.count += 1
            return self._call(arrays)

    def _call(self, arrays: Sequence[Any]) -> list[Any]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.new_workspace(Workspace)
        results, error = workspace.call(arrays)
        if workspace.is_sound:
            self._idle.append(workspace)
        if error is None:
            return results
        try:
            raise self._explained(error, arrays) if isinstance(error, ShapeMismatch) else error
        finally:
            del error  # Its traceback holds this frame, and so the arguments.

    def _explained(self, cause: ShapeMismatch, arrays: Sequence[Any]) -> ValueError:
        shapes = [f"{label(each, i)!r} {array.shape}" for i, (each, array) in enumerate(zip(self.step.inputs, arrays))]
        return ValueError(f"the shapes do not fit: {cause}" + f". The inputs got {', '.join(shapes)}" * bool(shapes))

    def listing(self) -> str:
        """The code that the last call ran."""
        return next((each.listing() for each in self._idle[-1:]), NOT_COMPILED)

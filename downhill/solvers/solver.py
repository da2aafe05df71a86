"""What every search has in common: its steps, its verdict, and the one loop that drives it."""

import contextlib
from collections.abc import Callable, Generator
from enum import Enum
from typing import Any, ClassVar

from ..helpers.blas import one_blas_thread
from .evaluator import Evaluator, Point

# Up to this many weights, waking the threads of BLAS costs more than they save. The graph engine has its own use
# for them.
_MOST_FOR_ONE_THREAD = {"graph": 256}
_MOST_FOR_ONE_THREAD_OTHERWISE = 100_000


class Verdict(Enum):
    """Why a solver has ended by itself. The values are those of ``stop_reason``."""

    CONVERGED = "converged"  # Stationary and without negative curvature, to the rounding of the loss.
    STALLED = "stalled"


Steps = Generator[Point, None, Verdict]


class Solver:
    """A search from ``start``. A subclass writes ``search``, which yields each point that it accepts.

    ``point`` is the last of those, and ``verdict`` is None until the search has ended.
    """

    name: ClassVar[str]
    needs_squares: ClassVar[bool] = False  # Whether its evaluator must be one ``of_squares``.
    polishes: ClassVar[bool] = False  # Whether its last steps gain digits that the rounded loss cannot show.

    def __init__(self, evaluator: Evaluator, start: Point) -> None:
        self.evaluator, self.point, self.iterations = evaluator, start, 0
        self.verdict: Verdict | None = None
        self.is_singular = False  # Whether some direction was found to have no effect at its end.
        self.advice = ""  # What it can say of a stall.
        self.active_set: Any = None  # The constraints and kinks that hold at its minimum, if it has minded any.
        self._steps: Steps | None = None

    def search(self) -> Steps:
        raise NotImplementedError

    def step(self) -> bool:
        """Make one iteration, and say whether there was one to make."""
        self._steps = self._steps or self.search()
        try:
            self.point = next(self._steps)
        except StopIteration as end:
            self.verdict = None if self.evaluator.is_late() else end.value
            return False
        self.iterations += 1
        self.evaluator.has_met_wall = False
        return True

    def hand_over(self, other: "Solver") -> Steps:
        """The steps and the verdict of another solver, as part of this one's search."""
        while other.step():
            yield other.point
        self.is_singular, self.advice, self.active_set = other.is_singular, other.advice, other.active_set
        return other.verdict or Verdict.STALLED


def solve(solver: Solver, may_continue: Callable[[Solver], bool]) -> Verdict | None:
    """Step until there is a verdict. ``may_continue`` hears of each iteration, and may end the search without one."""
    while solver.step() and may_continue(solver):
        pass
    return solver.verdict


def stall_message(algorithm: str, iterations: int, is_noisy: bool, has_met_wall: bool, advice: str = "") -> str:
    if is_noisy:
        advice = "it needs the same loss at every call, so for one with noise try algo='adam'"
    elif not advice:
        advice = (
            "if the loss has jumps, or more kinks than can be followed as in a relu network, try algo='irprop+'; "
            "if it has flat regions or no minimum, try other starting parameters, bounds or a penalty"
        )
    wall = "; some steps gave values that are not finite, which bounds can prevent" if has_met_wall else ""
    return f"{algorithm} stalled after {iterations:,} iterations, at a point that is not stationary: {advice}{wall}"


def blas_threads_for(weights: int, engine: str) -> contextlib.AbstractContextManager:
    is_small = weights <= _MOST_FOR_ONE_THREAD.get(engine, _MOST_FOR_ONE_THREAD_OTHERWISE)
    return one_blas_thread() if is_small else contextlib.nullcontext()

"""Which solver takes a loss with constraints, kinks or edges, and when. A loss that may be smooth is first taken so."""

import contextlib
from collections.abc import Sequence

import numpy as np

from ...data.batches import FullBatch
from ...symbolic.analysis.comparisons import comparisons_in
from ...symbolic.analysis.constraints import label_of
from ...symbolic.analysis.kinks import Kinks
from ...symbolic.analysis.slacks import Lifting
from ...symbolic.autodiff.jvp import NoJacobian, moved_by
from ...symbolic.graph import traversal
from ...symbolic.graph.constants import ConstantArrays
from ...symbolic.graph.patterns import is_same
from ...symbolic.library import Variable
from ...symbolic.rewrite.library_rewrites import quick_building
from ..evaluator import Evaluator
from ..problem import MOST_FOR_A_MATRIX, Problem
from ..solver import Solver, Steps, Verdict
from .feasibility import feasible_point
from .lagrangian import Block, Lagrangian, Role, reads_data
from .rows import Iterate, RowEvaluator, TooLarge, require_room
from .sqp import SQPSolver

_MOST_ITERATIONS, _MOST_AFTER_A_STALL = 2000, 200
_NEAR = 1e-4  # Of the terms of an edge's gap.


class Piecewise:
    """The constraints of a problem with its kinks and edges, each compiled when it is first needed."""

    def __init__(self, problem: Problem, constraints: Sequence[Variable]) -> None:
        objective, self._problem, self.constraints = problem.objective, problem, constraints
        self._constants = ConstantArrays(traversal.walk(constraints)[1])
        if constraints:
            require_room(problem.weights.count)
            objective.require_inputs(constraints, "a constraint", objective.inputs)
            if problem.prepared.updates:
                raise ValueError("constraints need the same loss at every call, without noise or updates")
        with quick_building():
            lifting = Lifting(objective.params)
            loss, self._slacks = lifting.of_loss(objective.loss), lifting.slacks
            self._blocks = [Block(each.gap, Role.PIECE) for each in lifting.inequalities]
            self._found = found = Kinks(loss, objective.params)
            for place, constraint in enumerate(constraints):
                self._add(constraint, label_of(place, constraint))
        self.has_kinks = any(kink.is_sharp for kink in found.kinks)
        is_beyond = bool(problem.prepared.updates) or problem.weights.count > MOST_FOR_A_MATRIX
        self.is_plain = is_beyond or not (self._blocks or found.kinks or found.edges)
        self.begins_smoothly = self.is_plain or not (self._blocks or self.has_kinks)
        self._lagrangians: dict[tuple, Lagrangian] = {}

    def _add(self, constraint: Variable, label: str) -> None:
        params = self._problem.objective.params
        if constraint not in moved_by(params, [constraint]):
            raise ValueError(f"{label} does not depend on any of the parameters {params}")
        lifting = Lifting(params)
        for part in filter(None, comparisons_in(constraint)):
            if part.is_equality:
                self._blocks.append(Block(part.gap, Role.EQUALITY, label))
            else:
                lifting.add(part)
        self._blocks += [Block(each.gap, Role.INEQUALITY, label) for each in lifting.inequalities]
        self._slacks += lifting.slacks

    def serves(self, constraints: Sequence[Variable]) -> bool:
        """Whether these are its constraints, which may have been written out again."""
        is_as_many = len(constraints) == len(self.constraints)
        return is_as_many and all(map(is_same, constraints, self.constraints)) and self._constants.are_unchanged()

    def solver(self, smooth: Solver) -> Solver:
        """What takes the place of a solver for smooth losses, from the same start, which must be feasible."""
        return smooth if self.is_plain else _PiecewiseSolver(self, smooth)

    def feasible(self, evaluator: Evaluator, x: np.ndarray) -> np.ndarray:
        """A point near ``x`` that meets the constraints. It may raise ``Infeasible``."""
        if not self.constraints:
            return x
        rows = self.rows(evaluator, is_thorough=False)
        assert rows is not None
        return feasible_point(rows, x)

    def rows(self, evaluator: Evaluator, is_thorough: bool) -> RowEvaluator | None:
        """At first the constraints and the sharp kinks; thoroughly, all. None if that adds nothing."""
        kinks, edges = self._found.kinks, self._found.edges if is_thorough else []
        if isinstance(evaluator.next_batch(), FullBatch):  # Its rows are never in memory at once.
            if reads_data(self.constraints):
                raise ValueError("a constraint that reads the data needs all of it in memory; pass NumPy arrays")
            kinks, edges = [kink for kink in kinks if not reads_data(kink.members)], []
        if not is_thorough:
            kinks = [kink for kink in kinks if kink.is_sharp]
        if not (edges or any(not kink.is_sharp for kink in kinks) if is_thorough else kinks or self._blocks):
            return None
        if (key := (*kinks, len(edges))) not in self._lagrangians:
            with quick_building():
                others = [*self._blocks, *(Block(edge.gap, Role.EDGE) for edge in edges)]
                self._lagrangians[key] = Lagrangian(self._problem, self._found, kinks, others, self._slacks)
        return RowEvaluator(self._lagrangians[key], evaluator)

    def forget_data(self) -> None:
        for lagrangian in self._lagrangians.values():
            lagrangian.problem.forget_data()


def piecewise_of(problem: Problem, constraints: Sequence[Variable]) -> Piecewise:
    """The problem keeps the one without constraints, and the latest one with them."""
    found = problem.piecewise.get(bool(constraints))
    if found is None or (constraints and not found.serves(constraints)):
        found = problem.piecewise[bool(constraints)] = Piecewise(problem, constraints)
    return found


class _PiecewiseSolver(Solver):
    def __init__(self, piecewise: Piecewise, smooth: Solver) -> None:
        super().__init__(smooth.evaluator, smooth.point)
        self._piecewise, self._smooth, self._first_x = piecewise, smooth, smooth.point.x

    def search(self) -> Steps:
        first = self._sqp(is_thorough=False)
        if first is None and self._piecewise.constraints:
            return Verdict.STALLED
        verdict = yield from self.hand_over(first or self._smooth)
        if verdict is Verdict.STALLED and not self.evaluator.is_late() and (second := self._sqp(is_thorough=True)):
            advice = self.advice
            verdict = yield from self.hand_over(second)
            self.advice = self.advice or advice
        return verdict

    def _sqp(self, is_thorough: bool) -> SQPSolver | None:
        if (rows := self._piecewise.rows(self.evaluator, is_thorough)) is None:
            return None
        with contextlib.suppress(TooLarge, NoJacobian):  # For constraints, the search for a start has raised these.
            if (here := rows.start_at(self.point.x)) and (not is_thorough or self._may_be_stopped(rows, here)):
                return SQPSolver(rows, self.point, here, _MOST_AFTER_A_STALL if is_thorough else _MOST_ITERATIONS)
        return None

    def _may_be_stopped(self, rows: RowEvaluator, here: Iterate) -> bool:
        """By a kink that was left out, or by an edge. Most edges are checks, and lie far off."""
        terms = here.errors / self.evaluator.epsilon + abs(here.jacobian[:, : rows.count]).dot(abs(self._first_x))
        is_near = (rows.roles == Role.EDGE) & (abs(here.gaps) <= _NEAR * terms)
        return bool(is_near.any()) or not all(kink.is_sharp for kink in rows.lagrangian.kinks)

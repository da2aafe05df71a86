"""The Lagrangian: a loss with a multiplier for each row of its kinks, edges and constraints. It holds no data."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...engines import Engines
from ...helpers.locks import cached_property
from ...symbolic.analysis.kinks import Kink, Kinks
from ...symbolic.analysis.linear_forms import signed_terms
from ...symbolic.analysis.slacks import Slack
from ...symbolic.autodiff.jvp import moved_by
from ...symbolic.graph.traversal import free_inputs, walk
from ...symbolic.library import Variable, shared, tensor
from ...symbolic.rewrite.stabilize import stabilized
from ...updates.objective import Objective
from ..problem import Problem
from ..weight_function import WeightFunction, argument

_DEEPEST_SUM = 6


class Role(IntEnum):
    KINK = 0
    PIECE = 1  # Of a maximum in the loss, for which a slack stands.
    EDGE = 2
    INEQUALITY = 3
    EQUALITY = 4


class Block(NamedTuple):
    """An array of rows."""

    gap: Variable
    role: Role
    label: str = ""


class Lagrangian:
    """Its ``problem`` has the weights of the loss and then the slacks. Its kinks are on the ``sides`` that are set.

    The rows of the kinks come first. The ``probes`` must be zeros, one for each of those.
    """

    def __init__(
        self, base: Problem, found: Kinks, kinks: Sequence[Kink], others: Sequence[Block], slacks: Sequence[Slack]
    ) -> None:
        self.kinks, self._slacks = kinks, slacks
        self.blocks = [*(Block(kink.gap, Role.KINK) for kink in kinks), *others]
        self.slacks_of_loss = sum(slack.is_of_loss for slack in slacks)  # They are scalars, and come first.
        self.multipliers = shared(np.zeros(0), name="multipliers")
        self.sides, self.probes = ([shared(np.zeros(0), name=name) for _ in kinks] for name in ("sides", "probes"))
        gaps = _joined([block.gap for block in self.blocks])
        loss = found.on_given_sides(dict(zip(kinks, zip(self.sides, self.probes))))
        loss += (self.multipliers * tensor.switch(abs(gaps) < np.inf, gaps, 0)).sum()
        params = [*base.weights.params, *(slack.variable for slack in self._slacks)]
        # A device has no results whose lengths follow from the data, and each step needs the rows here anyway.
        engines = base.engines if base.engines.memory is None else Engines("native", threads=base.engines.threads)
        self.problem = Problem(Objective(loss, params, base.objective.inputs, (), (), False), engines)
        self.rows_read_data = reads_data([gaps])
        (self._gaps,) = self._prepared([gaps])

    def _prepared(self, outputs: Sequence[Variable]) -> list[Variable]:
        weights = self.problem.weights
        shapes = zip(weights.params, weights.shapes)
        return stabilized(outputs, {each: tensor.specify_shape(each, shape) for each, shape in shapes if shape})

    def _of_rows(self, numbers: Sequence[Variable], vectors: Sequence[Variable], *more: Variable) -> WeightFunction:
        """It takes an empty batch unless the rows read the data, which may not fit in memory."""
        problem, arrays = self.problem, _of_any_length(*vectors)
        if self.rows_read_data:
            return problem.compile(numbers, arrays, more)
        return WeightFunction(problem.engines, problem.weights, [], numbers, arrays, more, {})

    @cached_property
    def gaps(self) -> WeightFunction:
        """The length of each block; the gaps; and the sizes of the terms that each is the sum of."""
        gaps = [block.gap for block in self.blocks]
        sizes = _joined([sum(abs(term.astype("float64")) for term in _terms_of(gap, _DEEPEST_SUM)) for gap in gaps])
        sizes, *lengths = self._prepared([sizes, *(gap.size.astype("float64") for gap in gaps)])
        return self._of_rows(lengths, [self._gaps, sizes])

    @cached_property
    def _jacobian(self) -> tuple[Variable, Variable]:
        count = self.problem.weights.count
        basis = argument("basis", count, count)
        return basis, self.problem.tangents([self._gaps], basis)[0]

    @cached_property
    def jacobian(self) -> WeightFunction:
        """Of the gaps, flattened."""
        basis, jacobian = self._jacobian
        return self._of_rows([basis[0, 0]], [jacobian.flatten()], basis)

    @cached_property
    def is_linear(self) -> bool:
        return self._jacobian[1] not in moved_by(self.problem.weights.params, [self._jacobian[1]])

    @cached_property
    def jumps(self) -> WeightFunction:
        """In the slope of the loss, along the gap of each kink."""
        prepared = self.problem.prepared
        return self.problem.compile(
            [prepared.loss], _of_any_length(_joined(prepared.differentiate(prepared.loss, self.probes)))
        )

    @cached_property
    def tight_slacks(self) -> WeightFunction:
        (values,) = self._prepared([_joined([slack.stands_for for slack in self._slacks])])
        return self._of_rows([values.sum()], [values])


def reads_data(outputs: Iterable[Variable]) -> bool:
    return bool(free_inputs(walk(outputs)[0]))


def _of_any_length(*arrays: Variable) -> list[tuple[Variable, tuple[int, ...]]]:
    """Vectors, as results of a function, take the lengths that the data give them."""
    return [(each, tuple(length or 0 for length in each.type.shape)) for each in arrays]


def _joined(arrays: Sequence[Variable]) -> Variable:
    return tensor.concatenate([each.flatten().astype("float64") for each in arrays])


def _terms_of(total: Variable, depth: int) -> Iterator[Variable]:
    if depth and (terms := signed_terms(total)):
        for _, each in terms:
            yield from _terms_of(each, depth - 1)
    else:
        yield total

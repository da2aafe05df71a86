"""The sums over rows that a step needs, as a graph for many fits at once. Each is one number for each fit."""

import functools
from collections.abc import Sequence

import numpy as np

from ...symbolic.analysis.means import mean_divisor
from ...symbolic.autodiff.jvp import jvp
from ...symbolic.graph.barrier import barrier
from ...symbolic.graph.traversal import constant_scalar, rebuild, walk
from ...symbolic.library import Variable, tensor
from ...symbolic.ops import index_of, producer
from ...symbolic.vmap import vmap
from ..normal_equations import mean_weight, totals_of, with_weight
from ..problem import Problem


def lower_triangle(count: int) -> list[tuple[int, int]]:
    return [(row, column) for row in range(count) for column in range(row + 1)]


class Sums:
    """Expressions of the parameters, restated over a scalar for each weight. Most of their tangents then are absent.

    ``quick`` ones have no guards against infinities: where they are finite, they are the same.
    """

    def __init__(self, problem: Problem, quick: bool = False) -> None:
        self._problem, self._is_quick, weights = problem, quick, problem.weights
        self.scalars = [tensor.dscalar() for _ in range(weights.count)]
        self._parts = {
            param: np.array([each.astype(param.dtype) for each in self.scalars[span]] + [None])[:-1].reshape(shape)
            for param, span, shape in zip(weights.params, weights.spans, weights.shapes)
        }

    def of_squares(self) -> list[Variable]:
        """In the order that ``layout.py`` gives."""
        squares, count = self._problem.squares, len(self.scalars)
        totals = totals_of(squares, [with_weight(each.weight, each.residual) for each in squares.terms], count)
        arrays = [array for each in squares.terms for array in (each.weight, each.residual)]
        numbers = [*totals, self._problem.prepared.monitors[0]]
        restated = self._restated([*numbers, *arrays])
        weights, residuals = restated[len(numbers) :: 2], restated[len(numbers) + 1 :: 2]
        # Simplified one by one, the products of two columns would each compute their own.
        *jacobian, rest = (
            [None if each is None else barrier(with_weight(weight, each)) for weight, each in zip(weights, column)]
            for column in (*(self._tangent(residuals, each) for each in self.scalars), residuals)
        )
        gradient = [_inner(column, rest) for column in jacobian]
        hessian = [_inner(jacobian[row], jacobian[column]) for row, column in lower_triangle(count)]
        return [*restated[: len(numbers)], *gradient, *hessian]

    def of_any_loss(self) -> list[Variable]:
        objective, zero = self._problem.objective, tensor.constant(np.float64(0))
        prepared = objective.prepared(scales_sums=False) if self._is_quick else self._problem.prepared
        divisor = tensor.as_tensor_variable(mean_divisor(objective.loss, objective.params, objective.inputs))
        loss, divisor = self._restated([prepared.loss, divisor])
        gradient = prepared.differentiate(loss, self.scalars)
        columns = [self._tangent(gradient[place:], each) for place, each in enumerate(self.scalars)]
        hessian = [columns[column][row - column] for row, column in lower_triangle(len(gradient))]
        rows = functools.reduce(tensor.maximum, [each.shape[0] for each in objective.inputs if each.ndim], zero + 1)
        return [loss, divisor, rows, zero, loss, *gradient, *(zero if each is None else each for each in hessian)]

    def mean_weight(self) -> Variable:
        return self._restated([mean_weight(self._problem.squares)])[0]

    def slopes(self, values: Variable) -> tuple[Variable, list[Variable]]:
        """An array, and its derivative in each weight."""
        (values,) = self._restated([values])
        found = [self._tangent([values], each)[0] for each in self.scalars]
        return values, [values.zeros_like("float64") if each is None else each for each in found]

    def _restated(self, outputs: Sequence[Variable]) -> list[Variable]:
        known: dict[Variable, Variable] = {param: _stacked(parts) for param, parts in self._parts.items()}
        for node in walk(outputs)[1]:
            source = node.inputs[0] if node.inputs else None
            while source is not None and producer(source) == "SpecifyShape":
                source = source.owner.inputs[0]
            if source is not None and source in self._parts and producer(node.outputs[0]) == "Subtensor":
                index = [None if isinstance(each, slice) else _whole(each) for each in index_of(node)]
                if None not in index and len(index) == source.ndim:
                    known[node.outputs[0]] = self._parts[source][tuple(index)]
        return rebuild(outputs, known, stop=known)

    def _tangent(self, outputs: Sequence[Variable], weight: Variable) -> list[Variable | None]:
        return jvp(outputs, {weight: tensor.constant(np.float64(1))}, careful=not self._is_quick)

    def alone(self, outputs: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
        """Inputs and outputs for one fit. The weights come first, as a column."""
        x = tensor.TensorType("float64", (len(self.scalars), 1))()
        outputs = rebuild(outputs, {each: x[place, 0] for place, each in enumerate(self.scalars)})
        return [x, *self._problem.objective.inputs], [each.astype("float64") for each in outputs]

    def batched(
        self, outputs: Sequence[Variable], is_own: Sequence[bool], lanes: int
    ) -> tuple[list[Variable], list[Variable]]:
        """Inputs and outputs. The weights come first; they and a fit's own data have the lanes last."""
        x = tensor.TensorType("float64", (len(self.scalars), lanes))()
        batches, inputs = {each: x[place] for place, each in enumerate(self.scalars)}, [x]
        for each, moves in zip(self._problem.objective.inputs, is_own):
            inputs.append(tensor.TensorType(each.dtype, (*each.type.shape, lanes))() if moves else each)
            if moves:
                batches[each] = inputs[-1].dimshuffle(each.ndim, *range(each.ndim))
        return inputs, vmap([each.astype("float64") for each in outputs], batches, lanes)


def _whole(index: Variable | int) -> int | None:
    number = index if isinstance(index, int) else constant_scalar(index)
    return None if number is None else int(number)


def _stacked(parts: np.ndarray) -> Variable:
    if not parts.ndim:
        return parts.item()
    return tensor.specify_shape(tensor.stack(list(parts.flat)).reshape(parts.shape), parts.shape)


def _inner(first: Sequence[Variable | None], second: Sequence[Variable | None]) -> Variable:
    terms = [(a * b).sum() for a, b in zip(first, second) if a is not None and b is not None]
    return sum(terms[1:], terms[0]) if terms else tensor.constant(np.float64(0))

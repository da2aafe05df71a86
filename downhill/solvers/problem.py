"""A loss with its derivatives, each compiled when it is first needed. It holds no data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.batches import Batches, FullBatch
from ..engines import Engines, Runner
from ..helpers.locks import cached_property
from ..symbolic.analysis.means import mean_divisor
from ..symbolic.analysis.squares import NotSquares, Squares, squares_in
from ..symbolic.autodiff.jvp import NoJacobian, push_forward
from ..symbolic.library import Variable, in_declared_formats, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from ..updates.objective import Objective
from .linear_predictors import Assembly, Predictor, hessian_blocks, widest_predictor
from .normal_equations import normal_equations, totals_of, weighted_rows
from .sparse.colouring import WIDEST_PASS
from .sparse.structure import Data, Structure, StructureFinder
from .weight_function import WeightFunction, argument
from .weights import Weights

MOST_WITHOUT_STRUCTURE = 200  # Weights. Up to here a dense matrix costs less than looking for a sparse one.
MOST_FOR_DENSE_STEPS = 1000
MOST_FOR_A_MATRIX = 5000  # It then has 200 MB, and a step takes several.
_WIDEST = 128  # Directions in one pass over the data.


class Problem:
    def __init__(self, objective: Objective, engines: Engines) -> None:
        self.objective, self.engines, self.prepared = objective, engines, objective.prepared()
        self.weights = Weights(objective.params)
        self.precision = np.finfo(min(each.dtype for each in (objective.loss, *objective.params)))  # The coarsest.
        self.epsilon, self.no_bounds = float(self.precision.eps), self.weights.sides({})
        self.runners: list[Runner] = []  # In the order in which they were needed.
        self.piecewise: dict[bool, Any] = {}  # What constraints/piecewise.py has compiled.
        self._products: dict[int, WeightFunction] = {}
        self._jacobians: dict[tuple[int, int], WeightFunction] = {}
        self.marginals: dict[Any, Any] = {}  # What has been compiled for each choice of random effects.
        self._finders: dict[bool, StructureFinder] = {}

    def compile(
        self,
        numbers: Sequence[Variable],
        arrays: Sequence[tuple[Variable, tuple[int, ...]]],
        arguments: Sequence[Variable] = (),
        more_inputs: Sequence[Variable] = (),
    ) -> WeightFunction:
        inputs, updates = [*self.objective.inputs, *more_inputs], self.prepared.updates
        function = WeightFunction(self.engines, self.weights, inputs, numbers, arrays, arguments, updates)
        self.runners.append(function.runner)
        return function

    def forget_data(self) -> None:
        for runner in self.runners:
            runner.start_afresh()

    def require_room_for_matrix(self) -> None:
        if self.weights.count > MOST_FOR_A_MATRIX:
            raise ValueError(
                f"a dense matrix takes up to {MOST_FOR_A_MATRIX:,} values in the parameters, and these have "
                f"{self.weights.count:,}; covariance=True needs one, and so do algo='lm' and robust=True unless the "
                "problem is sparse"
            )

    @cached_property
    def identity(self) -> np.ndarray:
        self.require_room_for_matrix()
        return np.eye(self.weights.count)

    def tangents(self, outputs: Sequence[Variable], basis: Variable) -> list[Variable]:
        """The derivatives of ``outputs`` along each column of ``basis``, on a last axis."""
        seeds = dict(zip(self.weights.params, self.weights.pieces(basis)))
        found, zeros = push_forward(outputs, seeds, basis.type.shape[1]), np.zeros(basis.type.shape[1])
        return [
            tensor.second(tensor.shape_padright(output), zeros) if tangent is None else tangent
            for output, tangent in zip(outputs, found)
        ]

    # The gradient.

    @cached_property
    def gradient(self) -> WeightFunction:
        with quick_building():
            gradient, objective = self._flat_gradient(), self.objective
            divisor = mean_divisor(objective.loss, objective.params, objective.inputs)
        return self.compile(
            [abs(gradient).sum(), divisor, *self.prepared.monitors], [(gradient, (self.weights.count,))]
        )

    def _flat_gradient(self) -> Variable:
        return tensor.concatenate([each.flatten().astype("float64") for each in self.prepared.gradients])

    def become_careful(self) -> bool:
        """Switch to derivatives in which zero times anything is zero; say whether that is a change."""
        if self.prepared.is_careful:
            return False
        careful, self._products = self.objective.prepared(careful=True), {}
        for name in ("gradient", "_predictor", "predictor_hessian"):
            vars(self).pop(name, None)
        self.prepared = careful
        return True

    # The Hessian.

    def width_for(self, directions: int) -> int:
        """Of the block in which to take products. There are few, as each is compiled."""
        count = self.weights.count
        if count > _WIDEST and 0 < directions <= WIDEST_PASS:
            return directions
        return -(-count // -(-count // _WIDEST))

    def hessian_products(self, width: int) -> WeightFunction:
        if width not in self._products:
            with quick_building():
                basis = argument("directions", self.weights.count, width)
                (products,) = self.tangents([self._flat_gradient()], basis)
            self._products[width] = self.compile([abs(products).sum()], [(products, basis.type.shape)], [basis])
        return self._products[width]

    @cached_property
    def _predictor(self) -> Predictor | None:
        return widest_predictor(self.prepared.loss, self.weights) if self.weights.count <= MOST_FOR_A_MATRIX else None

    @property
    def suits_dense_steps(self) -> bool:
        return self.weights.count <= MOST_FOR_DENSE_STEPS or self._predictor is not None

    @cached_property
    def predictor_hessian(self) -> tuple[WeightFunction, Assembly] | None:
        """A quicker way to the dense Hessian, if most weights are in one linear predictor."""
        if (predictor := self._predictor) is None:
            return None
        with quick_building():
            assembly = Assembly(hessian_blocks(self.prepared, self.weights, predictor), self.weights.count)
        return self.compile([abs(assembly.joined).sum()], [(assembly.joined, (assembly.size,))]), assembly

    @cached_property
    def has_exact_hessian(self) -> bool:
        try:
            self.hessian_products(self.width_for(1 if self.weights.count > MOST_WITHOUT_STRUCTURE else _WIDEST))
        except NoJacobian:
            return False
        return True

    # Least squares.

    @cached_property
    def _squares(self) -> Squares | str:
        try:
            with quick_building():
                return squares_in(self.prepared.loss, self.weights.params, self.objective.inputs)
        except NotSquares as reason:
            return reason.args[0]

    @property
    def is_squares(self) -> bool:
        return not isinstance(self._squares, str)

    @property
    def squares(self) -> Squares:
        if isinstance(self._squares, str):
            raise NotSquares(self._squares)
        return self._squares

    @cached_property
    def _gauss_newton(self) -> WeightFunction | str:
        count, squares = self.weights.count, self.squares
        self.require_room_for_matrix()
        with quick_building():
            basis = argument("basis", count, count)
            try:
                tangents = self.tangents([each.residual for each in squares.terms], basis)
            except NoJacobian as reason:
                return str(reason)
            residuals, jacobians = weighted_rows(squares, tangents, count)
            totals, (gradient, hessian) = totals_of(squares, residuals, count), normal_equations(residuals, jacobians)
            numbers = [totals.total + hessian.diagonal().sum(), *totals, *self.prepared.monitors]
        return self.compile(numbers, [(gradient, (count,)), (hessian, (count, count))], [basis])

    @property
    def gauss_newton(self) -> WeightFunction:
        if isinstance(function := self._gauss_newton, str):
            raise NoJacobian(function)
        return function

    def jacobian_products(self, rows: int, width: int) -> WeightFunction:
        """The numbers of ``gauss_newton``, and then all residuals with their derivatives along some directions."""
        if (rows, width) not in self._jacobians:
            count, squares = self.weights.count, self.squares
            with quick_building():
                basis = argument("directions", count, width)
                tangents = self.tangents([each.residual for each in squares.terms], basis)
                residuals, jacobians = weighted_rows(squares, tangents, width)
                totals = totals_of(squares, residuals, count)
                arrays = [(tensor.concatenate(residuals), (rows,)), (tensor.concatenate(jacobians), (rows, width))]
            function = self.compile([totals.total, *totals, *self.prepared.monitors], arrays, [basis])
            self._jacobians = {(rows, width): function}
        return self._jacobians[rows, width]

    # Sparse structure.

    def structure(self, batch: Batches | FullBatch, of_squares: bool) -> Structure | None:
        """Of the Hessian, or of Gauss and Newton's. None if it has none, or the data do not fit in memory."""
        if isinstance(batch, FullBatch) or not (of_squares or self.has_exact_hessian):
            return None
        if of_squares not in self._finders:
            outputs = [each.residual for each in self.squares.terms] if of_squares else [self.prepared.loss]
            self._finders[of_squares] = StructureFinder(outputs, self.weights.params, of_squares)
        return self._finders[of_squares].find(self.values_in(batch))

    def values_in(self, batch: Batches) -> Data:
        inputs = self.objective.inputs
        return dict(zip(inputs, in_declared_formats(inputs, batch.batch(0))))

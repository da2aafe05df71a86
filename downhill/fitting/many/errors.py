"""The rule for errors of ``assumptions.py``, for the plain minima of many fits at once."""

import copy
from typing import Any

import numpy as np

from ...engines.native.executable import Executable
from ...solvers.problem import Problem
from ...solvers.simd.sums import Sums
from ...symbolic.analysis.row_terms import RowTerms
from ...symbolic.library import Variable, tensor
from ...symbolic.rewrite.library_rewrites import quick_building
from ...symbolic.vmap import vmap
from ..sandwich import Sandwich
from ..scores import are_balanced, centred_moments
from .stacks import Block


class RowSums:
    """Of each row's influence on each weight, compiled for fits that share the inputs that are not their own."""

    def __init__(self, problem: Problem, terms: RowTerms, is_own: tuple[bool, ...]) -> None:
        self.terms, count = terms, problem.weights.count
        with quick_building():
            sums = Sums(problem)
            values, scores = sums.slopes(terms.values)
            basis = [[tensor.dscalar() for _ in range(count)] for _ in range(count)]
            is_felt = [tensor.neq(each, 0) for each in scores]
            outputs = [values.shape[0], _any(is_felt).sum()]
            for row, felt in zip(basis, is_felt):
                each = sum((a * b for a, b in zip(row[1:], scores[1:])), row[0] * scores[0])
                square = each * each
                lagged = [each[1:] * each[:-1]] * terms.is_ordered
                outputs += [power.sum() for power in (felt, each, square, square * each, square * square, *lagged)]
            x, directions = tensor.dmatrix(), tensor.dtensor3()
            batches = {each: x[place] for place, each in enumerate(sums.scalars)}
            batches |= {each: directions[i, j] for i, row in enumerate(basis) for j, each in enumerate(row)}
            inputs = [
                tensor.TensorType(each.dtype, (None, *each.type.shape))() if moves else each
                for each, moves in zip(problem.objective.inputs, is_own)
            ]
            batches |= {item: each for item, each in zip(problem.objective.inputs, inputs) if each is not item}
            outputs = vmap([each.astype("float64") for each in outputs], batches, x.shape[1])
        self._executable = Executable.of_graph([x, directions, *inputs], outputs, {}, threads=1)

    def __call__(self, block: Block, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return np.array(self._executable.call([*map(np.ascontiguousarray, (x, directions)), *block.arrays]))


def _any(conditions: list[Variable]) -> Variable:
    return conditions[0] | _any(conditions[1:]) if conditions[1:] else conditions[0]


class Sandwiches(Sandwich):
    """The weights are along the first axis, and the fits along the last. One on a bound has NaN in ``inverse``."""

    rows: Any
    units: Any

    def __init__(self, row_sums: RowSums, block: Block, x: np.ndarray, inverse: np.ndarray) -> None:
        self.terms, self.bread = row_sums.terms, np.sqrt(np.diagonal(inverse).T)
        found = row_sums(block, x, np.where(np.isnan(inverse), 0, inverse / self.bread[:, None]))
        self.is_finite, is_known = np.isfinite(found).all(axis=0), ~np.isnan(self.bread)
        self._support, first, *others = found[2:].reshape(len(x), -1, block.fits).swapaxes(0, 1)
        self.rows = self.units = np.where(are_balanced(first, others[0]), found[1], found[0])
        self._squares, self._fourth, self._neighbours = centred_moments(self.rows, first, *others)
        self._freedom = self.rows - is_known.sum(axis=0)
        self.ratios = np.where(is_known, self._correction() * self._squares, np.nan)

    def _serial_correlations(self) -> np.ndarray:
        return np.zeros_like(self.ratios) if self._neighbours is None else self._neighbours / self._squares

    def _kurtoses(self, is_wanted: np.ndarray) -> np.ndarray:
        return self._fourth / self._squares**2

    def _known_support(self) -> np.ndarray:
        return self._support

    def part(self, chosen: np.ndarray) -> "Sandwiches":
        """For the tests of some of the fits."""
        other = copy.copy(self)
        vars(other).update({name: x[..., chosen] for name, x in vars(self).items() if isinstance(x, np.ndarray)})
        return other

    def scale_borne_out(self, divisor: np.ndarray) -> np.ndarray:
        """The first of the usual factors by which the loss can pass for a likelihood, or NaN."""
        scale = np.where((divisor >= 1) & self.bears_out(divisor), divisor, np.nan)
        for candidate in (np.ones(len(scale)), self.rows):
            if len(chosen := np.flatnonzero(np.isnan(scale) & (candidate >= 1) & (candidate != divisor))):
                scale[chosen] = np.where(self.part(chosen).bears_out(candidate[chosen]), candidate[chosen], np.nan)
        return scale

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """The sandwich's, and which of them too few rows bear on."""
        sizes = np.sqrt(np.fmax(self.ratios, 0))
        return self.bread * sizes, self._is_unseen(sizes)

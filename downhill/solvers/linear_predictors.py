"""The dense Hessian of a loss with a linear predictor ``X @ b``, as a GLM has: half of ``X.T @ (w * X)``."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..symbolic import ops
from ..symbolic.autodiff.jvp import moved_by, push_forward
from ..symbolic.graph.traversal import rebuild, walk
from ..symbolic.library import Variable, tensor
from ..updates.prepared import Prepared
from .weights import Weights

_FEWEST_COLUMNS = 4
_NARROWEST_BLOCK, _MOST_BLOCKS = 48, 8
_MOST_OTHERS = 128  # Weights outside the predictor.


class Predictor(NamedTuple):
    value: Variable
    design: Variable
    param: int  # Its place among the parameters.


class Block(NamedTuple):
    value: Variable
    rows: np.ndarray
    columns: np.ndarray


def widest_predictor(loss: Variable, weights: Weights) -> Predictor | None:
    """A product of a matrix that the parameters do not change with a whole vector of them, which has most weights."""
    moved, found = moved_by(weights.params, [loss]), []
    for node in filter(ops.is_dense_product, walk([loss])[1]):
        for place, (vector, matrix) in enumerate([node.inputs, node.inputs[::-1]]):
            while ops.passes_through(vector.owner) or (vector.ndim == 2 and ops.producer(vector) == "DimShuffle"):
                vector = vector.owner.inputs[0]
            if vector in weights.params and vector.ndim == 1 and matrix.ndim == 2 and matrix not in moved:
                param = list(weights.params).index(vector)
                if node.inputs[place].ndim == 1 or node.inputs[place].type.shape[place] == 1:
                    found.append(Predictor(node.outputs[0], matrix if place else matrix.T, param))
    best = max(found, key=lambda each: weights.lengths[each.param], default=None)
    if best is None or weights.lengths[best.param] < max(_FEWEST_COLUMNS, weights.count - _MOST_OTHERS):
        return None
    return best


def hessian_blocks(prepared: Prepared, weights: Weights, predictor: Predictor) -> list[Block]:
    """They cover one of each two symmetric entries. It may raise ``NoJacobian``."""
    (value, design, place), stand_in = predictor, predictor.value.type()
    (loss,) = rebuild([prepared.loss], {value: stand_in}, stop={value})
    pull, *slopes = prepared.differentiate(loss, [stand_in, *weights.params])
    slopes, everything = [each.flatten() for each in slopes], np.arange(weights.count)
    own = everything[weights.spans[place]]
    others, blocks = np.setdiff1d(everything, own), []

    def through_design(seeds: dict[Variable, Variable], width: int, first: int) -> Variable:
        """The rows of the predictor's weights from ``first`` on."""
        pulled, direct = push_forward([pull.flatten(), slopes[place]], seeds, width)
        rows = tensor.zeros((len(own) - first, width), "float64") if direct is None else direct[first:]
        return rows if pulled is None else rows + tensor.dot(design[:, first:].T, pulled)

    count = max(1, min(_MOST_BLOCKS, len(own) // _NARROWEST_BLOCK))
    for first, stop in itertools.pairwise([*range(0, len(own), 16 * -(-len(own) // (16 * count))), len(own)]):
        columns = design[:, first:stop].astype("float64")
        if value.ndim == 2:
            columns = columns[:, None, :] if value.type.shape[1] == 1 else columns[None]
        seeds = {stand_in: columns, weights.params[place]: tensor.constant(np.eye(len(own), stop - first, -first))}
        blocks.append(Block(through_design(seeds, stop - first, first), own[first:], own[first:stop]))
    if width := len(others):
        basis = (everything[:, None] == others).astype("float64")
        seeds = dict(zip(weights.params, weights.pieces(tensor.constant(basis))))
        del seeds[weights.params[place]]
        (corner,) = push_forward([tensor.concatenate(slopes[:place] + slopes[place + 1 :])], seeds, width)
        blocks.append(Block(through_design(seeds, width, 0), own, others))
        blocks += [] if corner is None else [Block(corner, others, others)]
    values = rebuild([each.value for each in blocks], {stand_in: value})
    return [each._replace(value=found) for each, found in zip(blocks, values)]


class Assembly:
    """Puts the values of the blocks, flattened and joined, into a symmetric matrix."""

    def __init__(self, blocks: Sequence[Block], count: int) -> None:
        self.size = sum(len(each.rows) * len(each.columns) for each in blocks) + 1  # The last value is a zero.
        places, start = np.full((count, count), self.size - 1), 0
        for _, rows, columns in blocks:
            places[np.ix_(rows, columns)] = start + np.arange(len(rows) * len(columns)).reshape(len(rows), -1)
            start += len(rows) * len(columns)
        self._places = np.minimum(places, places.T)
        self.joined = tensor.concatenate([*(each.value.flatten() for each in blocks), np.zeros(1)])

    def matrix(self, values: np.ndarray) -> np.ndarray:
        return values.take(self._places)

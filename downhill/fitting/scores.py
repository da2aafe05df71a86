"""The moments of the rows' scores, which are their gradients. An engine sums them, so no row is kept."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..data.batches import Batches, FullBatch
from ..data.columns import Column
from ..data.convert import ports_for
from ..helpers.locks import cached_property
from ..solvers.sparse.patterns import rows_of
from ..solvers.sparse.structure import StructureFinder
from ..solvers.weight_function import WeightFunction, argument
from ..symbolic.analysis.row_terms import NoRows, RowTerms, held_arrays, row_terms
from ..symbolic.autodiff.jvp import NoJacobian
from ..symbolic.library import Variable, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from .fit_problem import FitProblem

_MOST_KEPT = 8
MOST_IN_PAIRS = 24  # Weights whose products cost less than compiling a second function would.


class Moments(NamedTuple):
    """Of the scores along some directions, around their mean. A unit is a row that has a score, or a cluster."""

    units: int
    products: np.ndarray  # Summed over the units, for each pair of directions.
    fourth: np.ndarray  # The sum of their fourth powers, for each direction.
    support: np.ndarray  # The units whose score is not zero.
    neighbours: np.ndarray | None  # The products of each row's score with the next one's, if the rows have an order.


class _Kept:
    """The terms of the rows, and what has been compiled from them."""

    def __init__(self, problem: FitProblem, terms: RowTerms, clusters: int | None) -> None:
        self._problem, self.terms, self._clusters = problem, terms, clusters
        self._moments: dict[bool, WeightFunction] = {}
        self._products: dict[tuple[int, int], WeightFunction] = {}

    def _scores(self, width: int) -> tuple[Variable, Variable]:
        basis = argument("basis", self._problem.weights.count, width)
        try:
            return self._problem.tangents([self.terms.values], basis)[0], basis
        except NoJacobian:
            raise NoRows("one of its operations has no forward derivative") from None

    def moments(self, in_pairs: bool) -> WeightFunction:
        if in_pairs not in self._moments:
            self._moments[in_pairs] = self._compile(in_pairs)
        return self._moments[in_pairs]

    def _compile(self, in_pairs: bool) -> WeightFunction:
        problem, count, clusters = self._problem, self._problem.weights.count, self._clusters
        with quick_building():
            scores, basis = self._scores(count)
            has_score = tensor.neq(scores, 0).any(axis=1).astype("float64")
            length = scores.shape[0].astype("float64")
            if clusters is None:
                sums = _row_sums(scores, self.terms.is_ordered)
                sums[1] = sums[1] if in_pairs else (scores * scores).sum(axis=0)
                arrays = [(each, (count,) * each.ndim) for each in sums]
                return problem.compile([has_score.sum(), length], arrays, [basis])
            ids = tensor.lvector("clusters")
            totals = tensor.inc_subtensor(tensor.zeros((clusters, count), "float64")[ids], scores)
            sizes = tensor.inc_subtensor(tensor.zeros((clusters,), "float64")[ids], has_score)
        arrays = [(totals, (clusters, count)), (sizes, (clusters,))]
        return problem.compile([sizes.sum(), length], arrays, [basis], [ids])

    @cached_property
    def finder(self) -> StructureFinder:
        return StructureFinder([self.terms.values], self._problem.weights.params, of_jacobian=True)

    def products(self, rows: int, width: int) -> WeightFunction:
        """Each row's score along some directions."""
        if (rows, width) not in self._products:
            with quick_building():
                scores, basis = self._scores(width)
                self._products = {
                    (rows, width): self._problem.compile([scores.sum()], [(scores, (rows, width))], [basis])
                }
        return self._products[rows, width]


class Scores:
    """Of the loss, or with ``of_squares`` of its total of squares. It raises ``NoRows`` if they cannot be found."""

    def __init__(
        self, problem: FitProblem, batch: Batches | FullBatch, of_squares: bool, clusters: np.ndarray | None
    ) -> None:
        self._problem, self._batch, count = problem, batch, None if clusters is None else int(clusters.max()) + 1
        shapes, axes = _layout(batch)
        if (lengths := problem.scores.get("lengths")) is None:
            held = held_arrays(problem.prepared.loss, problem.weights.params).values()
            lengths = problem.scores["lengths"] = {1, *(length for each in held for length in each.shape)}
        # The number of rows matters only where something else has it too.
        rows = batch.weights if batch.weights in lengths else None
        given = [shape[axis] for shape, axis in zip(shapes, axes) if shape]
        key = (
            of_squares,
            count,
            rows,
            tuple(map(given.index, given)),
            *((axis, *shape[:axis], *shape[axis + 1 :]) for shape, axis in zip(shapes, axes)),
        )
        if (found := problem.scores.get(key)) is None:
            if len(problem.scores) > _MOST_KEPT:
                problem.scores.clear()
            found = problem.scores[key] = self._analyse(of_squares, shapes, axes, count)
        if isinstance(found, str):
            raise NoRows(found)
        self._kept: _Kept = found
        self.terms, self._clusters, self._plain_batch = found.terms, clusters, batch
        if clusters is not None:
            self._batch = _with_column(batch, clusters, self.terms.held_rows or batch.weights)

    def _analyse(
        self, of_squares: bool, shapes: list[tuple[int, ...]], axes: tuple[int, ...], clusters: int | None
    ) -> _Kept | str:
        problem = self._problem
        loss = problem.squares.total if of_squares else problem.prepared.loss
        try:
            with quick_building():
                terms = row_terms(loss, problem.weights.params, dict(zip(problem.objective.inputs, shapes)), axes)
        except NoRows as reason:
            return str(reason)
        if clusters is not None and not terms.is_aligned:
            return "its terms cannot be matched with the clusters"
        return _Kept(problem, terms, clusters)

    def sparse(self, x: np.ndarray) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
        """The score of each row or cluster, and how many of its rows have one."""
        batch = self._plain_batch
        assert isinstance(batch, Batches)
        if (structure := self._kept.finder.find(self._problem.values_in(batch))) is None:
            raise NoRows("each of them joins too many weights")
        function = self._kept.products(structure.colouring.pattern.shape[0], structure.colouring.width)
        scores = structure.colouring.matrix(lambda directions: (function(batch, x, directions) or [None])[-1])
        if scores is None or not np.isfinite(scores.data).all():
            raise NoRows("the gradients of its rows are not finite")
        has_score = np.bincount(rows_of(scores), scores.data != 0, scores.shape[0]).clip(max=1)
        if not are_balanced(np.ravel(scores.sum(axis=0)), np.ravel(scores.power(2).sum(axis=0))):
            has_score = np.ones(len(has_score))
        if self._clusters is None:
            return scores, has_score
        members = scipy.sparse.csr_matrix((np.ones(len(has_score)), (self._clusters, np.arange(len(has_score)))))
        return members @ scores, members @ has_score

    def along(self, x: np.ndarray, directions: np.ndarray, in_pairs: bool) -> tuple[int, Moments]:
        """The rows that have a score, and the moments along each column of a square matrix.

        Unless ``in_pairs``, only the diagonal of the products may be used. For many weights that halves the time.
        """
        in_pairs = in_pairs or len(x) <= MOST_IN_PAIRS or self._clusters is not None
        found = self._kept.moments(in_pairs)(self._batch, x, directions)
        if found is None or not np.isfinite(found[2]).all():
            raise NoRows("the gradients of its rows are not finite")
        rows, length, first, second, *rest = found
        if self._clusters is not None:
            if not are_balanced(first.sum(axis=0), (first**2).sum(axis=0)):
                rows, second = length, np.bincount(self._clusters)
            totals = (first - second[:, None] * first.sum(axis=0) / max(1, rows))[second > 0]
            support = np.count_nonzero(first, axis=0)
            return int(rows), Moments(len(totals), totals.T @ totals, (totals**4).sum(axis=0), support, None)
        (third, fourth, support, *lagged), second = rest, second if in_pairs else np.diag(second)
        rows = rows if are_balanced(first, second.diagonal()) else length
        _, fourth, neighbours = centred_moments(rows, first, second.diagonal(), third, fourth, *lagged)
        products = second - np.outer(first, first / max(1, rows))
        return int(rows), Moments(int(rows), products, fourth, support, neighbours)


def centred_moments(
    rows: Any, first: np.ndarray, second: np.ndarray, third: np.ndarray, fourth: np.ndarray, lagged: Any = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The second, the fourth and the lagged one around the mean, from the sums of powers."""
    square = (mean := first / np.maximum(1, rows)) * mean
    fourth = fourth - 4 * mean * third + 6 * square * second - 3 * rows * square * square
    return second - first * mean, fourth, None if lagged is None else lagged - (rows - 1) * square


def are_balanced(sums: np.ndarray, squares: np.ndarray) -> Any:
    """Whether the scores add up to zero. Only then is a row without one no observation, as a masked row is none.

    Otherwise a part of each score is written outside the sum, as in ``n * rate - counts.sum() * log(rate)``.
    """
    return (sums**2 <= 0.01 * squares).all(axis=0)


def _row_sums(scores: Variable, is_ordered: bool) -> list[Variable]:
    squares = scores * scores
    arrays = [squares * scores, squares * squares, tensor.neq(scores, 0).astype("float64")]
    arrays += [scores[1:] * scores[:-1]] if is_ordered else []
    return [scores.sum(axis=0), tensor.dot(scores.T, scores), *(each.sum(axis=0) for each in arrays)]


def _layout(batch: Batches | FullBatch) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
    """The shape of each input, and the axis of its rows."""
    if isinstance(batch, FullBatch):
        shapes = [column.batch_shape for column in batch.columns]
    else:
        shapes = [array.shape for array in batch.batch(0)]
    return shapes, batch.axes or (0,) * len(shapes)


def check_length(clusters: np.ndarray, rows: int) -> None:
    if len(clusters) != rows:
        raise ValueError(f"clusters needs a label for each of the {rows:,} rows, and has {len(clusters):,}")


def _with_column(batch: Batches | FullBatch, clusters: np.ndarray, rows: int) -> Batches | FullBatch:
    check_length(clusters, rows)
    axes = batch.axes and (*batch.axes, 0)
    if isinstance(batch, FullBatch):
        (port,) = ports_for([tensor.lvector("clusters")])
        return FullBatch([*batch.columns, Column(clusters, 0, port, rows)], axes)
    return Batches([*batch.rows_first(0), clusters], rows, axes=axes)


def cluster_numbers(labels: Any) -> np.ndarray:
    """From zero, for labels of any kind."""
    if (labels := np.asarray(labels)).ndim != 1:
        raise ValueError(f"clusters must be a vector with a label for each row, but has the shape {labels.shape}")
    if labels.dtype == object:
        numbers: dict[Any, int] = {}
        found = np.array([numbers.setdefault(each, len(numbers)) for each in labels.tolist()], "int64")
        is_missing = [each is None or str(each) in ("nan", "<NA>", "NaT") for each in numbers]
    else:
        distinct, found = np.unique(labels, return_inverse=True)
        is_missing = (distinct != distinct).tolist()
    if any(is_missing):
        raise ValueError(f"clusters has no label in row {np.argmax(found == is_missing.index(True))}")
    if len(is_missing) < 2:
        raise ValueError("clusters must have at least two different labels")
    return found.astype("int64")

"""Laplace's method: the marginal of a joint negative log-likelihood ``f`` over its random effects ``u``.

It is ``f + log det H / 2 - q log(2π) / 2`` where ``f`` is lowest in the ``q`` effects, and ``H`` its Hessian in them.
The slope of ``log det H`` is ``trace(H⁻¹ dH)``, which reads the inverse only where ``H`` has entries.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..helpers.locks import cached_property
from ..symbolic.analysis.shapes import Unknown
from ..symbolic.analysis.sparsity import MOST_COLOURS, NotSparse, Sparsity
from ..symbolic.autodiff.jvp import jvp, push_forward, slope_along
from ..symbolic.graph.traversal import rebuild
from ..symbolic.library import Variable, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from ..symbolic.vmap import vmap
from .evaluator import ROUNDING
from .linear.sparse import SparseModel
from .problem import Problem
from .sparse.colouring import colour_hessian
from .sparse.ldl import MOST_ENTRIES, is_affordable
from .sparse.lifting import Lifting, lifted, picks_in, with_early_picks
from .sparse.patterns import symmetric
from .sparse.structure import Data, Finder, SparseMatrix
from .weight_function import WeightFunction, argument
from .weights import Weights

NOT_FINITE = "the loss or its derivatives are not finite"
NO_MINIMUM = "the loss has no minimum in the random effects; each of them needs a proper prior, and the loss no kinks"

_MOST_STEPS, _MOST_HALVINGS = 200, 60

Call = Callable[..., list[Any] | None]  # Runs a ``WeightFunction`` on the data.


class NoMode(Exception):
    """Its text says why."""


class Derivatives:
    """Of the loss with the ``picks`` lifted. Vectors run over those, then the effects, and then the fixed weights."""

    def __init__(
        self, problem: Problem, loss: Variable, picks: dict[Variable, Variable], params: Sequence[Variable], count: int
    ) -> None:
        self._problem, self._loss, self._picks, self._count = problem, loss, picks, count
        self._weights = Weights([*picks, *params])
        self._inner = [each for each, span in zip(self._weights.params, self._weights.spans) if span.start < count]
        self._slopes = problem.prepared.differentiate(loss, self._weights.params)

    def _compile(self, arrays: list[tuple[Variable, tuple[int, ...]]], arguments: list[Variable]) -> WeightFunction:
        picks = {new: tensor.specify_shape(old, new.type.shape) for new, old in self._picks.items()}
        loss, *values = rebuild([self._loss, *(each for each, _ in arrays)], picks)
        shaped = [(value, shape) for value, (_, shape) in zip(values, arrays)]
        return self._problem.compile([sum(abs(each).sum() for each in values), loss], shaped, arguments)

    def _joined(self, arrays: Sequence[Variable | None], like: Sequence[Variable]) -> Variable:
        filled = (param.zeros_like() if each is None else each for each, param in zip(arrays, like))
        return tensor.concatenate([each.flatten().astype("float64") for each in filled])

    def _seeds(self, joined: Variable) -> dict[Variable, Variable]:
        return dict(zip(self._inner, Weights(self._inner).pieces(joined)))

    def second(self, width: int) -> WeightFunction:
        """The gradient, and products with the Hessian in the effects."""
        with quick_building():
            directions = argument("directions", self._count, width)
            inner = self._joined(self._slopes, self._inner)
            (products,) = push_forward([inner], self._seeds(directions), width)
            if products is None:
                raise NoMode(NO_MINIMUM)
            gradient = self._joined(self._slopes, self._weights.params)
            return self._compile([(gradient, (self._weights.count,)), (products, (self._count, width))], [directions])

    def third(self, width: int) -> WeightFunction:
        """The gradient of the sum of ``left @ H @ right`` over pairs of directions."""
        params = self._weights.params
        with quick_building():
            one, other = (tensor.TensorType("float64", (self._count,))() for _ in range(2))
            slope = slope_along(self._loss, self._seeds(one), self._slopes)
            changes = jvp(self._problem.prepared.differentiate(slope, params), self._seeds(other))
            lefts, rights = (argument(name, self._count, width) for name in ("lefts", "rights"))
            (each,) = vmap([self._joined(changes, params)], {one: lefts.T, other: rights.T}, width)
            return self._compile([(each.sum(axis=0), (self._weights.count,))], [lefts, rights])

    @cached_property
    def product(self) -> WeightFunction:
        """Of the whole Hessian with one direction."""
        params = self._weights.params
        with quick_building():
            direction = argument("direction", self._weights.count)
            changes = jvp(self._slopes, dict(zip(params, self._weights.pieces(direction))))
            return self._compile([(self._joined(changes, params), (self._weights.count,))], [direction])


class Mode(NamedTuple):
    """Of the effects, for some values of the fixed weights."""

    x: np.ndarray  # All weights.
    loss: float  # The joint one.
    slopes: np.ndarray  # In the effects.
    fixed_slopes: np.ndarray
    hessian: SparseMatrix


class Laplace(Finder[Lifting]):
    """What lasts from one fit to the next. ``find`` settles it on the data of a fit."""

    def __init__(self, problem: Problem, effects: Sequence[Variable]) -> None:
        weights = problem.weights
        self._problem, self.fixed = problem, [each for each in weights.params if each not in effects]
        super().__init__([problem.prepared.loss], [each for each in weights.params if each in effects], self.fixed)
        self.is_random = np.repeat([each in effects for each in weights.params], weights.lengths)
        self.count, self._prepared = int(self.is_random.sum()), problem.prepared
        self._compiled: dict[Any, Any] = {}

    def _analyse(self, sparsity: Sparsity, data: Data) -> Lifting:
        try:
            with quick_building():
                loss = with_early_picks(self._prepared.loss, self._params)
                picks = picks_in(loss, self._params)
                origins = sparsity.jacobian([*picks, *self._params])
                key = self._prepared, tuple(map(sparsity.shape, picks))
                if key != self._compiled.get("key"):
                    self._compiled = {"key": key, "graph": (*lifted(loss, picks, sparsity), picks)}
            loss, stand_ins, _ = self._compiled["graph"]
            inner = Sparsity([*stand_ins, *self._params], data, self.fixed)
            colouring = colour_hessian(symmetric(inner.hessian(loss)))
            sparsity.values.read |= inner.values.read
            if colouring is not None and origins.nnz == origins.shape[0]:
                lifting = Lifting(origins.indices, self.count, colouring)
                if is_affordable(lifting.structure.pattern):
                    return lifting
        except (NotSparse, Unknown):
            pass
        return self._dense()

    def _dense(self) -> Lifting:
        if self.count > MOST_COLOURS:
            raise ValueError(
                f"random= takes up to {MOST_COLOURS:,} effects that all act on each other, or more if their Hessian "
                f"is sparse and its factor has up to {MOST_ENTRIES:,} entries; these {self.count:,} are past that"
            )
        if self._compiled.get("key") != self._prepared:
            self._compiled = {"key": self._prepared, "graph": (self._prepared.loss, [], [])}
        colouring = colour_hessian(scipy.sparse.csr_matrix(np.ones((self.count, self.count), bool)))
        assert colouring is not None
        return Lifting(np.arange(self.count), self.count, colouring)

    def become_careful(self) -> bool:
        """Switch to derivatives in which zero times anything is zero; say whether that is a change."""
        self._problem.become_careful()
        is_change = self._compiled.get("prepared") is not self._problem.prepared
        self._compiled = {name: self._compiled[name] for name in ("key", "graph")} if is_change else self._compiled
        return is_change

    def functions(self, lifting: Lifting) -> tuple[WeightFunction, WeightFunction, WeightFunction]:
        kept, width = self._compiled, lifting.colouring.width
        if width not in kept:
            (loss, stand_ins, picks), params = kept["graph"], [*self._params, *self.fixed]
            with quick_building():
                found = Derivatives(self._problem, loss, dict(zip(stand_ins, picks)), params, len(lifting.origins))
            kept[width], kept["prepared"] = (
                (found.second(width), found.third(width), found.product),
                self._problem.prepared,
            )
        return kept[width]


class Marginal:
    """The marginal loss for one set of data."""

    def __init__(self, laplace: Laplace, data: Data, call: Call, epsilon: float) -> None:
        self._laplace, self._lifting, self._call, self._epsilon = laplace, laplace.find(data), call, epsilon
        self._is_random, self.ldl = laplace.is_random, self._lifting.structure.ldl
        self._zeros, self._everyone = np.zeros(laplace.count), np.full(laplace.count, True)

    def _run(self, which: int, x: np.ndarray, *arguments: np.ndarray) -> list[Any]:
        found = self._call(self._laplace.functions(self._lifting)[which], x, *arguments)
        if found is None or not math.isfinite(found[1]):
            raise NoMode(NOT_FINITE)
        if not math.isfinite(found[0]):
            if not self._laplace.become_careful():
                raise NoMode(NOT_FINITE)
            return self._run(which, x, *arguments)
        return found[1:]

    def _parts(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A lifted gradient's share in the effects, and in the fixed weights."""
        count = len(self._lifting.origins)
        return self._lifting.lowered(vector[:count]), vector[count:]

    def _at(self, x: np.ndarray) -> Mode:
        found: list[Any] = []

        def products(directions: np.ndarray) -> np.ndarray:
            found[:] = self._run(0, x, directions)
            return found[2]

        entries = self._lifting.colouring.entries(products)
        assert entries is not None
        return Mode(x, found[0], *self._parts(found[1]), self._lifting.matrix(entries))

    def pivots(self, mode: Mode) -> np.ndarray:
        """It also leaves the factor ready for solving."""
        return self.ldl.factor(mode.hessian, self._zeros, self._everyone)

    def mode(self, x: np.ndarray) -> Mode:
        """Newton's method from the effects in ``x``, to their last digits, which the determinant feels."""
        here, least = self._at(x), math.inf
        for _ in range(_MOST_STEPS):
            curvatures = abs(here.hessian.diagonal())
            stiffness = curvatures.dot(here.x[self._is_random] ** 2) + self._laplace.count
            error = ROUNDING * self._epsilon * (abs(here.loss) + stiffness)
            if is_convex := (self.pivots(here) > ROUNDING * self._epsilon * curvatures).all():
                step = self.ldl.solve(here.slopes)
                gain = step.dot(here.slopes)
                if gain <= (ROUNDING * self._epsilon) ** 2 * stiffness or least / 4 < gain <= error:
                    return here
                least = gain
            else:
                model = SparseModel(self.ldl, here.hessian, here.slopes, curvatures, self._everyone, self._epsilon)
                if (way := model.newton if model.gain > error else model.way_down) is None:
                    break
                step = way
            here = self._lower(here, step, error * is_convex)
        raise NoMode(NO_MINIMUM)

    def _lower(self, here: Mode, step: np.ndarray, error: float) -> Mode:
        share, slope = 1.0, max(0, step.dot(here.slopes))
        for _ in range(_MOST_HALVINGS):
            x = here.x.copy()
            x[self._is_random] -= share * step
            try:
                trial = self._at(x)
            except NoMode:
                share /= 8
                continue
            if trial.loss < here.loss + error - 1e-4 * share * slope:
                return trial
            share *= max(0.1, min(0.5, share * slope / (2 * (trial.loss - here.loss + share * slope) or 1)))
        raise NoMode(NO_MINIMUM)

    def loss_and_gradient(self, mode: Mode) -> tuple[float, float, np.ndarray]:
        """And between them the rounding error of the loss, in which a pivot far below its diagonal has few digits."""
        pivots = self.pivots(mode)
        loss = mode.loss + (np.log(pivots).sum() - len(pivots) * math.log(2 * math.pi)) / 2
        error = ROUNDING * self._epsilon * (abs(mode.loss) + (mode.hessian.diagonal() / pivots).sum())
        pairs = self._lifting.colouring.pairs(self._lifting.entries(self.ldl.selected_inverse()) / 2)
        in_effects, in_fixed = self._parts(np.sum([self._run(1, mode.x, *pair)[1] for pair in pairs], axis=0))
        gradient = mode.fixed_slopes + in_fixed
        if in_effects.any():  # The mode moves with the fixed weights, and the determinant with the mode.
            direction = np.concatenate([self.ldl.solve(in_effects)[self._lifting.origins], 0 * in_fixed])
            gradient -= self._parts(self._run(2, mode.x, direction)[1])[1]
        return float(loss), float(error), gradient

    def following(self, mode: Mode, move: np.ndarray) -> np.ndarray:
        """How the mode moves, to first order, if the fixed weights do."""
        direction = np.r_[np.zeros(len(self._lifting.origins)), move]
        pull = self._parts(self._run(2, mode.x, direction)[1])[0]
        self.pivots(mode)
        return -self.ldl.solve(pull)

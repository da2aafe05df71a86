"""Constraints on the parameters of distributions: what the library's own draw refuses is an error on every engine.

Its draws are NumPy's, most of which let NaN through, or SciPy's, which do not.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..graph.inner_graphs import rebuild_throughout
from ..graph.traversal import constant_scalar
from ..library import IS_AESARA, Apply, Variable, module
from ..ops import kind_of, op_name


class Constraint(NamedTuple):
    holds: Callable[..., Any]  # Of arrays or of variables.
    wording: str
    error: type[Exception] = ValueError


_SIZE = Constraint(lambda x: x >= 0, "zero or more")
_POSITIVE = Constraint(lambda x: x > 0, "above zero")
_SIZE_OR_NAN = Constraint(lambda x: ~(x < 0), _SIZE.wording)
_POSITIVE_OR_NAN = Constraint(lambda x: ~(x <= 0), _POSITIVE.wording)
_CHANCE = Constraint(lambda x: (x >= 0) & (x <= 1), "from 0 to 1")
_SOME_CHANCE = Constraint(lambda x: (x > 0) & (x <= 1), "above 0 and at most 1")
_AMOUNT = Constraint(lambda x: (x >= 0) & (x <= 1e15), "from 0 to 1e15")
_SOME_AMOUNT = Constraint(lambda x: (x > 0) & (x <= 1e15), "above 0 and at most 1e15")

# One for each parameter.
_OF_EACH: dict[str, Sequence[Constraint | None]] = {
    "BernoulliRV": [_CHANCE],
    "BetaBinomialRV": [_AMOUNT, _POSITIVE, _POSITIVE],
    "BetaRV": [_POSITIVE_OR_NAN, _POSITIVE_OR_NAN],
    "BinomialRV": [_AMOUNT, _CHANCE],
    "CategoricalRV": [_AMOUNT],
    "CauchyRV": [None, _SIZE],
    "ChiSquareRV": [_POSITIVE_OR_NAN],
    "DirichletRV": [_SIZE_OR_NAN],
    "ExponentialRV": [_SIZE_OR_NAN],
    "FRV": [_POSITIVE_OR_NAN, _POSITIVE_OR_NAN],
    "GammaRV": [_POSITIVE, _SIZE] if IS_AESARA else [_SIZE_OR_NAN, _SIZE_OR_NAN],
    "GenGammaRV": [_POSITIVE, _POSITIVE, _SIZE],
    "GeometricRV": [_SOME_CHANCE],
    "GumbelRV": [None, _SIZE],
    "HalfCauchyRV": [None, _SIZE],
    "HalfNormalRV": [None, _SIZE],
    "HyperGeometricRV": [_SIZE, _SIZE, _SIZE],
    "InvGammaRV": [_POSITIVE, _SIZE] if IS_AESARA else [_SIZE_OR_NAN, _SIZE_OR_NAN],
    "LaplaceRV": [None, _SIZE_OR_NAN],
    "LogisticRV": [None, _SIZE_OR_NAN],
    "LogNormalRV": [None, _SIZE_OR_NAN],
    "MultinomialRV": [_AMOUNT, _CHANCE],
    "NegBinomialRV": [_SOME_AMOUNT, _SOME_CHANCE],
    "NormalRV": [None, _SIZE_OR_NAN],
    "ParetoRV": [_POSITIVE, _SIZE],
    "PoissonRV": [_AMOUNT],
    "PowerRV": [_POSITIVE_OR_NAN],
    "RayleighRV": [_SIZE_OR_NAN],
    "StudentTRV": [_POSITIVE, None, _SIZE],
    "TruncExponentialRV": [_POSITIVE, None, _SIZE],
    "VonMisesRV": [None, _SIZE_OR_NAN],
    "WaldRV": [_POSITIVE_OR_NAN, _POSITIVE_OR_NAN],
    "WeibullRV": [_SIZE_OR_NAN],
    "pymc.distributions.continuous.MoyalRV": [None, _SIZE],
    "pymc.distributions.continuous.RiceRV": [_SIZE, _SIZE],
    "pymc.distributions.continuous.SkewNormalRV": [None, _SIZE],
    "pymc.distributions.continuous.SkewStudentTRV": [_POSITIVE, _POSITIVE, None, _SIZE],
    "pymc.distributions.continuous.TruncatedNormalRV": [None, _POSITIVE],
    "pymc.distributions.continuous.WaldRV": [_POSITIVE_OR_NAN, _POSITIVE_OR_NAN],
}


def _has_integers(low: Variable, high: Variable) -> Variable:
    """An upper end of 2**63 is unsigned, and a comparison of that with a signed integer would round both."""
    if high.dtype != "uint64":
        return low.astype("int64") < high.astype("int64")
    return (high <= np.uint64(2**63)) & (low.astype("int64") <= (high - np.uint64(1)).astype("int64"))


def _leaves_a_rest(trials: Variable, chances: Variable) -> Variable:
    slack = max(1e-12, 4 * np.finfo(np.result_type(chances.dtype, "float32")).eps)
    return chances[..., :-1].sum(axis=-1, dtype="float64") <= np.float64(1 + slack)


_ORDER = "the lower end of {} must be below its upper end"
_WEAK_ORDER = "the lower end of {} must not be above its upper end"
# These are of all the parameters together.
_JOINT: dict[str, Sequence[Constraint]] = {
    "HyperGeometricRV": [Constraint(lambda good, bad, n: n <= good + bad, "{} cannot draw more items than it has")],
    "IntegersRV": [Constraint(_has_integers, _ORDER)],
    "MultinomialRV": [Constraint(_leaves_a_rest, "the chances of {} must not add up to more than 1")],
    "TriangularRV": [
        Constraint(lambda left, mode, right: ~(left >= right), _ORDER),
        Constraint(lambda left, mode, right: ~((mode < left) | (mode > right)), "the mode of {} must lie within it"),
    ],
    "UniformRV": [
        Constraint(lambda low, high: abs(1.0 * high - low) < math.inf, "the range of {} must be finite", OverflowError),
        Constraint(lambda low, high: ~(low > high), _WEAK_ORDER),
    ],
    "pymc.distributions.continuous.TruncatedNormalRV": [Constraint(lambda mean, scale, low, high: low < high, _ORDER)],
    "pymc.distributions.discrete.DiscreteUniformRV": [Constraint(lambda low, high: low <= high, _WEAK_ORDER)],
}
_FIRST_PARAMETER = 3 if IS_AESARA else 2


def parameters_of(node: Apply) -> list[Variable]:
    return node.inputs[_FIRST_PARAMETER:]


def checked_parameters(node: Apply) -> list[Variable]:
    """Those of a draw, behind assertions. Constants that are valid need none."""
    given, kind, subject = parameters_of(node), op_name(node.op), f"the distribution {node.op.name!r}"
    checked = list(given)

    def require(place: int, constraint: Constraint, arguments: Sequence[Variable], message: str) -> None:
        numbers = list(map(constant_scalar, arguments))
        is_known = None not in numbers and kind != "IntegersRV" and not node.op.ndim_supp
        if not (is_known and constraint.holds(*map(np.float64, numbers))):
            assertion = module("raise_op").CheckAndRaise(constraint.error, message)
            checked[place] = assertion(checked[place], constraint.holds(*arguments).all())

    for place, constraint in enumerate(_OF_EACH.get(kind, ())):
        if constraint is not None:
            require(place, constraint, [given[place]], f"a parameter of {subject} must be {constraint.wording}")
    for constraint in _JOINT.get(kind, ()):
        require(len(given) - 1, constraint, given, constraint.wording.format(subject))
    return checked


def with_checked_draws(outputs: Sequence[Variable]) -> list[Variable]:
    """For an engine whose own sampler would draw from any parameters."""

    @functools.cache
    def checked(node: Apply) -> list[Variable]:
        return node.clone_with_new_inputs([*node.inputs[:_FIRST_PARAMETER], *checked_parameters(node)]).outputs

    def visit(variable: Variable) -> Variable:
        return checked(variable.owner)[variable.index] if kind_of(variable.owner.op) == "RandomVariable" else variable

    return rebuild_throughout(outputs, visit)

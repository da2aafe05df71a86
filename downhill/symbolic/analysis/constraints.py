"""Constraints, from the comparisons that a user writes to gaps that are smooth wherever that can be had."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..autodiff.jvp import moved_by
from ..graph.traversal import remake, walk
from ..library import AnyVariable, Constant, SharedVariable, Variable, refuse_other_library, shared
from ..ops import contracts, producer, reads_only_shapes, selects
from .comparisons import Comparison, comparisons_in
from .factors import is_product_or_ratio, unshuffled
from .kink_spellings import with_plain_kinks
from .linear_forms import LinearForms, signed_terms
from .shapes import Lengths, Unknown

_EXTREMES = {"Max": 1, "MaxAndArgmax": 1, "Min": -1}
_EXAMPLE = "a comparison such as a + b <= 1, curve >= 0 or tensor.eq(p.sum(), 1)"


def check_constraints(given: Any) -> tuple[Variable, ...]:
    """From a list of them, one alone, or None."""
    constraints = tuple(given) if isinstance(given, (list, tuple)) else () if given is None else (given,)
    for place, each in enumerate(constraints):
        name = label_of(place, each)
        if isinstance(each, (bool, np.bool_)):
            raise TypeError(
                f"{name} is Python's {each}, and no symbolic comparison; == and != do not build one, "
                "so write an equality as tensor.eq(left, right)"
            )
        if not isinstance(each, AnyVariable):
            refuse_other_library(each, name)
            raise TypeError(f"{name} must be {_EXAMPLE}, not {type(each).__name__}")
        if None in (parts := list(comparisons_in(each))):
            raise TypeError(f"{name} must be {_EXAMPLE}, or several joined by &; but it is {each}")
        if any(side.dtype.startswith("complex") for part in parts if part for side in part[:2]):
            raise TypeError(f"{name} compares complex numbers; compare their real and imaginary parts")
    return constraints


def refuse_constraints(algorithm: str) -> NoReturn:
    raise ValueError(
        f"{algorithm} cannot keep to constraints; use algo='newton', 'lm' or 'lbfgs', which take the full batch, "
        "or give simple limits as bounds="
    )


def label_of(place: int, constraint: Any) -> str:
    name = constraint.name if isinstance(constraint, AnyVariable) else None
    return f"constraints[{place}]" + (f" ({name!r})" if name else "")


def mere_limits(constraints: Sequence[Variable]) -> list[Variable]:
    """The shared variables that only ever stand alone, on one side of an inequality."""
    parts = [part for each in constraints for part in comparisons_in(each) if part]
    sides = [(unshuffled(side), part.is_equality) for part in parts for side in part[:2]]
    alone = {side: None for side, is_equal in sides if isinstance(side, SharedVariable) and not is_equal}
    elsewhere = set(walk([side for side, is_equal in sides if is_equal or side not in alone])[0])
    return [each for each in alone if each not in elsewhere]


class Slack(NamedTuple):
    """A further variable, which stands for a convex kink in a constraint and is kept above its pieces."""

    variable: Variable
    stands_for: Variable


class SmoothConstraints:
    """``abs(a) <= b`` becomes two inequalities, and ``abs(w).sum() <= b`` gets slack variables."""

    def __init__(self, constraints: Sequence[Variable], params: Sequence[Variable]) -> None:
        self.parts: list[tuple[Comparison, str]] = []  # Each with the label of its constraint.
        self.slacks: list[Slack] = []
        for place, constraint in enumerate(constraints):
            self._label = label_of(place, constraint)
            if constraint not in moved_by(params, [constraint]):
                raise ValueError(f"{self._label} does not depend on any of the parameters {list(params)}")
            for part in filter(None, comparisons_in(constraint)):
                smaller, larger = with_plain_kinks(part[:2], params, LinearForms())
                self._moving = moved_by(params, [smaller, larger])
                if part.is_equality:
                    self.parts.append((part, self._label))
                else:
                    self._add(smaller, larger)

    def _add(self, smaller: Variable, larger: Variable) -> None:
        for low in _pieces(smaller, 1, not larger.ndim):
            for high in _pieces(larger, -1, not low.ndim):
                self.parts.append((Comparison(self._lifted(low, 1), self._lifted(high, -1)), self._label))

    def _lifted(self, variable: Variable, sign: int) -> Variable:
        """With slacks for its kinks, where a rise in it makes the constraint harder (1) or easier (-1) to meet."""
        if variable not in self._moving or variable.owner is None:
            return variable
        kind, inputs = producer(variable), variable.owner.inputs
        if len(list(_pieces(variable, sign, False))) > 1:
            return self._slack_for(variable, sign)
        signs = [1] if kind in ("Sum", "DimShuffle") else [own for own, _ in signed_terms(variable)]
        if (is_product_or_ratio(variable) or contracts(variable.owner)) and len(inputs) == 2:
            signs = [_sign_of(inputs[1]), _sign_of(inputs[0]) * (kind != "TrueDiv")]
        new = [self._lifted(each, sign * own) if own else each for each, own in zip(inputs, signs)]
        return variable if not signs or new == inputs else remake(variable.owner, new)[0]

    def _slack_for(self, kink: Variable, sign: int) -> Variable:
        try:
            shape = Lengths(_no_shape).shape(kink)
        except Unknown:
            return kink
        slack = shared(np.zeros(shape, kink.dtype), name="slack", shape=shape)
        self.slacks.append(Slack(slack, kink))
        self._add(*(kink, slack)[::sign])
        return slack


def _no_shape(variable: Variable) -> tuple[int, ...]:
    raise Unknown


def _pieces(variable: Variable, sign: int, may_spread: bool) -> Iterator[Variable]:
    """Those of which it is the largest (1) or the smallest (-1). If it ``may_spread``, they can have more axes."""
    kind = producer(variable)
    if kind == "Abs" and sign > 0 and not variable.owner.inputs[0].dtype.startswith("complex"):
        yield from (variable.owner.inputs[0], -variable.owner.inputs[0])
    elif kind == ("Maximum" if sign > 0 else "Minimum"):
        for each in variable.owner.inputs:
            yield from _pieces(each, sign, may_spread)
    elif _EXTREMES.get(kind or "") == sign and may_spread and not (variable.ndim or variable.index):
        yield from _pieces(variable.owner.inputs[0], sign, may_spread)
    elif kind == "Neg":
        yield from (-each for each in _pieces(variable.owner.inputs[0], -sign, may_spread))
    else:
        yield variable


def _sign_of(factor: Variable) -> int:
    """Of all the elements of a constant or a length, or zero if that is not known."""
    while selects(factor.owner) or producer(factor) == "Cast":
        factor = factor.owner.inputs[0]
    if isinstance(factor, Constant):
        return int((factor.data >= 0).all()) - int((factor.data <= 0).all())
    return int(reads_only_shapes(factor.owner))

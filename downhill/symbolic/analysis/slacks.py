"""Slack variables: the largest of several pieces becomes a further variable, which inequalities keep above each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..autodiff.jvp import moved_by
from ..graph.patterns import is_same
from ..graph.traversal import remake, walk
from ..library import Constant, Variable, shared
from ..ops import contracts, producer, reads_only_shapes, selects
from .comparisons import Comparison
from .factors import is_product_or_ratio
from .kink_spellings import extreme_sign, with_plain_kinks
from .linear_forms import LinearForms, signed_terms
from .shapes import Lengths, Unknown

_DEEPEST = 50  # Of the formulas in which to look.


class Slack(NamedTuple):
    variable: Variable
    stands_for: Variable
    is_of_loss: bool


class Lifting:
    """Collects smooth ``inequalities`` with their ``slacks``. A sign is 1 where less is better, and else -1."""

    def __init__(self, params: Sequence[Variable]) -> None:
        self._params, self._is_of_loss = params, False
        self.inequalities: list[Comparison] = []
        self.slacks: list[Slack] = []
        self._known: dict[tuple[Variable, int], Variable] = {}

    def add(self, inequality: Comparison) -> None:
        """``abs(a) <= b`` becomes two inequalities, and ``abs(w).sum() <= b`` gets slacks."""
        smaller, larger = with_plain_kinks(inequality[:2], self._params, LinearForms())
        self._moving = moved_by(self._params, [smaller, larger])
        self._add(smaller, larger)

    def of_loss(self, loss: Variable) -> Variable:
        """With a slack for each scalar that is the largest of more than two pieces. Two make a plain kink."""
        self._moving, self._is_of_loss = moved_by(self._params, [loss]), True
        lifted = self._lifted(loss, 1)
        rest = [node.outputs[0] for node in walk([lifted])[1]] if self.slacks else []
        kinks = [slack.stands_for for slack in self.slacks]
        if any(is_same(each, kink) for kink in kinks for each in rest if each.owner.op == kink.owner.op):
            self.inequalities, self.slacks = [], []  # It may cancel, as in a logarithm of a sum of exponentials.
            return loss
        return lifted

    def _add(self, smaller: Variable, larger: Variable) -> None:
        for low in _pieces(smaller, 1, not larger.ndim):
            for high in _pieces(larger, -1, not low.ndim):
                self.inequalities.append(Comparison(self._lifted(low, 1), self._lifted(high, -1)))

    def _lifted(self, variable: Variable, sign: int, depth: int = _DEEPEST) -> Variable:
        if (variable, sign) not in self._known:
            self._known[variable, sign] = self._lift(variable, sign, depth)
        return self._known[variable, sign]

    def _lift(self, variable: Variable, sign: int, depth: int) -> Variable:
        is_loss = self._is_of_loss
        if variable not in self._moving or variable.owner is None or not depth or (is_loss and variable.ndim):
            return variable
        kind, inputs = producer(variable), variable.owner.inputs
        if not (terms := signed_terms(variable)):
            pieces = list(_pieces(variable, sign, True))
            if len(pieces) > 1 + is_loss or pieces[0].ndim > variable.ndim:
                return self._slack_for(variable, sign)
        signs = [1] if kind in ("Sum", "DimShuffle") else [own for own, _ in terms]
        if (is_product_or_ratio(variable) or contracts(variable.owner)) and len(inputs) == 2:
            signs = [_sign_of(inputs[1]), _sign_of(inputs[0]) * (kind != "TrueDiv")]
        new = [self._lifted(each, sign * own, depth - 1) if own else each for each, own in zip(inputs, signs)]
        return variable if not signs or new == inputs else remake(variable.owner, new)[0]

    def _slack_for(self, kink: Variable, sign: int) -> Variable:
        try:
            shape = Lengths(_no_shape).shape(kink)
        except Unknown:
            return kink
        slack = shared(np.zeros(shape, kink.dtype), name="slack", shape=shape)
        self.slacks.append(Slack(slack, kink, self._is_of_loss))
        self._add(*(kink, slack)[::sign])
        return slack


def _no_shape(variable: Variable) -> tuple[int, ...]:
    raise Unknown


def _pieces(variable: Variable, sign: int, may_spread: bool, depth: int = _DEEPEST) -> Iterator[Variable]:
    """Those of which it is the largest (1) or the smallest (-1). If it ``may_spread``, they can have more axes."""
    kind = producer(variable) if depth else None
    if kind == "Abs" and sign > 0 and not variable.owner.inputs[0].dtype.startswith("complex"):
        yield from (variable.owner.inputs[0], -variable.owner.inputs[0])
    elif kind == ("Maximum" if sign > 0 else "Minimum"):
        for each in variable.owner.inputs:
            yield from _pieces(each, sign, may_spread, depth - 1)
    elif kind and extreme_sign(variable) == sign and may_spread and not variable.ndim:
        yield from _pieces(variable.owner.inputs[0], sign, may_spread, depth - 1)
    elif kind == "Neg":
        yield from (-each for each in _pieces(variable.owner.inputs[0], -sign, may_spread, depth - 1))
    else:
        yield variable


def _sign_of(factor: Variable) -> int:
    """Of all the elements of a constant or a length, or zero if that is not known."""
    while selects(factor.owner) or producer(factor) == "Cast":
        factor = factor.owner.inputs[0]
    if isinstance(factor, Constant):
        return int((factor.data >= 0).all()) - int((factor.data <= 0).all())
    return int(reads_only_shapes(factor.owner))

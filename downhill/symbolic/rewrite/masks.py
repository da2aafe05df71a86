"""Switch sinking for constant masks: ``switch(c, g, 0) / x`` becomes ``switch(c, g / x, 0)``.

Then the branch that a ``switch`` does not take cannot spoil a gradient. The compiler does this for any other mask, but
it folds a constant one into plain zeros first.
"""

from collections.abc import Callable

from ..graph.memo import Memo
from ..graph.patterns import Equality, is_filled_with
from ..library import Constant, Variable, tensor
from ..ops import producer, value_inputs

# The operands whose zeros stay zeros.
_KEEPING_ZEROS = {"Cast": 1, "DimShuffle": 1, "Mul": None, "Neg": 1, "TrueDiv": 1}


class ConstantMasks:
    def __init__(self, is_same: Equality, improve: Callable[[Variable], Variable]) -> None:
        self._is_same, self._improve = is_same, improve
        self._is_constant = Memo().cache(self._reads_only_constants)

    def _reads_only_constants(self, x: Variable) -> bool:
        return isinstance(x, Constant) if x.owner is None else all(map(self._is_constant, value_inputs(x.owner)))

    def _side(self, x: Variable) -> int:
        """The place of the branch that is not zero, or zero if ``x`` is no constant mask."""
        if producer(x) != "Switch":
            return 0
        side = next((place for place in (1, 2) if is_filled_with(x.owner.inputs[3 - place], 0)), 0)
        return side if side and self._is_constant(x.owner.inputs[0]) else 0

    def sunk(self, x: Variable) -> Variable | None:
        kind, inputs = producer(x), x.owner.inputs
        if kind in ("Add", "Sub"):
            sides = set(map(self._side, inputs))
            masks = inputs if len(sides) == 1 and all(sides) else []
            is_shared = all(self._is_same(each.owner.inputs[0], masks[0].owner.inputs[0]) for each in masks)
            masks = masks if is_shared else []
        else:
            masks = [each for each in inputs[: _KEEPING_ZEROS.get(kind or "", 0)] if self._side(each)][:1]
        if not masks:
            return None
        side, operands = self._side(masks[0]), list(masks[0].owner.inputs)
        if kind == "DimShuffle":
            return tensor.switch(*(each.dimshuffle(x.owner.op.new_order) for each in operands))
        places = range(len(inputs)) if len(masks) > 1 else [inputs.index(masks[0])]
        unmasked = [each.owner.inputs[side] if place in places else each for place, each in enumerate(inputs)]
        operands[side] = self._improve(x.owner.op(*(new.astype(old.dtype) for new, old in zip(unmasked, inputs))))
        return tensor.switch(*operands)

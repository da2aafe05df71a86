"""Kinks, where the slope of a loss jumps, and edges, beyond which a ``switch`` makes it infinite."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..autodiff.jvp import moved_by
from ..graph.traversal import constant_scalar, remake, walk
from ..library import Apply, Variable, is_float, tensor
from ..ops import Trait, contracts, has_trait, is_linear_in, producer, selects, value_inputs
from .comparisons import Comparison, comparisons_in
from .factors import as_power, is_product_or_ratio
from .kink_spellings import with_plain_kinks
from .linear_forms import Form, LinearForms, proportion

_KEEP_ALL = Trait.ARITHMETIC, Trait.JOINS, Trait.REARRANGES, Trait.REDUCES  # Of the elements of a linear input.
_KINKED = {"Abs": 2, "Maximum": 1, "Minimum": -1}  # By how much the slope of each jumps.


@dataclass(eq=False)
class Kink:
    """All the places in a graph where a slope jumps as one array, the gap, passes through zero."""

    form: Form
    members: dict[Variable, float] = field(default_factory=dict)  # With their own gaps as multiples of the first's.
    is_sharp: bool = True  # The loss is linear in it. Otherwise the jump may cancel, as in Huber's loss.
    inner: list["Kink"] = field(default_factory=list)  # Those that its gap depends on.

    @property
    def gap(self) -> Variable:
        first, *other = next(iter(self.members)).owner.inputs
        return first - other[0] if other else first


class Kinks:
    """Of a loss. A network of rectifiers is taken to have none, as they are too many and too tangled to help."""

    def __init__(self, loss: Variable, params: Sequence[Variable]) -> None:
        self.kinks: list[Kink] = []
        self.edges: list[Comparison] = []  # They hold wherever the loss is finite.
        self._forms = LinearForms()
        (self.loss,) = with_plain_kinks([loss], params, self._forms)
        self._moving = moved_by(params, [self.loss])
        self._find_kinks([node for node in walk([self.loss])[1] if node.outputs[0] in self._moving])
        self._find_edges()

    def _find_kinks(self, nodes: Sequence[Apply]) -> None:
        behind: dict[Variable, frozenset[Kink]] = {}
        for node in nodes:
            read, result = value_inputs(node), node.outputs[0]
            found = [behind.get(each, frozenset()) if each in read else frozenset() for each in node.inputs]
            every = frozenset().union(*found)
            if every and contracts(node) and self._moving.issuperset(node.inputs[:2]):
                self.kinks = []
                return
            if producer(result) in _KINKED and len(node.inputs) <= 2 and all(map(_is_real, [result, *node.inputs])):
                kink = self._kink_of(result)
                kink.inner += every - {kink}
                every |= {kink}
            else:
                for kink in self._blunted(node, found) if every else ():
                    kink.is_sharp = False
            behind |= dict.fromkeys(node.outputs, every)

    def _kink_of(self, variable: Variable) -> Kink:
        inputs = variable.owner.inputs
        form = self._forms.of_difference(*inputs) if inputs[1:] else self._forms.of(*inputs)
        for kink in self.kinks:
            if factor := proportion(form, kink.form):
                kink.members[variable] = factor
                return kink
        self.kinks.append(Kink(form, {variable: 1}))
        return self.kinks[-1]

    def _blunted(self, node: Apply, behind: list[frozenset[Kink]]) -> set[Kink]:
        """Those of the kinks behind each input that this node may smooth away."""
        result, blunted = node.outputs[0], set[Kink]()
        kind, is_of_total = producer(result), producer(node.inputs[0]) == "Sum" and not result.ndim
        if is_of_total and (has_trait(node, Trait.MONOTONE) or as_power(result)[1] != 1):
            return blunted
        is_choice = kind == "Switch" and node.inputs[0] in self._moving and _finite_side(node) is None
        for place, kinks in enumerate(behind):
            if is_choice or not is_linear_in(node, [place]):
                blunted |= kinks
            elif kinks and (kind == "Mul" or contracts(node)):  # Another factor may be zero just there.
                for other in (each for each in range(len(behind)) if each != place):
                    form = self._forms.of(node.inputs[other])
                    blunted |= {kink for kink in kinks if kink in behind[other] or proportion(form, kink.form)}
        return blunted

    def _find_edges(self) -> None:
        """Down from the loss, for as long as an infinite element would leave it infinite or NaN."""
        waiting, seen = [self.loss], set()
        while waiting:
            if (variable := waiting.pop()) in seen or variable not in self._moving or variable.owner is None:
                continue
            seen.add(variable)
            node, kind = variable.owner, producer(variable)
            if kind == "Switch" and (side := _finite_side(node)) is not None:
                self._add_edges([node.inputs[0]], side)
                waiting.append(node.inputs[1 if side else 2])
            elif kind == "Log":
                self._add_edges(_zero_unless(node.inputs[0]), True)
            elif kind == "Alloc" or (kind != "Switch" and has_trait(node, *_KEEP_ALL)):
                waiting += [each for place, each in enumerate(node.inputs) if is_linear_in(node, [place])]

    def _add_edges(self, conditions: Iterable[Variable], are_true: bool) -> None:
        found = (each for condition in conditions for each in comparisons_in(condition, are_true) if each)
        self.edges += [each for each in found if not (each.is_equality or self._moving.isdisjoint(each[:2]))]

    def on_given_sides(self, given: dict[Kink, tuple[Variable, Variable]]) -> Variable:
        """The loss, with two vectors for each of these kinks.

        The first is positive where the gap counts as positive. The second is zero, and the derivative along it is the
        jump in the slope of the loss along the gap.
        """
        kinks, new = {member: kink for kink in given for member in kink.members}, dict[Variable, Variable]()
        for node in walk([self.loss])[1]:
            if new.keys().isdisjoint(node.inputs) and node.outputs[0] not in kinks:
                continue
            inputs = [new.get(each, each) for each in node.inputs]
            new.update(zip(node.outputs, remake(node, inputs)))
            if (kink := kinks.get(old := node.outputs[0])) is not None:
                factor, jump = kink.members[old], _KINKED[producer(old) or ""]
                side, probe = (_shaped_like(new[old], each) for each in given[kink])
                above, below = (inputs if inputs[1:] else [inputs[0], -inputs[0]])[:: 1 if jump * factor > 0 else -1]
                new[old] = (tensor.switch(side > 0, above, below) + jump * abs(factor) * probe).astype(old.dtype)
        return new.get(self.loss, self.loss)


def _is_real(variable: Variable) -> bool:
    return isinstance(variable.type, tensor.TensorType) and (is_float(variable) or "int" in variable.dtype)


def _shaped_like(model: Variable, vector: Variable) -> Variable:
    if not model.ndim:
        return vector[0]
    return tensor.specify_shape(vector.reshape(tuple(model.shape)), model.type.shape)


def _zero_unless(density: Variable, depth: int = 4) -> Iterator[Variable]:
    """The conditions that it is multiplied by, or that switch it off."""
    kind, inputs = producer(density), density.owner.inputs if density.owner else []
    if density.dtype == "bool":
        yield density
    elif kind == "Switch" and inputs[0].dtype == "bool" and 0 in (branches := list(map(constant_scalar, inputs[1:]))):
        yield inputs[0] if branches[1] == 0 else ~inputs[0]
    elif depth and is_product_or_ratio(density):
        for factor in inputs[:1] if kind == "TrueDiv" else inputs:
            yield from _zero_unless(factor, depth - 1)


def _finite_side(switch: Apply) -> bool | None:
    """The value of the condition for which it does not give an infinite constant, if it does for the other."""
    for side, branch in zip((False, True), switch.inputs[1:]):
        while selects(branch.owner) or producer(branch) in ("Cast", "Second"):
            branch = value_inputs(branch.owner)[0]
        if isinstance(number := constant_scalar(branch), float) and math.isinf(number):
            return side
    return None

"""Numerical stabilization: replaces formulas that overflow or lose their digits with equal ones that do not.

A loss passes through here before it is differentiated, and the graph of a ``function`` with whatever gradients the
user took. Forms whose gradient is sound as it is, such as ``log1p``, are left to ``compiler/ir/algebra.py``.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

from ..autodiff.scan_gradient import with_scan_gradients_mended
from ..graph.inner_graphs import graph_of, has_own_gradient
from ..graph.scan_body import with_body_improved
from ..graph.traversal import rebuild
from ..library import Apply, Variable
from ..nn.activations import categorical_crossentropy
from ..ops import producer
from .complex_numbers import over_real_parts
from .inverses import without_detour
from .linalg import better_matrix_form
from .logarithms import Logarithms
from .masks import ConstantMasks
from .monomials import Monomials, is_real
from .named_axes import lowered_values
from .products import Products
from .scaling import Scaling
from .workarounds import mend, with_same_gradient


def stabilized(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    is_final: bool = False,
    scales_sums: bool = True,
) -> list[Variable]:
    """Safe and stable forms of ``outputs``, inside loops and other ops too, with the replacements made.

    A graph that ``is_final`` will not be differentiated, and so has no careful gradient to fall back on either.
    Without ``scales_sums``, the logarithm of ``a * exp(x) + b`` is quicker and has its digits, but may be infinite.
    """
    outputs = outputs if is_final else over_real_parts(outputs)
    return rebuild(with_scan_gradients_mended(outputs), replacements, _Stabilizer(is_final, False, scales_sums))


class _Stabilizer:
    """Gives the stable form of the last op behind a variable, whose inputs are stable already."""

    def __init__(self, is_final: bool, is_in_loop: bool, scales_sums: bool = True) -> None:
        self._is_final, self._is_in_loop = is_final, is_in_loop
        self._forms, self._opened = Monomials(), functools.cache(self._open)
        self._masks = ConstantMasks(self._forms.is_same, self)
        scaling = Scaling(self._forms)
        logarithms = Logarithms(scaling, scales_sums)
        products = Products(scaling, logarithms.sign)
        self._rules: dict[str | None, Callable[[Variable], Variable | None]] = {
            **dict.fromkeys(["Add", "Sub"], products.sum),
            **dict.fromkeys(["Log", "Log10", "Log1p", "Log2"], logarithms.logarithm),
            **dict.fromkeys(["Mul", "Pow", "Reciprocal", "TrueDiv"], products.product),
            "CrossentropyCategorical1Hot": self._label_crossentropy,
            "Log1mexp": logarithms.log_complement,
            "Sign": logarithms.sign,
            "SoftmaxGrad": products.softmax_gradient,
        }

    def __call__(self, variable: Variable) -> Variable:
        kind = producer(variable)
        if kind == "OpFromGraph":
            return self._opened(variable.owner)[variable.index]
        if kind == "Scan":
            return with_body_improved(variable, _Stabilizer(self._is_final, True))
        if kind == "xtensor.TensorFromXTensor":
            return lowered_values(variable, self)
        stable = None
        if is_real(variable):
            self._forms.risk(variable)  # In the order of the graph, this needs no recursion.
            stable = self._masks.sunk(variable) if self._is_final else None
            stable = without_detour(variable, self._forms.is_same) if stable is None else stable
            stable = self._rules[kind](variable) if stable is None and kind in self._rules else stable
        stable = better_matrix_form(variable) if stable is None else stable
        return mend(variable, self._is_in_loop) if stable is None else _typed_like(variable, stable)

    def _open(self, node: Apply) -> list[Variable]:
        graph = graph_of(node.op)
        if self._is_final or not has_own_gradient(node.op):
            return rebuild(graph.outputs, dict(zip(graph.inputs, node.inputs)), self)
        results = rebuild(graph.outputs, {}, _Stabilizer(False, True))
        return node.outputs if results == list(graph.outputs) else with_same_gradient(node, graph.inputs, results)

    def _label_crossentropy(self, variable: Variable) -> Variable:
        return -self(categorical_crossentropy(*variable.owner.inputs).owner.inputs[0])


def _typed_like(old: Variable, new: Variable) -> Variable:
    """A factor of length one that has cancelled may have taken its axes with it."""
    new = new.astype(old.dtype)
    return new if new.ndim == old.ndim else new.dimshuffle([*["x"] * (old.ndim - new.ndim), *range(new.ndim)])

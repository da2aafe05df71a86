"""The prepared loss: over real parameter shapes, stabilized and differentiated."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..helpers.locks import cached_property
from ..symbolic.analysis.domain import has_bounded_domain
from ..symbolic.autodiff.scan_gradient import with_scan_gradients_mended
from ..symbolic.autodiff.strong_zeros import careful_gradients
from ..symbolic.diagnostics.linalg_errors import without_raising
from ..symbolic.graph import traversal
from ..symbolic.graph.constants import ConstantArrays
from ..symbolic.graph.recursion_limit import deeply
from ..symbolic.library import (
    Variable,
    grad,
    is_float,
    tensor,
)
from ..symbolic.rewrite.library_rewrites import quick_building
from ..symbolic.rewrite.named_axes import values_of
from ..symbolic.rewrite.sign_invariance import with_free_signs
from ..symbolic.rewrite.stabilize import stabilized
from .pooling import Pooling


class Prepared:
    """A loss with its gradients, monitors and side updates. ``shapes`` has that of each parameter."""

    def __init__(
        self,
        outputs: Sequence[Variable],
        updates: Mapping[Variable, Variable],
        shapes: Mapping[Variable, tuple[int, ...]],
        with_gradients: bool,
        monitor_gradients: bool,
        careful: bool,
        scales_sums: bool,
    ) -> None:
        self.is_careful, self._params = careful, list(shapes)
        # Without its shape, a parameter of length one that is broadcast gets a gradient of the wrong shape.
        shaped = {param: tensor.specify_shape(param, shape) for param, shape in shapes.items() if shape}
        results = list(map(values_of, [*outputs, *updates.values()]))
        # Stable forms are chosen by the values of numbers, and the user may refill an array that holds one.
        self.numbers = ConstantArrays(traversal.walk(results)[1], only_uniform=True)
        rebuilt = deeply(
            results, lambda: with_free_signs(without_raising(stabilized(results, shaped, scales_sums=scales_sums)))
        )
        self.loss = rebuilt[0]
        self.outputs = rebuilt[: len(outputs)]  # The loss and the user's monitors.
        self.monitors = list(self.outputs)
        self.analyses: dict[Any, Any] = {}  # See data/batch_analysis.py.
        self.offered_models: list[Any] = []  # See training/model_cache.py.
        self.updates = {target: fit_update(target, value) for target, value in zip(updates, rebuilt[len(outputs) :])}
        self.gradients: list[Variable] = []
        if with_gradients or monitor_gradients:
            gradients = self.differentiate(self.loss, self._params)
            self.gradients = [
                tensor.specify_shape(gradient.astype(param.dtype), shape)
                for gradient, (param, shape) in zip(gradients, shapes.items())
            ]
        if monitor_gradients:
            self.monitors += [tensor.square(gradient).sum() for gradient in self.gradients]

    @cached_property
    def pooling(self) -> Pooling:
        with quick_building():
            return Pooling(self.outputs, len(self.monitors), self._params)

    @cached_property
    def has_bounded_domain(self) -> bool:
        return has_bounded_domain([self.loss], self._params)

    def differentiate(self, cost: Variable, params: Sequence[Variable], **options: Any) -> list[Variable]:
        """The gradients of an expression that is built on this loss, as careful as its own."""
        gradients = deeply([cost], lambda: grad(cost, list(params), disconnected_inputs="ignore", **options))
        gradients = with_scan_gradients_mended(gradients)
        return careful_gradients(gradients, cost) if self.is_careful else gradients


def fit_update(target: Variable, value: Any) -> Variable:
    """``value`` in the type of the shared variable that it updates."""
    if isinstance(target.type, tensor.TensorType):
        value = tensor.as_tensor_variable(value)
        if value.ndim != target.ndim:
            raise ValueError(f"{target} has {target.ndim} dimensions, but its update has {value.ndim}")
        if is_float(target) or not is_float(value):
            value = value.astype(target.dtype)
        if any(is_one and not ours for is_one, ours in zip(value.broadcastable, target.broadcastable)):
            value = tensor.second(target, value)  # The libraries refuse a length of one that the target lacks.
    return target.type.filter_variable(value)

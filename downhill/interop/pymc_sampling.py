"""A PyMC model as a sampler sees it: functions of one vector, which holds all of its unconstrained values."""

import math
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pymc.initial_point import make_initial_point_fn
from pymc.model.transform.optimization import freeze_dims_and_data

from ..symbolic.autodiff.scan_gradient import with_scan_gradients_mended
from ..symbolic.autodiff.strong_zeros import careful_gradients
from ..symbolic.graph.recursion_limit import deeply
from ..symbolic.graph.traversal import rebuild, shared_leaves, walk
from ..symbolic.library import Variable, grad, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from ..symbolic.rewrite.named_axes import named_like, values_of
from ..symbolic.rewrite.stabilize import stabilized
from .pymc_graphs import without_checks


class FlatModel:
    """``density`` has the Jacobians of the transforms. ``values`` are the unconstrained ones, and then the others."""

    def __init__(
        self,
        model: Any,
        initial_points: Mapping[Any, Any] | None,
        jitter_rvs: Iterable[Variable] | None,
        strategy: str,
        var_names: Iterable[str] | None,
        is_frozen: bool,
    ) -> None:
        if not model.free_RVs:
            raise ValueError("the model has no free variables to sample")
        if discrete := model.discrete_value_vars:
            raise ValueError(
                f"NUTS cannot sample the discrete variables {discrete}; marginalize them, "
                "or use pm.sample(backend='DOWNHILL')"
            )
        self.model = model = freeze_dims_and_data(model) if is_frozen else model
        jitters = model.free_RVs if jitter_rvs is None and strategy == "support_point" else jitter_rvs or ()
        self._lock, self._graphs = threading.Lock(), dict[bool, list[Variable]]()
        with quick_building():
            self._draw_start = make_initial_point_fn(
                model=model,
                overrides={getattr(key, "name", key): value for key, value in (initial_points or {}).items()},
                jitter_rvs={model[each.name] for each in jitters},
                default_strategy=strategy,
            )
            self._build(_reported(model, var_names))

    def _build(self, reported: Mapping[str, Variable]) -> None:
        model, start, first = self.model, self._draw_start(0), 0
        self.transformed = [each.name for each in model.value_vars if each.name != model.values_to_rvs[each].name]
        self.point = tensor.TensorType("float64", (sum(each.size for each in start.values()),))("point")
        parts = {}
        for each in model.value_vars:
            shape = start[each.name].shape
            part = self.point[first : (first := first + math.prod(shape))].reshape(shape)
            parts[each] = tensor.specify_shape(part, shape).astype(each.dtype)
        # The gradient of each part is joined to the others, which is quicker than adding it into a whole vector.
        self._parts = {part.type(each.name): part for each, part in parts.items()}
        stand_ins = {each: named_like(each, leaf) for each, leaf in zip(parts, self._parts)}
        outputs = [values_of(each) for each in (model.logp(), *reported.values())]
        outputs = rebuild(outputs, stand_ins, lambda each: without_checks(each, model.check_bounds))
        self._density, *values = deeply(outputs, lambda: stabilized(outputs, {}))
        self.values = dict(zip(reported, rebuild(values, self._parts)))
        self.shared = shared_leaves(walk([self._density, *values])[0])

    def gradient_and_density(self, is_careful: bool) -> list[Variable]:
        if is_careful not in self._graphs:
            self._graphs[is_careful] = self._differentiate(self._density, is_careful)
        return self._graphs[is_careful]

    def _differentiate(self, density: Variable, is_careful: bool) -> list[Variable]:
        with quick_building():
            slopes = deeply([density], lambda: grad(density, list(self._parts), disconnected_inputs="ignore"))
            slopes = with_scan_gradients_mended(slopes)
            slopes = careful_gradients(slopes, density) if is_careful else slopes
            return rebuild([joined(slopes), density.astype("float64")], self._parts)

    def start(self, seed: int | None = None) -> np.ndarray:
        with self._lock:  # Each chain asks from its own thread.
            start = self._draw_start(seed)
        return np.concatenate([start[each.name] for each in self.model.value_vars], axis=None, dtype="float64")


def joined(arrays: Iterable[Variable]) -> Variable:
    return tensor.concatenate([each.ravel().astype("float64") for each in arrays])


def _reported(model: Any, names: Iterable[str] | None) -> dict[str, Variable]:
    free = {each.name: each for each in model.value_vars}
    others = {each.name: each for each in model.unobserved_value_vars if each.name not in free}
    names = others.keys() if names is None else {names} if isinstance(names, str) else set(names)
    if unknown := sorted(names - {*free, *others}):
        raise ValueError(f"var_names has {unknown}, but the unobserved variables are {[*free, *others]}")
    return free | {name: each for name, each in others.items() if name in names}

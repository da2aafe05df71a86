"""Draws from the normal approximation of a PyMC model's posterior."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.generators import as_rng
from ..engines.native.function import function
from ..interop.pymc_graphs import posterior_graph
from ..solvers.weights import pieces_of
from ..symbolic.graph.traversal import rebuild
from ..symbolic.library import tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from ..updates.options import count


@dataclass
class NormalApproximation:
    """On the unconstrained scale."""

    shapes: dict[str, tuple[int, ...]]
    mode: np.ndarray
    root: np.ndarray | str  # Of the covariance, or why there is none.
    model: Callable[[], Any] | None  # A weak reference.

    @classmethod
    def of(cls, model: Any, shapes: dict[str, tuple[int, ...]], mode: np.ndarray, root: Any) -> "NormalApproximation":
        return cls(shapes, mode, root, weakref.ref(model))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": None}

    def to_arviz(self, coords: dict[str, dict[str, tuple]], draws: int, rng: Any, model: Any) -> Any:
        import xarray

        if isinstance(self.root, str):
            raise ValueError(f"there is no normal approximation to draw from: {self.root}")
        if (model := self.model() if model is None and self.model else model) is None:
            raise ValueError("a Fit does not keep its PyMC model, and this one's is gone; pass it as model=")
        with quick_building():
            params, _, outputs = posterior_graph(model)
            if {each.name: each.get_value().shape for each in params} != self.shapes:
                raise ValueError(f"this is not the model that was fitted, whose values were {self.shapes}")
            x = tensor.TensorType("float64", self.mode.shape)()
            pieces = zip(params, pieces_of(x, list(self.shapes.values())))
            outputs = rebuild(outputs, {param: piece.astype(param.dtype) for param, piece in pieces})
        noise = as_rng(rng).normal(size=(count("draws", draws, 1), self.root.shape[1]))
        drawn = zip(*map(function([x], outputs, verbose=0), self.mode + noise @ self.root.T))
        arrays = {}
        for variable, values in zip([*model.free_RVs, *model.deterministics], drawn):
            name, stacked = variable.name, np.stack(values)[None]
            numbered = {f"{name}_dim_{i}": tuple(range(length)) for i, length in enumerate(stacked.shape[2:])}
            axes = coords.get(name) or numbered
            labels = {"chain": [0], "draw": range(len(noise))} | {dim: list(each) for dim, each in axes.items()}
            arrays[name] = xarray.DataArray(stacked, coords=labels, dims=list(labels))
        return xarray.DataTree.from_dict({"posterior": xarray.Dataset(arrays)})

"""The compiled model that nutpie samples."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel, _prepare_dims_and_coords
from nutpie.sample import CompiledModel

from ..engines.native.c_function import CFunction, pools_of
from ..engines.native.executable import Executable
from ..interop.pymc_sampling import FlatModel, joined
from ..symbolic.backends.linking import stand_in
from ..symbolic.graph.traversal import rebuild, shared_leaves, walk
from ..symbolic.library import Variable, is_float, is_sparse, tensor
from ..symbolic.random.streams import implicit_updates
from ..symbolic.rewrite.library_rewrites import quick_building

_STARTS_TRIED = 10


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class NativeModel(CompiledModel):
    """It has its own copy of the data. Each run of the sampler gets workspaces of its own."""

    _flat: FlatModel
    _data: dict[Variable, Any]
    _start: np.ndarray
    _density: Executable
    _values: Executable
    _shapes: dict[str, tuple[int, ...]]
    _coords: dict[str, Any]

    @classmethod
    def of(cls, model: Any, *options: Any) -> "NativeModel":
        flat = FlatModel(model, *options)
        return cls._on(flat, {each: each.get_value() for each in flat.shared})

    @classmethod
    def _on(cls, flat: FlatModel, data: dict[Variable, Any], like: Any = None) -> "NativeModel":
        start, density = _density_of(flat, data)
        with quick_building():
            outputs = [joined(flat.values.values()), *(each.shape for each in flat.values.values())]
        values = _executable(flat, outputs, data)
        shapes = {name: tuple(shape.tolist()) for name, shape in zip(flat.values, values.call([start])[1:])}
        if like is None:
            dims, coords = _prepare_dims_and_coords(flat.model, _shape_info(shapes), flat.transformed)
        else:
            dims, coords = like.dims, like.coords
            _check_dims(shapes, dims, coords)
        return cls(dims, flat, data, start, density, values, shapes, coords, reparameterized_names=flat.transformed)

    @property
    def n_dim(self) -> int:
        return len(self._start)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self._shapes

    @property
    def coords(self) -> dict[str, Any]:
        return self._coords

    def with_data(self, **updates: Any) -> "NativeModel":
        """The same model on other data, by the names of its ``pm.Data``. This one stays as it is."""
        data = dict(self._data)
        for name, value in updates.items():
            named = [each for each in data if each.name == name]
            if len(named) != 1:
                raise KeyError(f"{name!r} is not the name of exactly one of the model's data, {list(data)}")
            kind = named[0].type
            try:
                value = value if is_sparse(named[0]) else np.asarray(value)
                data[named[0]] = kind.filter(value, allow_downcast=kind.dtype.startswith("float")).copy()
            except (TypeError, ValueError) as error:
                raise ValueError(f"the data {name!r}, a {kind}, cannot take its new value: {error}") from error
        return self._on(self._flat, data, self)

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *arguments: Any) -> Any:
        return self._for_threads(cores)._make_sampler(settings, init_mean, cores, *arguments)

    def _for_threads(self, count: int) -> CompiledPyMCModel:
        density = CFunction(self._density, True, self._start, count)
        values = CFunction(self._values, False, self._start, count)
        return CompiledPyMCModel(
            dims=self.dims,
            compiled_logp_func=density,
            compiled_expand_func=values,
            initial_point_func=self._flat.start,
            shared_data={},
            shared_var_keys={},
            user_data=pools_of(density, values),
            n_expanded=sum(int(np.prod(shape)) for shape in self._shapes.values()),
            shape_info=_shape_info(self._shapes),
            logp_func=None,
            expand_func=None,
            _n_dim=self.n_dim,
            _shapes=self._shapes,
            _coords=self._coords,
        )


def _executable(flat: FlatModel, outputs: Sequence[Variable], data: Mapping[Variable, Any]) -> Executable:
    """On one thread, since the sampler has a chain for each core."""
    with quick_building():
        own = {each: _holding(each, data[each]) for each in shared_leaves(walk(outputs)[0])}
        outputs = rebuild(outputs, own)
        return Executable.of_graph([flat.point], outputs, implicit_updates(outputs, ()), threads=1)


def _holding(shared: Variable, value: Any) -> Variable:
    """A single integer, such as the length of a dimension, is a constant: to measure it would take Python."""
    if isinstance(shared.type, tensor.TensorType) and shared.ndim == 0 and not is_float(shared):
        return tensor.constant(value, dtype=shared.dtype)
    return stand_in(shared, [value])


def _density_of(flat: FlatModel, data: Mapping[Variable, Any]) -> tuple[np.ndarray, Executable]:
    """And a start at which it can be computed. An error that comes at every start is the model's, and is raised."""
    executable = _executable(flat, flat.gradient_and_density(False), data)
    for seed in range(_STARTS_TRIED):
        try:
            gradient, density = executable.call([start := flat.start(seed)])
        except Exception:
            if seed == _STARTS_TRIED - 1:
                raise
        else:
            if np.isfinite(density):
                break
    if np.isfinite(density) and not np.isfinite(gradient).all():
        return start, _executable(flat, flat.gradient_and_density(True), data)
    return start, executable


def _shape_info(shapes: Mapping[str, tuple[int, ...]]) -> tuple[list[str], list[None], list[tuple[int, ...]]]:
    return list(shapes), [None] * len(shapes), list(shapes.values())


def _check_dims(shapes: Mapping[str, tuple[int, ...]], dims: Mapping[str, Any], coords: Mapping[str, Any]) -> None:
    for name, shape in shapes.items():
        for dim, length in zip(dims.get(name, ()), shape):
            if dim in coords and len(coords[dim]) != length:
                raise ValueError(
                    f"with this data {name!r} has {length} values along {dim!r}, which has {len(coords[dim])} "
                    "coordinates; leave it out of var_names, or use pm.set_data and compile again"
                )

"""The delta method: the value of any expression of the parameters, with its standard error."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.convert import in_port_order, is_one_array, ports_for
from ..engines.native.function import function
from ..solvers.weights import pieces_of
from ..symbolic.autodiff.jvp import push_forward
from ..symbolic.graph import traversal
from ..symbolic.graph.cache import kept_with
from ..symbolic.library import AnyVariable, SharedVariable, Variable, is_float, is_random, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from ..symbolic.rewrite.named_axes import values_of
from ..symbolic.rewrite.stabilize import stabilized
from .covariance import Spread
from .selected_errors import AnySpread

_DRIFT = 1e-8  # Of a variance: what a direction without an error may add before it counts.
_LOUD = 1e30  # A move that shows in whatever depends on it at all.


Mark = tuple[str, str | None]


class Directions(NamedTuple):
    """In which the weights are uncertain, as plain data."""

    root: np.ndarray  # Of the covariance.
    blind: np.ndarray  # What changes along these columns has no error.
    unknown: list[int]  # The weights without an error. What depends on one that is in no blind column has none either.


def directions_of(spread: AnySpread) -> Directions | None:
    if isinstance(spread, Spread):
        return Directions(spread.root, spread.blind, list(spread.reasons))
    if spread.random is None:
        return None
    is_random, root, blind = spread.random  # Without the effects' covariance, only the fixed weights can be used.
    return Directions(root, blind * ~is_random[:, None], [*spread.reasons, *np.flatnonzero(is_random).tolist()])


def mark_of(variable: Variable) -> Mark:
    """What tells a shared variable from all others, without holding it."""
    return variable.auto_name, variable.name


def derive(
    values: dict[str, np.ndarray], marks: list[Mark] | None, given: Directions, expression: Any, data: Any
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(expression, (list, tuple)) and any(isinstance(each, AnyVariable) for each in expression):
        expression = tensor.stack(expression)
    if not isinstance(expression, AnyVariable):
        raise TypeError(f"derive needs a symbolic expression of the parameters, not {type(expression).__name__}")
    found, shapes = _parameters_in(expression, values, marks), [each.shape for each in values.values()]
    root, fixed = given.root, np.zeros(len(given.root))
    fixed[given.unknown] = _LOUD * np.random.default_rng(0).uniform(1, 2, len(given.unknown))
    directions = np.c_[root, given.blind, fixed * ~given.blind.any(axis=1)]
    kept, key = kept_with(expression, "downhill_derived"), (*found.items(), *shapes, directions.shape)
    if key not in kept:
        kept[key] = _compiled(values_of(expression), found, shapes, directions.shape)
    compiled, ports = kept[key]
    arrays = in_port_order([data] if isinstance(data, (list, tuple)) and is_one_array(data, ports) else data, ports)
    x = np.concatenate(list(values.values()), axis=None, dtype="float64")
    value, slopes = compiled(x, directions, *(port.convert_batch(each) for port, each in zip(ports, arrays)))
    variances, drifts = (np.square(each).sum(axis=-1) for each in np.split(slopes, [root.shape[1]], axis=-1))
    return value, np.where(drifts <= _DRIFT * variances, np.sqrt(variances), np.nan)


def _compiled(
    expression: Variable, found: Mapping[Variable, int], shapes: Sequence[tuple[int, ...]], size: tuple[int, ...]
) -> tuple[Any, list[Any]]:
    x, directions = (tensor.TensorType("float64", shape)() for shape in (size[:1], size))
    with quick_building():
        stand_ins = {each: tensor.TensorType(each.dtype, shapes[place])() for each, place in found.items()}
        (value,) = traversal.rebuild([expression], stand_ins, stop=stand_ins)
        leaves = traversal.walk([value])[0]
        if any(map(is_random, leaves)):
            raise ValueError("derive needs an expression of the parameters and the data, but this one draws noise")
        (value,) = stabilized([value], {})
        values, seeds = (
            {stand_ins[each]: pieces_of(joined, shapes)[place] for each, place in found.items()}
            for joined in (x, directions)
        )
        (slopes,) = push_forward([value], seeds, size[1]) if is_float(value) else [None]
        if slopes is None:
            raise ValueError("derive needs an expression that is a differentiable function of the parameters")
        outputs = traversal.rebuild([value, slopes], {old: new.astype(old.dtype) for old, new in values.items()})
    inputs = [each for each in traversal.free_inputs(leaves) if each not in values]
    return function([x, directions, *inputs], outputs, verbose=0), ports_for(inputs)


def _parameters_in(
    expression: Variable, values: dict[str, np.ndarray], marks: list[Mark] | None
) -> dict[Variable, int]:
    """The place of each. They are the very variables of the fit, or else have their names."""
    names, (leaves, nodes) = list(values), traversal.walk([expression])
    if marks is None:
        candidates = [*leaves, *(each for node in nodes for each in node.outputs)]
        found = {}
    else:
        candidates = [each for each in leaves if isinstance(each, SharedVariable) and is_float(each)]
        found = {each: marks.index(mark_of(each)) for each in candidates if mark_of(each) in marks}
    taken = set(found.values())
    for each in candidates:
        if each not in found and each.name in names and names.index(each.name) not in taken:
            found[each] = names.index(each.name)
    for each, place in found.items():
        shape = values[names[place]].shape
        if each.type.ndim != len(shape) or (isinstance(each, SharedVariable) and each.get_value(True).shape != shape):
            raise ValueError(f"the fit gave {names[place]!r} the shape {shape}, and in this expression it has another")
    lost = [name for place, name in enumerate(names) if place not in found.values()]
    is_nameless = [marks is not None and marks[names.index(name)][1] != name for name in lost]
    if not found or (not taken and any(is_nameless) and len(found) < len(candidates)):
        raise ValueError(
            f"derive cannot tell which of the parameters {names} this expression uses; "
            "build it from the variables that were fitted, or give those distinct names"
        )
    return found

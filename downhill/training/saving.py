"""A model's values in a plain NumPy archive."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..helpers.warning import warn
from ..symbolic.graph import traversal
from ..symbolic.graph.hyperparameters import is_number
from ..symbolic.library import AnyVariable, Variable, is_random, is_sparse, refuse_other_library
from ..updates.objective import distinct_labels
from ..util import find_inputs_and_params
from .archive import write_archive
from .checkpoint import is_checkpoint, read_checkpoint


def save(path: str | os.PathLike, loss: Any) -> None:
    """Write the values of the shared variables behind ``loss``, an expression or a list of them, as an ``.npz`` file.

    They are keyed by name; in order of creation, those without one are ``unnamed0`` and so on, and a repeated one
    gets ``_1``. Random generators and sparse matrices are left out. The file is replaced whole or not at all.
    """
    variables = _by_name(_expressions(loss))
    if unfit := [name for name in variables if zipfile.ZipInfo(name).filename != name]:
        raise ValueError(f"an archive cannot hold the names {unfit}; rename those variables")
    target = Path(path).expanduser().resolve()
    arrays = {name: each.get_value(borrow=True) for name, each in variables.items()}
    write_archive(target, target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial"), arrays)


def load(path: str | os.PathLike, loss: Any) -> None:
    """Give the shared variables behind ``loss`` the values that :func:`save` wrote, or a checkpoint's best parameters.

    If a name, a shape or a kind of number does not match, this raises before anything changes.
    """
    expressions, source = _expressions(loss), f"the file {os.fspath(path)!r}"
    variables, arrays, carried = _by_name(expressions), _read(path, source), []
    if is_checkpoint(arrays):
        saved = read_checkpoint(Path(path).expanduser(), os.fspath(path))
        arrays, carried = dict(zip(saved["param_names"], saved["best_params"])), saved["best_carried"]
        variables = _trained(expressions, variables, arrays, source)
    if variables.keys() != arrays.keys():
        missing, extra = (sorted(a.keys() - b.keys()) for a, b in ((variables, arrays), (arrays, variables)))
        faults = [f"it lacks {missing}"] * bool(missing) + [f"the graph has no {extra}"] * bool(extra)
        raise ValueError(f"{source} does not match the graph: {', and '.join(faults)}")
    values = [_converted(arrays[name], variable, name, source) for name, variable in variables.items()]
    for variable, value in zip(variables.values(), values):
        variable.set_value(value, borrow=True)
    if carried:
        warn(f"{source} also holds state that updates= carried, which has no names and is not loaded; save() keeps it")


def _expressions(loss: Any) -> list[Variable]:
    expressions = list(loss) if isinstance(loss, (list, tuple)) else [loss]
    for each in expressions:
        if not isinstance(each, AnyVariable):
            refuse_other_library(each, "loss")
            raise TypeError(f"loss must be a symbolic expression or a list of them, not {type(each).__name__}")
    return expressions


def _by_name(expressions: list[Variable]) -> dict[str, Variable]:
    leaves = traversal.shared_leaves(traversal.walk(expressions)[0])
    variables = [each for each in leaves if not (is_random(each) or is_sparse(each) or is_number(each))]
    if not variables:
        raise ValueError("the graph has no shared variables")
    return dict(zip(distinct_labels(variables), variables))


def _read(path: str | os.PathLike, source: str) -> dict[str, np.ndarray]:
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                return {name: archive[f"{name}.npy"] for name in archive.files}
        except Exception as error:  # Damage surfaces as nearly any error, from zipfile or NumPy.
            raise ValueError(f"{source} is damaged or is no .npz file of plain arrays: {error}") from error


def _trained(
    expressions: list[Variable], variables: dict[str, Variable], arrays: Mapping[str, Any], source: str
) -> dict[str, Variable]:
    """Those that a checkpoint's run trained: all that a run would by default, or some that have names of their own."""
    found = {param for each in expressions for param in find_inputs_and_params(each)[1]}
    params = traversal.in_creation_order(found)
    if (default := dict(zip(distinct_labels(params), params))).keys() == arrays.keys():
        return default
    names = [each.name for each in variables.values()]
    chosen = {each.name: each for each in variables.values() if each.name in arrays and names.count(each.name) == 1}
    if chosen.keys() != arrays.keys():
        return default
    if others := [name for name, each in default.items() if each not in chosen.values()]:
        warn(f"{source} is of a run that did not train {others}, so they keep their values")
    return chosen


def _converted(array: np.ndarray, variable: Variable, name: str, source: str) -> np.ndarray:
    shape, dtype = np.shape(variable.get_value(borrow=True)), np.dtype(variable.dtype)
    if array.shape != shape:
        raise ValueError(f"{source} has {name!r} in the shape {array.shape}, but the graph has it in {shape}")
    if not (np.can_cast(array.dtype, dtype) or array.dtype.kind == dtype.kind == "f"):
        raise ValueError(f"{source} has {name!r} as {array.dtype}, but the graph has it as {dtype}")
    return array.astype(dtype, order="C")

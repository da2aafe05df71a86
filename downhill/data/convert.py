"""Converts one array to what a symbolic input takes, or says why it cannot be done."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from ..symbolic.graph.traversal import label
from ..symbolic.library import Variable, is_sparse
from . import labels, sources

CONTIGUOUS_AND_ALIGNED = 0x101


class Port:
    """One input of the loss, as the data sees it."""

    def __init__(self, variable: Variable, position: int, columns: labels.ColumnNames, is_training: bool) -> None:
        self.variable, self._columns, self._is_training = variable, columns, is_training
        self.name = label(variable, position)
        self.dtype = np.dtype(variable.type.dtype)
        self.ndim = variable.type.ndim
        self.is_sparse = is_sparse(variable)
        self.fixed_lengths = [(axis, n) for axis, n in enumerate(variable.type.shape) if n is not None]

    def takes_as_is(self, value: np.ndarray) -> bool:
        return value.dtype == self.dtype and _is_packed(value) and not self.is_sparse

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != self.ndim or any(shape[axis] != n for axis, n in self.fixed_lengths):
            raise ValueError(
                f"the input {self.name!r} has {self.ndim} dimensions, {self.variable.type.shape}, but its "
                f"batch has the shape {shape}; reshape the data, or set the order of the arrays with inputs="
            )

    def with_known_columns(self, value: Any, axis: int) -> Any:
        """Named columns in the order that they have in the training data."""
        return self._columns.match(value, axis, self.name, self._is_training)

    def convert_batch(self, value: Any, axis: int = 0) -> Any:
        if type(value) is not np.ndarray or not self.takes_as_is(value):
            value = self.convert(self.with_known_columns(value, axis))
        if value.ndim != self.ndim or self.fixed_lengths:
            self.check_shape(value.shape)
        return value

    def convert(self, value: Any, axis: int = 0) -> Any:
        """A C-ordered array or a CSR matrix of this input's dtype, with ``axis`` moved to the front."""
        value = sources.loaded(value)
        if scipy.sparse.issparse(value) and not self.is_sparse:
            value = value.toarray()
        if not scipy.sparse.issparse(value):
            value = self._cast(self._numbers(value))
            if not self.is_sparse:
                return packed(np.moveaxis(value, axis, 0) if axis else value, self.dtype)
        matrix = scipy.sparse.csr_matrix(value.T if axis else value)
        matrix.check_format()
        matrix.data = np.ascontiguousarray(self._cast(matrix.data))
        return matrix

    def _numbers(self, value: Any) -> np.ndarray:
        if hasattr(value, "iloc") and value.ndim == 2 and value.dtypes.nunique() > 1:
            # By column: a mixed frame would pass through objects, and an error can name the column.
            columns = [self._column(value.iloc[:, i], f" in column {name!r}") for i, name in enumerate(value)]
            return np.stack(columns, axis=1)
        return self._column(value, "")

    def _column(self, value: Any, where: str) -> np.ndarray:
        array = as_array(value, f"the data for the input {self.name!r}")
        if array.dtype == object and hasattr(value, "isna"):
            array = np.where(np.asarray(value.isna()), np.nan, array)
        if array.dtype == object:
            odd = next((each for each in array.flat if not _is_number_or_missing(each)), None)
            if odd is None:
                return array.astype("float64")
        elif array.dtype.kind in "biuf" or array.dtype.kind == self.dtype.kind:
            return array
        else:
            odd = array.flat[0] if array.size else array.dtype
        kind = "text" if isinstance(odd, (str, bytes)) else f"{type(odd).__name__} values"
        raise ValueError(
            f"the data for the input {self.name!r} holds {kind}{where}, such as {str(odd)[:40]!r}; "
            "encode it as real numbers or drop it"
        )

    def _cast(self, array: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            result = array.astype(self.dtype, copy=False)
        if self.dtype.kind in "biu" and not np.can_cast(array.dtype, self.dtype) and (result != array).any():
            raise ValueError(
                f"the input {self.name!r} is {self.dtype}, but its data holds {array[result != array].flat[0]}; "
                "pass whole numbers in its range, declare it as a float, or set the order with inputs="
            )
        return result


def as_array(value: Any, subject: str) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{subject} is not rectangular; pad its rows to one length, or pass a callable") from error


def _is_packed(array: np.ndarray) -> bool:
    return array.flags.num & CONTIGUOUS_AND_ALIGNED == CONTIGUOUS_AND_ALIGNED


def packed(value: Any, dtype: Any) -> np.ndarray:
    """A plain, aligned array in C order; a copy only if need be."""
    if type(value) is np.ndarray and value.dtype == dtype and _is_packed(value):
        return value
    return np.require(np.asarray(value), dtype, ["C", "A"])


def _is_number_or_missing(value: Any) -> bool:
    return value is None or (hasattr(value, "__float__") and not isinstance(value, (str, bytes, complex)))


def ports_for(
    inputs: Sequence[Variable], columns: dict[Variable, labels.ColumnNames] | None = None, is_training: bool = False
) -> list[Port]:
    """``columns`` is where a model remembers the names in its training data."""
    columns = {} if columns is None else columns
    names = [columns.setdefault(variable, labels.ColumnNames()) for variable in inputs]
    for each in names if is_training else ():
        each.reopen()
    return [Port(variable, position, names[position], is_training) for position, variable in enumerate(inputs)]


def is_convertible(value: Any) -> bool:
    """Whether it is no array itself, but NumPy can make one of it, as of a column of Arrow's."""
    return hasattr(value, "__array__") and not hasattr(value, "shape")


def depth(value: Any) -> int:
    """The number of dimensions that an array or a nested list has."""
    if isinstance(value, (list, tuple, range, dict)):
        return 1 + depth(next(iter(value.values() if isinstance(value, dict) else value), None))
    value = np.asarray(value) if is_convertible(value) else value
    return value.ndim if hasattr(value, "ndim") else len(getattr(value, "shape", ()))


def is_one_array(values: Any, ports: Sequence[Port]) -> bool:
    """Whether a list is itself the array for the only input."""
    return len(ports) == 1 and bool(values) and depth(values) == ports[0].ndim


def in_port_order(values: Any, ports: Sequence[Port]) -> Sequence[Any]:
    """One value for each input, from a sequence, a bare array, a dict keyed by name or variable, or a frame."""
    if not isinstance(values, (list, tuple)):
        if isinstance(values, Mapping):
            return _bind_by_key(values, ports)
        values = () if values is None else (values,)
    if len(values) == 1 and (len(ports) > 1 or (ports and ports[0].ndim == 1 and type(values[0]) is not np.ndarray)):
        values = labels.columns_named(values[0], [port.name for port in ports]) or values
    if len(values) != len(ports):
        raise ValueError(
            f"the loss has {len(ports)} inputs, {[port.name for port in ports]}, but the data has "
            f"{len(values)} arrays; pass one array for each input, in that order, "
            "or a frame with a column named like each"
        )
    return values


def _bind_by_key(values: Mapping, ports: Sequence[Port]) -> list[Any]:
    keys = [port.variable if port.variable in values else port.name for port in ports]
    if len(set(keys)) < len(keys) or set(keys) != set(values):
        raise ValueError(
            f"the data has the keys {list(values)}, but the inputs are {[port.name for port in ports]}; "
            "use each input's name, or its variable, once"
        )
    return [values[key] for key in keys]

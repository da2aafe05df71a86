"""Finds the row of the data behind a label that a step has refused."""

from collections.abc import Iterable

import numpy as np

from ..data.batches import Batches
from ..symbolic.backends.compile import compile_function
from ..symbolic.graph.traversal import free_inputs, label, walk
from ..symbolic.library import Mode, in_declared_formats
from ..symbolic.nn.labels import LabelError, label_checks
from ..updates.step import Step


def naming_the_row(error: Exception, step: Step, suspects: Iterable[tuple[Batches, int]]) -> Exception:
    """An error that names the first bad label in the suspect batches, or else ``error``."""
    checks = list(label_checks(step.nodes)) if isinstance(error, IndexError) else []
    if not checks:
        return error
    finders = [compile_function(step.inputs, list(pair), [], Mode("py", None)) for pair in checks]
    for batches, index in suspects:
        batch = in_declared_formats(step.inputs, batches.batch(index))
        for (variable, _), find in zip(checks, finders):
            try:
                with np.errstate(all="ignore"):
                    labels, passes = find(*batch)
            except IndexError:  # Another index is out of bounds on the way.
                continue
            if not passes.all():
                place = int(passes.argmin())
                where = _where(step, variable, batches, index, labels, place)
                return LabelError(
                    f"the label {labels[place]} {where} names no class: labels run from 0 to one less than the "
                    "number of classes. Drop the rows whose label is missing, which pandas codes as -1"
                )
    return error


def _where(step: Step, variable: object, batches: Batches, index: int, labels: np.ndarray, place: int) -> str:
    sources = free_inputs(walk([variable])[0])
    for position, (each, array) in enumerate(zip(step.inputs, batches.rows_first(index))):
        if each in sources and isinstance(array, np.ndarray) and array.ndim:
            rows = [place] if array.shape == labels.shape else np.nonzero(array == labels[place])[0]
            if len(rows):
                return f"in row {batches.row_as_given(index, rows[0])} of the input {label(each, position)!r}"
    return f"at position {place} of a batch"

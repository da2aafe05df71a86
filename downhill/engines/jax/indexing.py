"""Indexing, with the checks of bounds that JAX leaves out."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...symbolic.library import Apply, Variable
from ...symbolic.ops import op_name, producer, raw_index_of
from .translation import JaxValue, NeedsValue, Translation, cast, is_known, rule


def _check_bounds(translation: Translation, index: JaxValue, length: int) -> None:
    wide = index if index.dtype == "uint64" else cast(index, "int64")
    inside = wide < length if index.dtype.kind == "u" else (wide >= -length) & (wide < length)
    message = f"an index is out of bounds for an axis of length {length}; check the labels or ids"
    translation.check(inside, IndexError, message)


def _checked(translation: Translation, node: Apply, x: JaxValue, indices: Sequence[JaxValue]) -> list[JaxValue]:
    """The indices, wide enough to count from the end, once each is known or checked to be inside ``x``."""
    axis = 0
    entries = raw_index_of(node, indices)
    arrays = [each for each in entries if not isinstance(each, slice) and each.dtype != bool]
    is_used = all(each.size for each in arrays)
    for entry in entries:
        if isinstance(entry, slice):
            if not is_known(entry.start, entry.stop, entry.step):
                raise NeedsValue(node)
        elif entry.dtype == bool:
            if not is_known(entry):
                raise NeedsValue(node)
            axis += entry.ndim - 1
        elif is_used:
            _check_bounds(translation, entry, x.shape[axis])
        axis += 1
    return [each if each is None or each.dtype == bool else cast(each, "int64") for each in indices]


def _label_of_each_row(
    translation: Translation, node: Apply, x: JaxValue, indices: Sequence[Variable]
) -> JaxValue | None:
    """The labels in ``x[arange(rows), labels]``. That needs no scatter, and visibly keeps the rows apart."""
    if x.ndim != 2 or tuple(node.op.idx_list) != (0, 1) or producer(indices[0]) != "ARange":
        return None
    labels = translation.known[indices[1]]
    bounds = [int(translation.known[each]) for each in indices[0].owner.inputs]
    if bounds != [0, len(x), 1] or labels.shape != (len(x),) or labels.dtype == bool or not x.size:
        return None
    labels = cast(labels, "int64")
    _check_bounds(translation, labels, x.shape[1])
    return jnp.where(labels < 0, labels + x.shape[1], labels)[:, None] == jnp.arange(x.shape[1])


@rule("Subtensor", "AdvancedSubtensor")
def _read(translation: Translation, node: Apply, x: JaxValue, *indices: JaxValue) -> JaxValue:
    if is_known(x, *indices):
        return translation.by_library(node, x, *indices)
    if (chosen := _label_of_each_row(translation, node, x, node.inputs[1:])) is not None:
        return jnp.where(chosen, x, np.zeros((), x.dtype)).sum(axis=1)
    return translation.by_library(node, jnp.asarray(x), *_checked(translation, node, x, indices))


@rule("IncSubtensor", "AdvancedIncSubtensor")
def _write(translation: Translation, node: Apply, x: JaxValue, y: JaxValue, *indices: JaxValue) -> JaxValue:
    if is_known(x, y, *indices):
        return translation.by_library(node, x, y, *indices)
    x, y = jnp.asarray(x), cast(y, x.dtype)
    if (
        y.shape in ((), (1,), x.shape[:1])
        and (chosen := _label_of_each_row(translation, node, x, node.inputs[2:])) is not None
    ):
        return jnp.where(chosen, y[..., None] if node.op.set_instead_of_inc else x + y[..., None], x)
    indices = tuple(_checked(translation, node, x, indices))
    if op_name(node.op) == "IncSubtensor" and is_known(*indices):
        entries = raw_index_of(node, indices)
        return translation.call(node, _write_slices, x, y, entries, node.op.set_instead_of_inc)
    if getattr(node.op, "ignore_duplicates", False) and not node.op.set_instead_of_inc:
        index = tuple(raw_index_of(node, indices))
        return translation.call(node, lambda: x.at[index].set(x[index] + y))
    return translation.by_library(node, x, y, *indices)


def _write_slices(x: JaxValue, y: JaxValue, entries: Sequence[Any], replaces: bool) -> JaxValue:
    """By padding. JAX would scatter, which fuses worse, and on which XLA can abort if the result is then reversed."""
    entries = [*entries, *[slice(None)] * (x.ndim - len(entries))]
    chosen = [range(length)[entry] for entry, length in zip(entries, x.shape)]
    y = jnp.broadcast_to(y, [len(each) for each in chosen if isinstance(each, range)])
    if not y.size:
        return x
    ranges = [each if isinstance(each, range) else range(each, each + 1) for each in chosen]
    y = jnp.flip(y.reshape([len(each) for each in ranges]), [axis for axis, each in enumerate(ranges) if each.step < 0])
    ascending = [each if each.step > 0 else each[::-1] for each in ranges]
    padding = [(each[0], length - 1 - each[-1], each.step - 1) for each, length in zip(ascending, x.shape)]
    spread = jax.lax.pad(y, np.zeros((), y.dtype), padding)
    return jnp.where(jax.lax.pad(jnp.ones(y.shape, bool), False, padding), spread, x) if replaces else x + spread

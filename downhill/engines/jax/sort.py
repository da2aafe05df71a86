"""Sorting and searching, in the native engine's order: stable, with NaN last."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ...symbolic.library import Apply
from ...symbolic.ops import op_name
from .translation import JaxValue, Translation, cast, is_known, rule


@rule("SortOp", "ArgSortOp")
def _sort(translation: Translation, node: Apply, x: JaxValue, *axis: JaxValue) -> JaxValue:
    arrays: Any = np if is_known(x) else jnp
    sort = arrays.sort if op_name(node.op) == "SortOp" else arrays.argsort
    return translation.call(node, lambda: sort(x, axis=int(*axis) if axis else node.op.axis, stable=True))


@rule("SearchsortedOp")
def _search(translation: Translation, node: Apply, table: JaxValue, values: JaxValue, *order: JaxValue) -> JaxValue:
    if is_known(table, values, *order):
        return translation.by_library(node, table, values, *order)
    dtype = np.result_type(table.dtype, values.dtype)
    table = jnp.asarray(table)[order[0]] if order else table
    return jnp.searchsorted(cast(table, dtype), cast(values, dtype), side=node.op.side)

"""Follows the rows of a batch through a graph, to tell whether a result is indifferent to their order.

Each axis of each variable gets a label that says what happens along it when the rows are permuted. A variable that
no labels describe is *ordered*. So is the result of an op without a rule, if rows reach it.

This asks less than the native engine's split into blocks, since batch statistics and pairs of rows are indifferent
too. It also needs no rewriting, and sees into loops and convolutions.
"""

from . import indexing, inner_graphs, op_rules  # noqa: F401 (they register their rules)
from .axes import Flow, RowAxis, follow_rows

__all__ = ["Flow", "RowAxis", "follow_rows"]

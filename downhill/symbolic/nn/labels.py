"""Checks the labels of a cross-entropy, which as indices would count -1 as the last class."""

from collections.abc import Iterator, Sequence

from ..graph.traversal import walk
from ..library import Apply, Variable, module
from ..ops import producer


class LabelError(IndexError, ValueError):
    """A label that names no class."""


_check = module("raise_op").CheckAndRaise(LabelError, "a label is negative, or not below the number of classes")


def checked(labels: Variable, classes: Variable) -> Variable:
    return _check(labels, ((labels >= 0) & (labels < classes)).all())


def label_checks(nodes: Sequence[Apply]) -> Iterator[tuple[Variable, Variable]]:
    """The labels that each check among the nodes is given, and which of them pass."""
    for node in nodes:
        if getattr(node.op, "exc_type", None) is LabelError:
            steps = walk(node.inputs[1:], node.inputs[:1])[1]
            yield node.inputs[0], [each for each in steps if producer(each.outputs[0]) == "All"][-1].inputs[0]

"""Constraints, as the comparisons that a user writes."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..graph.traversal import walk
from ..library import AnyVariable, SharedVariable, Variable, refuse_other_library
from .comparisons import comparisons_in
from .factors import unshuffled

_EXAMPLE = "a comparison such as a + b <= 1, curve >= 0 or tensor.eq(p.sum(), 1)"


def check_constraints(given: Any) -> tuple[Variable, ...]:
    """From a list of them, one alone, or None."""
    constraints = tuple(given) if isinstance(given, (list, tuple)) else () if given is None else (given,)
    for place, each in enumerate(constraints):
        name = label_of(place, each)
        if isinstance(each, (bool, np.bool_)):
            raise TypeError(
                f"{name} is Python's {each}, and no symbolic comparison; == and != do not build one, "
                "so write an equality as tensor.eq(left, right)"
            )
        if not isinstance(each, AnyVariable):
            refuse_other_library(each, name)
            raise TypeError(f"{name} must be {_EXAMPLE}, not {type(each).__name__}")
        if None in (parts := list(comparisons_in(each))):
            raise TypeError(f"{name} must be {_EXAMPLE}, or several joined by &; but it is {each}")
        if any(side.dtype.startswith("complex") for part in parts if part for side in part[:2]):
            raise TypeError(f"{name} compares complex numbers; compare their real and imaginary parts")
    return constraints


def refuse_constraints(algorithm: str) -> NoReturn:
    raise ValueError(
        f"{algorithm} cannot keep to constraints; use algo='newton', 'lm' or 'lbfgs', which take the full batch, "
        "or give simple limits as bounds="
    )


def label_of(place: int, constraint: Any) -> str:
    name = constraint.name if isinstance(constraint, AnyVariable) else None
    return f"constraints[{place}]" + (f" ({name!r})" if name else "")


def mere_limits(constraints: Sequence[Variable]) -> list[Variable]:
    """The shared variables that only ever stand alone, on one side of an inequality."""
    parts = [part for each in constraints for part in comparisons_in(each) if part]
    sides = [(unshuffled(side), part.is_equality) for part in parts for side in part[:2]]
    alone = {side: None for side, is_equal in sides if isinstance(side, SharedVariable) and not is_equal}
    elsewhere = set(walk([side for side, is_equal in sides if is_equal or side not in alone])[0])
    return [each for each in alone if each not in elsewhere]

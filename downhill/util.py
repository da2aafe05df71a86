"""Helpers for writing algorithms."""

from typing import Any

import click

from .helpers.printing import echo as echo
from .helpers.printing import log as log
from .interop import conventions_of
from .symbolic.graph.cache import leaves_of
from .symbolic.graph.hyperparameters import is_number, number
from .symbolic.graph.optimizer_state import State
from .symbolic.library import AnyVariable, Variable, config, is_float, is_sparse
from .symbolic.random.streams import implied_updates


def as_float(value: Any) -> Variable:
    """A number, an array or an expression as a symbolic ``floatX`` value.

    Numbers become shared variables, so another value needs no compilation. In an update rule each
    parameter sees them in its own dtype and at full precision.
    """
    if isinstance(value, AnyVariable):
        return value if is_float(value) else value.astype(config.floatX)
    return number(value, config.floatX)


def shared_like(param: Variable, suffix: str, init: Any = 0) -> Variable:
    """A new shared variable with the shape and dtype of ``param``, filled with ``init``."""
    return State.like(param, suffix, init)


def find_inputs_and_params(loss: Variable) -> tuple[list[Variable], list[Variable]]:
    """The inputs and the trainable shared variables behind ``loss``, each in order of creation."""
    leaves = leaves_of(loss)
    excluded = conventions_of([loss]).untrainable(loss).union(implied_updates([loss], ()))
    return list(leaves.inputs), [
        variable
        for variable in leaves.shared
        if is_float(variable) and not is_sparse(variable)
        if variable not in excluded and not is_number(variable)
    ]


def log_param(name: str, value: Any) -> None:
    """Print the value of one setting."""
    log("{} = {}", click.style(name, bold=True), value)

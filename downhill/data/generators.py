"""The state of NumPy's random generators as plain data."""

from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """The state of a generator; any other value as it is."""
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.bit_generator.state if isinstance(value, np.random.Generator) else value


def set_generator(generator: Any, state: dict[str, Any]) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def generator_kind(state: dict[str, Any]) -> str:
    return state["bit_generator"] + (" RandomState" if "gauss" in state else " Generator")

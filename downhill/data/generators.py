"""NumPy's random generators: making them, and their state as plain data."""

import numbers
from typing import Any

import numpy as np


class _NoSeed(np.random.bit_generator.ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = None) -> Any:
        return [0] * n_words


def random_state(seed: int) -> np.random.RandomState:
    """``RandomState(seed)``, which takes twenty times as long, as it first seeds itself from the system."""
    rng = np.random.RandomState(np.random.MT19937(_NoSeed()))  # type: ignore[arg-type]
    rng.seed(seed)
    return rng


def as_rng(rng: Any) -> np.random.RandomState | np.random.Generator:
    """A generator from a seed; with None, one seeded by NumPy's global generator."""
    if rng is None:
        rng = np.random.randint(2**32, dtype="uint32")
    if isinstance(rng, numbers.Integral):
        return random_state(int(rng))
    if not isinstance(rng, (np.random.RandomState, np.random.Generator)):
        raise TypeError(f"rng must be an integer, a RandomState or a Generator, not {rng!r}")
    return rng


def plain(value: Any) -> Any:
    """The state of a generator; any other value as it is."""
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    return value.bit_generator.state if isinstance(value, np.random.Generator) else value


def set_generator(generator: Any, state: dict[str, Any]) -> None:
    if state["bit_generator"] == "MT19937":  # It reads its key word by word, which is quicker from a list.
        state = state | {"state": state["state"] | {"key": state["state"]["key"].tolist()}}
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def generator_kind(state: dict[str, Any]) -> str:
    return state["bit_generator"] + (" RandomState" if "gauss" in state else " Generator")

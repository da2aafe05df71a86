"""What the options ``engine``, ``device`` and ``precision`` ask for."""

import importlib.util
import re
from typing import Any

from ..symbolic.library import IS_AESARA

CHOICES = ("auto", "native", "graph", "jax")
PRECISIONS = ("highest", "tensorfloat32", "bfloat16")
_DEVICE = re.compile(r"(cpu|gpu|cuda)(?::?(\d+))?")


def parse_device(device: Any) -> tuple[str | None, int]:
    """The platform and the number of a device."""
    if device is None:
        return None, 0
    if not isinstance(device, str) or not (match := _DEVICE.fullmatch(device.lower())):
        raise ValueError(f"device must be 'cpu', 'gpu', or 'gpu:1' for the second GPU, not {device!r}")
    return "cpu" if match[1] == "cpu" else "gpu", int(match[2] or 0)


def check_choice(engine: str, device: Any, precision: Any, mode: Any) -> None:
    if engine not in CHOICES:
        raise ValueError(f"engine must be one of {CHOICES}, not {engine!r}")
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {PRECISIONS}, not {precision!r}")
    is_on_graph = engine == "graph" or (engine == "auto" and mode is not None and parse_device(device)[0] != "gpu")
    if precision == "bfloat16" and is_on_graph:
        raise ValueError("precision='bfloat16' needs the native or the JAX engine; leave out engine='graph' and mode=")
    if parse_device(device)[0] == "gpu" and engine in ("native", "graph"):
        raise ValueError(f"engine={engine!r} runs on the CPU alone; leave it out to use device={device!r}")


def refuse_bfloat16(precision: Any, search: str) -> None:
    if precision == "bfloat16":
        raise ValueError(
            f"{search} compares losses to their last digits, of which precision='bfloat16' leaves about three; "
            "leave that out, or train with an update rule"
        )


def jax_device(device: Any) -> Any:
    """JAX's own object for a device, or a ``ValueError`` that says why there is none."""
    if IS_AESARA:
        raise ValueError(
            "training on a GPU or through JAX needs PyTensor: Aesara's translation to JAX is for releases of JAX "
            "and NumPy that are long gone; install downhill on Python 3.12 or later, which brings PyTensor"
        )
    if not all(map(importlib.util.find_spec, ("jax", "xxhash"))):
        raise ValueError(
            "training on a GPU or through JAX needs downhill's extra 'jax'; pip install '.[jax]' in a clone"
        )
    from .jax.devices import find_device

    return find_device(*parse_device(device))

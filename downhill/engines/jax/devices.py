"""Finds a device, and sets JAX up for it without touching the global settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend.core

# With a larger state and batch than this, the launches of kernels no longer set the pace.
_LAUNCH_BOUND_BYTES = 2**24


@dataclass
class Tuning:
    """The numbers are of operations: how long unrolling may make the body of a scan, and that of the loop."""

    unrolled_in_scan: int
    unrolled_in_loop: int
    most_updates: int
    compiler_options: dict[str, Any]

    def updates_unrolled(self, update: Any, byte_count: int) -> int:
        if byte_count > _LAUNCH_BOUND_BYTES:
            return 1
        return max(1, min(self.most_updates, self.unrolled_in_loop // _size(update.jaxpr)))


def _size(jaxpr: Any) -> int:
    inner = (jax.extend.core.jaxprs_in_params(each.params) for each in jaxpr.eqns)
    return sum(
        max(1, each.params.get("unroll", 1) * sum(map(_size, bodies))) for each, bodies in zip(jaxpr.eqns, inner)
    )


_CAPTURED = "FUSION,CUBLAS,CUBLASLT,CUDNN,CONVOLUTION,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,WHILE"
CPU = Tuning(0, 0, 1, {})
# The whole loop becomes one CUDA graph, in which independent kernels overlap. Otherwise the host launches each
# update, and waits for the loop's condition in between.
GPU = Tuning(
    1500,
    1500,
    8,
    {
        "xla_allow_excess_precision": False,  # Or a cast to a narrower float and back would not round.
        "xla_gpu_enable_command_buffer": _CAPTURED,
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    },
)


def tuning_for(device: Any) -> Tuning:
    return GPU if device.platform == "gpu" else CPU


def find_device(platform: str | None, number: int) -> Any:
    """A device of the platform, or of JAX's default one."""
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError as error:
        raise ValueError(
            f"JAX sees no {str(platform).upper()}; install JAX's build for yours, as with pip install 'jax[cuda13]', "
            "or leave out device="
        ) from error
    if number >= len(devices):
        raise ValueError(f"device='{platform}:{number}' does not exist; JAX sees {len(devices)}, counted from 0")
    return devices[number]


def free_bytes(device: Any) -> float:
    """What is left of the device's memory; the CPU states no limit."""
    usage = device.memory_stats()
    return usage["bytes_limit"] - usage["bytes_in_use"] if usage else float("inf")


def is_half_free(device: Any) -> bool:
    """Whether a device of limited memory has plenty left."""
    usage = device.memory_stats()
    return bool(usage) and 2 * usage["bytes_in_use"] < usage["bytes_limit"]


@contextmanager
def tracing(precision: str) -> Iterator[None]:
    """NumPy's rules for broadcasting and dtypes, whatever the user has set for their own JAX code."""
    with (
        jax.default_matmul_precision("highest" if precision == "bfloat16" else precision),  # Products ask for that.
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield

"""The target: the CPU that code is generated for."""

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """The first three are in LLVM's words. Emitters size their vectors and tiles by the other two."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int


@functools.cache
def host_target() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    # By the triple, since LLVM lists no features for Apple's CPUs.
    registers = 32 if vector_bytes == 64 or triple.startswith(("aarch64", "arm64")) else 16
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers)

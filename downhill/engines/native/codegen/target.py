"""The CPU that code is generated for."""

import llvmlite.binding as llvm

_features = llvm.get_host_cpu_features()

CPU = llvm.get_host_cpu_name()
FEATURES = _features.flatten()
VECTOR_BYTES = 64 if _features.get("avx512f") else 32 if _features.get("avx") else 16
REGISTERS = 32 if _features.get("avx512f") or _features.get("neon") else 16

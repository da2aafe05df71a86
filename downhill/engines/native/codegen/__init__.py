"""Writes kernels and the driver as LLVM source, for a target."""

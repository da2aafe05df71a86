"""Code generation: kernels and the driver as LLVM IR, for a target."""

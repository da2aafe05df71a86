"""The trust region of a small problem in native code, with a fit in each lane of a vector (SIMD)."""

"""SIMD math: elementwise functions over vectors."""

"""Transformations from primitives to primitives: batching, hoisting out of loops, and sparse rows."""

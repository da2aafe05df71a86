"""Rewrites of the library's graphs: numerically stable forms, and workarounds for its faults."""

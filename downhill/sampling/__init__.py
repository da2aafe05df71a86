"""PyMC models for nutpie's sampler."""

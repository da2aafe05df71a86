"""The primitives that every step is restated in, and their sizes."""

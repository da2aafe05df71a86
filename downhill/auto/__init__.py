"""Automatic choice of an algorithm and its options."""

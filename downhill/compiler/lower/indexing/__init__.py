"""Lowers indexing by slices, arrays and masks."""

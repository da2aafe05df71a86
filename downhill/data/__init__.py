"""Turns data as users hold it into batches that an engine can read."""

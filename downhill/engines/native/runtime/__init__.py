"""Loads machine code, and runs it on arrays and threads."""

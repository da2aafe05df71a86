"""Elementwise functions over vectors."""

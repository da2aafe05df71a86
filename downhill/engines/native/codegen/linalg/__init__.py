"""Emits factorizations and solves."""

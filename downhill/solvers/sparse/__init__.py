"""Sparse matrices: their structure, their values from a few products, and their factors."""

"""Restates the library's ops as primitives, with one file for each family of ops."""

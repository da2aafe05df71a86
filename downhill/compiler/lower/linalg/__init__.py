"""Lowers linear algebra."""

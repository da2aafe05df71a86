"""Searches of the full batch. Each is a ``Solver`` that reads the loss through an ``Evaluator``."""

"""Finds the cause of a failure or a likely slip in a graph, to tell the user."""

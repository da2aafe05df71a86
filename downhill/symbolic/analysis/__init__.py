"""Static analyses: what a graph proves about its shapes, rows, tables and squares."""

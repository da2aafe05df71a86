"""Linear algebra: factorizations and solves."""

"""Searches of the full batch, by L-BFGS and by least squares, and the fits that are built on them."""

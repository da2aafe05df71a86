"""The search of L-BFGS, in plain NumPy: rounds of SciPy's method, each in units that it has measured."""

"""Linear solvers: each turns the curvature at a point into a ``QuadraticModel`` for the trust region."""

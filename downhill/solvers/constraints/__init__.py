"""Constraints and kinks, which one method serves: sequential quadratic programming on piecewise linear rows."""

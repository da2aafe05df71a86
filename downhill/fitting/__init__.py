"""``fit``: a search from each start, and the standard errors at the lowest end."""

"""Small helpers that know nothing of graphs: locks, signals, warnings and caches."""

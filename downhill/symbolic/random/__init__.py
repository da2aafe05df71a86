"""Random draws as pure functions of a key, for every engine."""

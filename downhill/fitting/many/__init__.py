"""The parts of ``fit_each``: its data, the fits of one block, their errors, and its result."""

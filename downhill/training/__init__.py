"""The loop around an engine: epochs, validation, stopping, history, output and checkpoints."""

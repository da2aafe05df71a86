"""From primitives to kernels, stages, blocks of rows and memory."""

"""The JAX engine: PyTensor's translations of each op, inside one compiled loop over batches, on any device of JAX."""

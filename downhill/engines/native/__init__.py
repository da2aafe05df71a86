"""The native engine: it compiles a step to vector code, and runs whole epochs in one call.

``lower`` restates the graph in the primitives of ``ir``; ``fuse`` groups those into kernels; ``emit`` turns
each kernel into machine code. For the shapes of a batch, ``schedule`` arranges the kernels into stages that
run block by block, and the Numba function in ``driver`` walks that table for update after update.
"""

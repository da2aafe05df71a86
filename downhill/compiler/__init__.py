"""From a step to planned kernels: ``lower`` restates it in the primitives of ``ir``, and ``plan`` arranges those."""

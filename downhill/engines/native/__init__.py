"""The native engine: ``codegen`` writes kernels as vector code, and ``runtime`` runs whole epochs of them."""

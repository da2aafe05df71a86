"""Where programs import ``Dataset`` from. It is defined in ``data/dataset.py``."""

from .data.dataset import Dataset

__all__ = ["Dataset"]

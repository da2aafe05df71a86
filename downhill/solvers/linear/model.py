"""The quadratic model of the loss around a point, as the trust region sees it."""

from typing import Protocol

import numpy as np


class QuadraticModel(Protocol):
    """It is convex: negative curvature counts by its size. Steps are subtracted, and are zero for held weights."""

    newton: np.ndarray  # The step to its minimum.
    gain: float  # What that takes off the loss.
    is_singular: bool

    @property
    def way_down(self) -> np.ndarray | None:
        """A direction along which the true curvature is -1, if there is one. It may take a search to find."""

    def fall(self, step: np.ndarray) -> float:
        """What it expects ``step`` to take off the loss."""

    def damped(self, units: np.ndarray, radius: float, loose: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The best step of the ``loose`` weights, whose length times ``units`` is about ``radius`` or less.

        The other weights move as in ``step``.
        """

"""The two ways in which a step cannot be compiled."""


class Unsupported(Exception):
    """An engine cannot compute this step."""


class ShapeMismatch(Exception):
    """Shapes that the graph cannot combine."""

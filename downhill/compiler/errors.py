"""The two ways in which a step cannot be compiled."""


class Uncovered(Exception):
    """An engine cannot compute this step."""


class Misfit(Exception):
    """Shapes that the graph cannot combine."""

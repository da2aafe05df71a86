"""The IR printer: writes out primitives for people to read."""

from collections.abc import Iterator, Sequence

import numpy as np

from .nodes import Leaf, Node, Number, Store, in_order
from .sizes import Size, Symbol, formula


def primitives(stores: Sequence[Store], checks: Sequence[Node]) -> str:
    """One line for each node. No name of the user's appears, and no value but those in the code."""
    names: dict[Node, str] = {}
    roots = [*checks, *(node for store in stores for node in (store.value, store.target))]
    lines = list(_lines(roots, names))
    return "\n".join([*lines, *(f"{names[store.target]}[...] = {names[store.value]}" for store in stores)])


def _lines(roots: Sequence[Node], names: dict[Node, str]) -> Iterator[str]:
    for node in in_order(roots, names):
        if isinstance(node, Number):
            names[node] = repr(node.value)
            continue
        details = {key: value for key, value in vars(node).items() if key not in ("args", "shape", "dtype", "message")}
        yield from (f"    {line}" for line in _lines(list(_nodes_in(tuple(details.values()))), names))
        shown = [names[arg] for arg in node.args]
        shown += [f"{key}={text}" for key, value in details.items() if (text := _text(value, names))]
        names[node] = f"{'a' if isinstance(node, Leaf) else 'v'}{len(names)}"
        yield f"{names[node]}: {node.dtype}{_text(node.shape, names)} = {type(node).__name__}({', '.join(shown)})"


def _nodes_in(value: object) -> Iterator[Node]:
    """Those of a body."""
    if isinstance(value, Node):
        yield value
    elif isinstance(value, tuple):
        yield from (node for item in value for node in _nodes_in(item))


def _text(value: object, names: dict[Node, str]) -> str:
    match value:
        case Node():
            return names[value]
        case Size():
            return formula(value)
        case Symbol():
            return value.name
        case tuple():
            return f"[{', '.join(_text(item, names) for item in value)}]"
        case type():
            return value.__name__
    return "" if isinstance(value, np.ndarray) else repr(value)

"""Walking and rebuilding symbolic graphs."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from ..library import IS_AESARA, Apply, Constant, SharedVariable, Variable, module
from ..ops import op_name, producer


def walk(outputs: Iterable[Variable], stop: Container[Variable] = ()) -> tuple[list[Variable], list[Apply]]:
    """The leaves and the nodes behind ``outputs``, each node after those it reads."""
    leaves, nodes, seen = [], [], set()
    stack = [(output, False) for output in reversed(list(outputs))]
    while stack:
        variable, inputs_done = stack.pop()
        is_leaf = variable.owner is None or variable in stop
        item = variable if is_leaf else variable.owner
        if inputs_done:
            nodes.append(item)
        elif item not in seen:
            seen.add(item)
            if is_leaf:
                leaves.append(variable)
            else:
                stack.append((variable, True))
                stack.extend((each, False) for each in reversed(item.inputs))
    return leaves, nodes


def always_needed(outputs: Iterable[Variable], known: Container[Variable]) -> set[Variable]:
    """What is computed for ``outputs`` whichever branches are taken."""
    found: set[Variable] = set()
    stack = list(outputs)
    while stack:
        if (variable := stack.pop()) not in found and variable not in known:
            node = variable.owner
            found.update(node.outputs if node else [variable])
            stack += [] if node is None else node.inputs[:1] if op_name(node.op) == "IfElse" else node.inputs
    return found


def in_creation_order(variables: Iterable[Variable]) -> list[Variable]:
    return sorted(variables, key=lambda variable: int(variable.auto_name.rpartition("_")[2]))


def free_inputs(leaves: Iterable[Variable]) -> list[Variable]:
    return in_creation_order(leaf for leaf in leaves if not isinstance(leaf, (Constant, SharedVariable)))


def shared_leaves(leaves: Iterable[Variable]) -> list[Variable]:
    return in_creation_order(leaf for leaf in leaves if isinstance(leaf, SharedVariable))


def inner_constants(nodes: Iterable[Apply]) -> Iterator[Variable]:
    """The constants inside the ops that hold graphs, such as scans."""
    for node in nodes:
        leaves, inner = walk(getattr(node.op, "inner_outputs", ()))
        yield from (leaf for leaf in leaves if isinstance(leaf, Constant))
        yield from inner_constants(inner) if inner else ()


def label(variable: Variable, position: int) -> str:
    return variable.name or f"unnamed{position}"


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    improve: Callable[[Variable], Variable] | None = None,
    stop: Container[Variable] = (),
) -> list[Variable]:
    """Recompute ``outputs`` from replacements whose static shape or dtype may differ.

    Each node is made again, so that the new types spread, and ``improve`` may then swap its result.
    The libraries' ``clone_replace`` would keep the old types or break scans.
    """
    new = dict(replacements)
    for node in walk(outputs, stop)[1]:
        inputs = [new.get(old, old) for old in node.inputs]
        unchanged = all(now is old for now, old in zip(inputs, node.inputs))
        results = node.outputs if unchanged else remake(node, inputs)
        for old, result in zip(node.outputs, results):
            new.setdefault(old, improve(result) if improve else result)
    return [new.get(output, output) for output in outputs]


def remake(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """The outputs of the same op on other inputs, whose types may differ."""
    op = node.op
    if all(now.type == old.type for now, old in zip(inputs, node.inputs)):
        return node.clone_with_new_inputs(inputs).outputs
    if op_name(op) == "DimShuffle":  # Aesara's holds the broadcast pattern of its input.
        return [inputs[0].dimshuffle(op.new_order)]
    if hasattr(op, "build_inner_graph"):  # PyTensor's softmax and its kin are made for their input types.
        return op(*inputs, return_list=True)
    if op_name(op) == "Scan":  # Its inner graph was typed for the old broadcast patterns.
        inputs = [
            now if _pattern(now) == _pattern(old) else _typed_like(old, now) for now, old in zip(inputs, node.inputs)
        ]
    if IS_AESARA and op_name(op) == "OpFromGraph":  # Its `make_node` rebuilds the op if a shared input changes.
        return type(node)(op, inputs, [each.type() for each in node.outputs]).outputs
    if IS_AESARA and op_name(op) == "PermuteRowElements":  # Its `make_node` takes any variable for "inverse".
        inputs = [*inputs[:2], bool(inputs[2].data)]
    return op.make_node(*inputs).outputs


def _typed_like(old: Variable, now: Variable) -> Variable:
    """The libraries have no common op that forgets a length of one."""
    view = module("compile.ops").view_op
    return module("graph.basic").Apply(view, [now], [old.type.clone(dtype=now.dtype)()]).outputs[0]


def _pattern(variable: Variable) -> tuple[bool, ...] | None:
    return getattr(variable.type, "broadcastable", None)


def constant_scalar(variable: Variable) -> float | None:
    """The number in a one-element constant, seen through broadcasting, or None."""
    while producer(variable) == "DimShuffle":
        variable = variable.owner.inputs[0]
    if isinstance(variable, Constant) and getattr(variable.data, "size", 0) == 1:
        return variable.data.item()
    return None

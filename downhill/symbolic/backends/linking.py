"""What the library asks of a linker: the rewrites that its mode runs, and the graph behind a function's storage."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..graph import traversal
from ..graph.inner_graphs import graph_of, with_body
from ..graph.recursion_limit import deeply, depth_of, refuse_depth
from ..library import Apply, FunctionGraph, Mode, ScalarType, SharedVariable, Variable, is_random, module, undeprecated
from ..ops import Trait, has_trait, kind_of, producer
from ..random import streams
from ..rewrite.library_rewrites import BACK_END_REWRITES, FRAGILE_REWRITES, quick_building
from ..rewrite.named_axes import values_of
from ..rewrite.stabilize import stabilized
from .function_arguments import FunctionParts, is_array

Container: Any = module("link.basic").Container
_Linker: Any = module("link.basic").Linker
_GraphRewriter: Any = module("graph.rewriting.basic").GraphRewriter
_INNER_CHECKS = "downhill_inner_checks"

Cell = list[Any]  # The library keeps each value in a list of one.


class Linker(_Linker):
    """Its mode runs only the rewrites that a caller asks for by name, as PyMC does for its checks."""

    # The first selects the pass in which they are registered, and none of its members.
    required_rewrites = ("canonicalize_db", _INNER_CHECKS)
    incompatible_rewrites = (*BACK_END_REWRITES, *FRAGILE_REWRITES, "compile_inner_graph")

    def accept(self, fgraph: Any, no_recycling: Any = None, profile: Any = None) -> "Linker":
        linker = self.clone()
        linker.fgraph = fgraph
        return linker

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InnerChecks(_GraphRewriter):
    """Runs the mode's rewrites on each inner graph that has a check."""

    def apply(self, fgraph: Any) -> None:
        for node in filter(_holds_check, fgraph.toposort()):
            inner = graph_of(node.op)
            body = FunctionGraph(inner.inputs, inner.outputs, clone=True)
            module("compile.mode").get_default_mode().optimizer.rewrite(body)
            body = body.clone()
            if kind_of(node.op) == "Scan":
                results = with_body(node, body.inputs, body.outputs).outputs
            else:
                results = traversal.rebuild(body.outputs, dict(zip(body.inputs, node.inputs)))
            fgraph.replace_all(list(zip(node.outputs, results)), reason=_INNER_CHECKS)


def _holds_check(node: Apply) -> bool:
    inner = traversal.walk(node.op.inner_outputs)[1] if has_trait(node, Trait.HOLDS_GRAPH) else ()
    return any(kind_of(each.op) == "CheckAndRaise" or _holds_check(each) for each in inner)


def register_mode(name: str, linker: Linker) -> None:
    modes = module("compile.mode")
    query = module("graph.rewriting.db").RewriteDatabaseQuery
    modes.optdb.register(_INNER_CHECKS, _InnerChecks(), position=1.1, use_db_name_as_tag=False)
    modes.register_linker(name.lower(), linker)
    modes.register_mode(name, Mode(linker, query(linker.required_rewrites, exclude=linker.incompatible_rewrites)))


class LinkedGraph(NamedTuple):
    """Its shared variables use the function's own storage. Places count the outputs, and then the updates."""

    parts: FunctionParts
    cells: list[Cell]  # Of the inputs.
    places: list[int]  # Of the outputs.
    later_states: dict[int, tuple[Cell, int]]  # The generator from which each follows, and by how many draws.
    assigned: dict[int, Cell]  # The updates that are not among the parts'.


def linked_graph(fgraph: Any, storage: Sequence[Cell]) -> LinkedGraph:
    """Generators and other objects become shared variables, which is how the engine takes them."""
    refuse_depth(depth_of(traversal.walk(fgraph.outputs)[1]), "the function")
    with quick_building():
        leaves = [stand_in(*pair) for pair in zip(fgraph.inputs, storage)]
        outputs = traversal.rebuild(
            [values_of(_uncopied(each)) for each in fgraph.outputs], dict(zip(fgraph.inputs, leaves))
        )
        outputs = deeply(outputs, lambda: stabilized(streams.with_open_draws(outputs), {}, is_final=True))
    cell_of, targets = dict(zip(leaves, storage)), fgraph.update_mapping or {}
    graph = LinkedGraph(FunctionParts([], [], {}), [], [], {}, {})
    for place, output in enumerate(outputs):
        origin, draws = streams.origin_of(output) if is_random(output) else (None, 0)
        if place in targets:
            target = leaves[targets[place]]
            is_state = isinstance(fgraph.inputs[targets[place]], SharedVariable)
            if is_state and (origin is target or not is_random(target)):
                graph.parts.updates[target] = output
                continue
            graph.assigned[place] = cell_of[target]
        if origin in cell_of:
            graph.later_states[place] = cell_of[origin], draws
        else:
            graph.parts.outputs.append(output)
            graph.places.append(place)
    used = set(traversal.walk([*graph.parts.outputs, *graph.parts.updates.values()])[0])
    graph.parts.inputs.extend(each for each in traversal.free_inputs(leaves) if each in used)
    graph.cells.extend(map(cell_of.__getitem__, graph.parts.inputs))
    return graph


def _uncopied(output: Variable) -> Variable:
    """The library guards against aliases, and the engine's results are new as it is."""
    return _uncopied(output.owner.inputs[0]) if producer(output) in ("DeepCopyOp", "ViewOp") else output


def stand_in(leaf: Variable, cell: Cell) -> Variable:
    """A new leaf. Unless it is an array that is passed in, it is a shared variable whose value is in ``cell``."""
    container = Container(leaf.type, cell)
    if isinstance(leaf, SharedVariable):
        variable = leaf.clone()
        if leaf.container.storage is not cell:
            variable.container = container
        if leaf.default_update is not None:  # Those that apply are among the function's updates.
            undeprecated(setattr)(variable, "default_update", None)
        return variable
    if is_array(leaf) or isinstance(leaf.type, ScalarType):
        return leaf.type(leaf.name)
    return SharedVariable(type=leaf.type, value=None, strict=None, container=container, name=leaf.name)

"""Reductions out of a loop: the sum of a node over all steps, taken afterwards and without keeping its terms."""

from collections.abc import Container

from ..ir.elementwise import Fn
from ..ir.linalg_builder import swapped
from ..ir.loop import Motion
from ..ir.matmul import dot
from ..ir.nodes import Map, Matmul, Node, Paste, Reduce, Scatter, View
from ..ir.sizes import Symbol, count, symbols_of
from ..ir.views import view_of
from .vmap import Vmap, has_batch_rule, with_loop_order


class LoopSums:
    """The sums of ``linear`` nodes come from those of their arguments. The loop has made the ``known`` ones."""

    def __init__(self, batch: Vmap, linear: Container[Node], known: dict[Node, Node]) -> None:
        self._batch, self._linear, self._sums = batch, linear, known

    def summed(self, node: Node) -> Node:
        """The sum over all steps. That of a product or a scatter is one larger node of its kind."""
        if node not in self._sums:
            self._sums[node] = self._summed(node)
        return self._sums[node]

    def _summed(self, node: Node) -> Node:
        batch, build = self._batch, self._batch.build
        if not build.motion.moves(node, batch.step):
            return node if node.number == 0 else build.map(Fn.MULTIPLY, node, build.scalar(batch.length, node.dtype))
        if node in self._linear:
            return self._of_sums(node)
        match None if batch.kept(node) else node:
            case Scatter(function=Fn.ADD):
                args = [batch.each(arg) for arg in node.args]
                order = build.loop_order(args[:1], list(range(len(args[0].shape))))
                return build.add(Scatter(with_loop_order(build, args, order), node.shape, node.dtype, Fn.ADD))
            case Matmul(args=(a, b), factor_dtype=dtype) if len(node.shape) == 2:
                left, right = swapped(build, batch.each(a)), batch.each(b)
                order = [*build.loop_order([right], [0, 1]), 2]
                left, right = (build.arrange(each, order) for each in (left, right))
                left, right = (build.reshape(each, (count(each.shape[:2]), each.shape[2])) for each in (left, right))
                return dot(build, swapped(build, left), right, dtype)
            case Reduce(function=Fn.ADD, axes=axes):
                return build.cast(batch.reduced(Fn.ADD, node.args[0], [0, *(axis + 1 for axis in axes)]), node.dtype)
            case Map(function=Fn.MULTIPLY):
                return batch.reduced(Fn.ADD, node, [0])
        return build.reduce(Fn.ADD, batch.each(node), [0])

    def _of_sums(self, node: Node) -> Node:
        """A linear node, of the sums of its terms."""
        build = self._batch.build
        places = linear_places(build.motion, node, self._batch.step)
        args = [self.summed(arg) if place in places else arg for place, arg in enumerate(node.args)]
        match node:
            case View():
                return view_of(build, args[0], node.shape, node.offset, node.strides)
            case Map(function=function):
                return build.map(function, *args, dtype=node.dtype)
            case Paste(starts=starts):
                return build.paste(args[0], starts, args[1])
            case Reduce(axes=axes):
                return build.cast(build.reduce(Fn.ADD, args[0], axes), node.dtype)
            case Scatter():
                return build.add(Scatter(tuple(args), node.shape, node.dtype, Fn.ADD))
        assert isinstance(node, Matmul)
        return dot(build, args[0], args[1], node.factor_dtype)


def linear_places(motion: Motion, node: Node, step: Symbol) -> list[int]:
    """The arguments that can be summed over the steps in a node's place, if its others stay the same.

    A scan takes into its body whatever it is not handed, so the gradient of much that is outside it is in there too.
    """
    moving = [place for place, arg in enumerate(node.args) if motion.moves(arg, step)]
    match node:
        case View():
            return [] if step in symbols_of(node.offset) else [0]
        case Paste():
            return [0, 1] if has_batch_rule(motion, node, step) else []
        case Map(function=Fn.ADD | Fn.SUBTRACT | Fn.NEGATIVE | Fn.COPY):
            return list(range(len(node.args)))
        case Map(function=Fn.SWITCH):
            return [] if 0 in moving else [1, 2]
        case Map(function=Fn.MULTIPLY) | Matmul():
            return moving if len(moving) == 1 else []
        case Map(function=Fn.DIVIDE | Fn.CAST) | Reduce(function=Fn.ADD) | Scatter(function=Fn.ADD):
            return moving if moving == [0] and node.args[0].dtype.startswith("float") else []
    return []

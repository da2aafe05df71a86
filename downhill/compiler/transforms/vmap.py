"""Restates a node of a loop's body for all steps at once, so that it can run before or after the loop."""

from collections.abc import Callable, Sequence

from ..ir.builder import Builder
from ..ir.elementwise import Fn
from ..ir.linalg import OnStack
from ..ir.linalg_builder import on_stacks, swapped
from ..ir.loop import Motion
from ..ir.nodes import Check, Cumulate, Gather, Map, Node, Paste, Product, Reduce, Scatter, View, in_order, is_map
from ..ir.sizes import Dim, Symbol, along, count, size_of, symbols_of, typical
from ..ir.views import view_of
from ..lower.matmul import dot

_LEAST_PRODUCT_SIDE = 4


def has_form_for_all_steps(node: Node, step: Symbol) -> bool:
    if isinstance(node, Paste):
        return not any(step in symbols_of(start) for start in node.starts)
    return isinstance(node, (View, Map, Gather, Scatter, Reduce, Cumulate, Product, OnStack, Check))


def at_step(build: Builder, x: Node, step: Symbol) -> Node:
    """The entry of an array whose first axis is the steps."""
    return build.view(x.base, x.shape[1:], x.offset + size_of(step) * x.strides[0], x.strides[1:])


def entries(build: Builder, x: Node, start: Dim, length: Dim) -> Node:
    return build.view(x.base, (length, *x.shape[1:]), x.offset + start * x.strides[0], x.strides)


def flipped(build: Builder, x: Node) -> Node:
    return build.view(x.base, x.shape, x.offset + (x.shape[0] - 1) * x.strides[0], (-x.strides[0], *x.strides[1:]))


class AllSteps:
    """``kept`` gives the array of a node that stays in the loop, or None for one that is to be restated."""

    def __init__(self, build: Builder, step: Symbol, steps: Dim, kept: Callable[[Node], Node | None]) -> None:
        self.build, self.step, self.steps, self._kept = build, step, steps, kept
        self.done: dict[Node, Node] = {}
        self.sums: dict[Node, Node] = {}
        self.linear: set[Node] = set()  # The nodes whose sums are to come from those of their arguments.

    def __contains__(self, node: object) -> bool:
        """Whether the arguments of a node are of no concern."""
        assert isinstance(node, Node)
        if node not in self.done:
            if not self.build.motion.moves(node, self.step):
                self.done[node] = self.build.broadcast(node, (self.steps, *node.shape))
            elif (kept := self._kept(node)) is not None:
                self.done[node] = kept
        return node in self.done

    def each(self, node: Node) -> Node:
        """The values of a node, with the steps as a first axis."""
        for behind in in_order([node], self):
            restated = self.restated(behind)
            self.done[behind] = self.build.motion.recorded.get(restated, restated)
        return self.done[node]

    def restated(self, node: Node) -> Node:
        build = self.build
        if isinstance(node, View):
            return self._view(node)
        args = [self.each(arg) for arg in node.args]
        match node:
            case Map(function=function):
                return args[0] if function is Fn.COPY else build.map(function, *args, dtype=node.dtype)
            case Paste(starts=starts):
                return build.paste(args[0], (0, *starts), args[1])
            case Reduce(function=function, axes=axes):
                return build.cast(self._reduced(function, node.args[0], [axis + 1 for axis in axes]), node.dtype)
            case Cumulate(function=function, axis=axis):
                return build.cumulate(function, args[0], axis + 1)
            case Product():
                return self._product(*args)
            case OnStack(task=task):
                return on_stacks(build, task, *args)
            case Gather():
                order = build.loop_order(args[1:], list(range(len(node.shape) + 1)))
                args = [build.arrange(arg, [*order, *range(len(order), len(arg.shape))]) for arg in args]
                gathered = build.add(Gather(tuple(args), args[1].shape, node.dtype))
                return build.put_back(gathered, order)
        assert isinstance(node, Scatter)
        values, where, *indices = args
        where = build.view(
            where.base, where.shape, where.offset, (where.strides[0] + count(node.shape), *where.strides[1:])
        )
        return build.add(Scatter((values, where, *indices), (self.steps, *node.shape), node.dtype, node.function))

    def _view(self, view: View) -> Node:
        start, slope = along(view.offset, self.step)
        shape = (self.steps, *view.shape)
        if not self.build.motion.moves(view.base, self.step):
            return self.build.view(view.base, shape, start, (slope, *view.strides))
        return view_of(self.build, self.each(view.base), shape, start, (slope + count(view.base.shape), *view.strides))

    def _product(self, a: Node, b: Node) -> Node:
        build = self.build
        if len(a.shape) == 3 and a.strides[0] == 0 and b.strides[0] != 0:
            return swapped(build, self._product(swapped(build, b), swapped(build, a)))
        if len(a.shape) != 3 or b.strides[0] != 0:
            return dot(build, a, b, a.dtype)
        order = [*build.loop_order([a], [0, 1]), 2]  # The steps are more rows, in whichever order needs no copy.
        return build.arrange(dot(build, build.arrange(a, order), build.arrange(b, [1, 2]), a.dtype), order)

    def _reduced(self, function: Fn, terms: Node, axes: Sequence[int]) -> Node:
        """A product with a vector is a sum of an elementwise one. Over all steps it may be a product of matrices."""
        if function is Fn.ADD and is_map(terms.base, Fn.MULTIPLY) and terms.dtype.startswith("float"):
            a, b = [view_of(self.build, arg, terms.shape, terms.offset, terms.strides) for arg in terms.base.args]
            if (product := _contraction(self.build, self.each(a), self.each(b), axes)) is not None:
                return product
        return self.build.reduce(function, self.each(terms), axes)

    def summed(self, node: Node) -> Node:
        """The sum over all steps. That of a product or a scatter is one larger node of its kind."""
        if node not in self.sums:
            self.sums[node] = self._summed(node)
        return self.sums[node]

    def _summed(self, node: Node) -> Node:
        build = self.build
        if not build.motion.moves(node, self.step):
            return node if node.number == 0 else build.map(Fn.MULTIPLY, node, build.scalar(self.steps, node.dtype))
        if node in self.linear:
            return self._of_sums(node)
        match None if self._kept(node) else node:
            case Scatter(function=Fn.ADD):
                args = [self.each(arg) for arg in node.args]
                order = build.loop_order(args[:1], list(range(len(args[0].shape))))
                args = [build.arrange(arg, [*order, *range(len(order), len(arg.shape))]) for arg in args]
                return build.add(Scatter(tuple(args), node.shape, node.dtype, Fn.ADD))
            case Product(args=(a, b)) if len(node.shape) == 2:
                left, right = swapped(build, self.each(a)), self.each(b)
                order = [*build.loop_order([right], [0, 1]), 2]
                left, right = (build.arrange(each, order) for each in (left, right))
                left, right = (build.reshape(each, (count(each.shape[:2]), each.shape[2])) for each in (left, right))
                return dot(build, swapped(build, left), right, node.dtype)
            case Reduce(function=Fn.ADD, axes=axes):
                return build.cast(self._reduced(Fn.ADD, node.args[0], [0, *(axis + 1 for axis in axes)]), node.dtype)
            case Map(function=Fn.MULTIPLY):
                return self._reduced(Fn.ADD, node, [0])
        return build.reduce(Fn.ADD, self.each(node), [0])

    def _of_sums(self, node: Node) -> Node:
        """A linear node, of the sums of its terms."""
        build, places = self.build, linear_places(self.build.motion, node, self.step)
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
        return dot(build, args[0], args[1], node.dtype)


def linear_places(motion: Motion, node: Node, step: Symbol) -> list[int]:
    """The arguments that can be summed over the steps in a node's place, if its others stay the same.

    A scan takes into its body whatever it is not handed, so the gradient of much that is outside it is in there too.
    """
    moving = [place for place, arg in enumerate(node.args) if motion.moves(arg, step)]
    match node:
        case View():
            return [] if step in symbols_of(node.offset) else [0]
        case Paste():
            return [0, 1] if has_form_for_all_steps(node, step) else []
        case Map(function=Fn.ADD | Fn.SUBTRACT | Fn.NEGATIVE | Fn.COPY):
            return list(range(len(node.args)))
        case Map(function=Fn.SWITCH):
            return [] if 0 in moving else [1, 2]
        case Map(function=Fn.MULTIPLY) | Product():
            return moving if len(moving) == 1 else []
        case Map(function=Fn.DIVIDE | Fn.CAST) | Reduce(function=Fn.ADD) | Scatter(function=Fn.ADD):
            return moving if moving == [0] and node.args[0].dtype.startswith("float") else []
    return []


def _contraction(build: Builder, a: Node, b: Node, axes: Sequence[int]) -> Node | None:
    """The sum of ``a * b`` over some axes as a matrix product, if each other axis belongs to one of the two."""
    kept = [axis for axis in range(len(a.shape)) if axis not in axes]
    ours = build.loop_order([a], [axis for axis in kept if b.strides[axis] == 0])
    theirs = build.loop_order([b], [axis for axis in kept if b.strides[axis] != 0])
    rows, depth, columns = (count(a.shape[axis] for axis in group) for group in (ours, axes, theirs))
    if any(a.strides[axis] != 0 for axis in theirs) or min(typical(rows), typical(columns)) < _LEAST_PRODUCT_SIDE:
        return None
    summed = build.loop_order([a], list(axes))
    left = build.reshape(build.arrange(a, [*ours, *summed]), (rows, depth))
    right = build.reshape(build.arrange(b, [*summed, *theirs]), (depth, columns))
    product = build.reshape(dot(build, left, right, a.dtype), [a.shape[axis] for axis in (*ours, *theirs)])
    return build.put_back(product, [*ours, *theirs], kept)

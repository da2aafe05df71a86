"""What is known of ops is in one table, and an op that is entered there is known everywhere."""

import ast

import numpy as np
import pytest
from own_ops import Apply, Op
from support import NATIVE, ROOT, assert_engines_agree, only_pytensor, param

import downhill
from downhill.compiler.ir.elementwise import Fn
from downhill.compiler.lower import lowering
from downhill.compiler.lower.indexing.selection import read
from downhill.symbolic import ops
from downhill.symbolic import tensor as T
from downhill.symbolic.analysis.row_order import follow_rows
from downhill.symbolic.analysis.shapes import Lengths, Unknown
from downhill.symbolic.autodiff.jvp import push_forward
from downhill.symbolic.graph.traversal import walk
from downhill.symbolic.library import IS_BEFORE_3, Mode, linalg, module
from downhill.symbolic.ops import Trait
from downhill.symbolic.rewrite.sign_invariance import with_free_signs

X = np.random.default_rng(0).normal(size=(5, 4))
WEIGHTS = np.array([0.5, 1, 1, 0.5])
x = T.dmatrix("x")


class Trapezoid(Op):
    """The trapezoid rule along an axis of a matrix. It tells nothing of itself but its value and its gradient."""

    __props__ = ("axis",)

    def __init__(self, axis):
        self.axis = axis

    def make_node(self, values):
        return Apply(self, [values], [T.dvector()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].sum(self.axis) - inputs[0].take([0, -1], self.axis).sum(self.axis) / 2

    def pullback(self, inputs, outputs, gradients):
        weights = T.set_subtensor(T.ones((inputs[0].shape[self.axis],))[[0, -1]], 0.5)
        return [T.outer(gradients[0], weights) if self.axis else T.outer(weights, gradients[0])]

    if IS_BEFORE_3:
        L_op = pullback


def lower_trapezoid(low, node, values):
    build, (axis,) = low.build, ops.axes_of(node)
    ends = build.map(Fn.ADD, *(read(build, values, [*[slice(None)] * axis, end]) for end in (0, -1)))
    halves = build.map(Fn.MULTIPLY, ends, build.scalar(0.5, values.dtype))
    return build.map(Fn.SUBTRACT, build.reduce(Fn.ADD, values, [axis]), halves)


@pytest.fixture
def enter(monkeypatch):
    def add_entry_and_rule():
        monkeypatch.setitem(ops.TABLE, ops.class_name(Trapezoid), ops.entry(Trait.REDUCES, linear=ops.FIRST))
        monkeypatch.setitem(lowering.RULES, ops.class_name(Trapezoid), lower_trapezoid)

    return add_entry_and_rule


def test_a_new_op_is_native(enter):
    enter()
    assert_engines_agree([Trapezoid(0)(x), Trapezoid(1)(x)], {x: X})


def test_a_new_op_has_its_rows_followed(enter):
    def ordered_by(axis):
        return follow_rows({x: X.shape}, [0]).ordered_by([Trapezoid(axis)(x).sum()])

    assert ordered_by(1) is not None
    enter()
    assert ordered_by(1) is None and "Trapezoid" in ordered_by(0)


def test_a_new_op_has_its_shape_inferred(enter):
    with pytest.raises(Unknown):
        Lengths(lambda _: X.shape).shape(Trapezoid(1)(x))
    enter()
    assert [Lengths(lambda _: X.shape).shape(Trapezoid(axis)(x)) for axis in (0, 1)] == [(4,), (5,)]


def test_a_new_op_lets_signs_cancel(enter):
    def is_freed(axis):
        vectors = linalg("nlinalg").eigh(x)[1]
        nodes = walk(with_free_signs([Trapezoid(axis)(vectors) ** 2]))[1]
        return "downhill.AnyEigh" in [ops.core_producer(node.outputs[0]) for node in nodes]

    assert not is_freed(0)
    enter()
    assert is_freed(0) and not is_freed(1)


def test_a_new_op_has_its_squares_found(enter):
    def minimum():
        level = param(0)
        downhill.minimize(Trapezoid(1)((x - level) ** 2).sum(), X, algo="lm", **NATIVE)
        return level.get_value()

    with pytest.raises(ValueError, match="sum of squares"):
        minimum()
    enter()
    assert minimum() == pytest.approx((X @ WEIGHTS).sum() / 15, rel=1e-10)


def test_a_new_op_has_forward_derivatives(enter, monkeypatch):
    enter()
    monkeypatch.delattr(Trapezoid, "L_op" if IS_BEFORE_3 else "pullback")
    directions = np.random.default_rng(1).normal(size=(5, 4, 2))
    (tangent,) = push_forward([Trapezoid(1)(x**2)], {x: T.constant(directions)}, 2)
    expected = np.einsum("ij,ijk,j->ik", 2 * X, directions, WEIGHTS)
    np.testing.assert_allclose(downhill.function([x], tangent)(X), expected, rtol=1e-13)


# The traits are true of the ops.


def samples():
    yield from (x.T, x.copy(), x.flatten(), x[1:, ::2], x[[0, 0, 3]], T.specify_shape(x, (5, 4)), x.diagonal())
    yield from (x.repeat([1, 2, 0, 3], 1), T.broadcast_to(x, (2, 5, 4)), T.split(x, [1, 3], n_splits=2, axis=1)[1])
    yield from (x.sum(-1), x.max(0), x.argmax(1), x.cumsum(1), x.cumprod(1), T.sort(x, -1), T.argsort(x, 0), T.exp(x))
    yield from (T.join(-1, x, x), T.inc_subtensor(x[0], x[1]), T.set_subtensor(x[[0, 2]], x[:2]), T.second(x, x[0, 0]))
    yield from (x + x, x - x, x * x, x / (x + 9), -x, x.astype("int8"), T.switch(x > 0, x, 2 * x), x @ x.T, x.shape)
    yield from (linalg("slinalg").solve(x.T @ x, x.T), module("tensor.special").softmax(x, axis=0))
    if hasattr(T, "split_dims"):
        yield from (T.split_dims(x, (2, 2), axis=1), T.join_dims(x))


def run(node, arguments):
    inputs = [each.type() for each in node.inputs]
    outputs = node.clone_with_new_inputs(inputs).outputs
    return downhill.symbolic.function(inputs, outputs, mode=Mode("py", None), on_unused_input="ignore")(*arguments)


@pytest.mark.parametrize("result", list(samples()), ids=ops.core_producer)
def test_traits_hold(result):
    node, generator = result.owner, np.random.default_rng(2)
    given = downhill.symbolic.function([x], node.inputs, mode=Mode("py", None), on_unused_input="ignore")(X)
    first, value = given[0], run(node, given)[result.index]
    floats = [place for place, each in enumerate(node.inputs) if getattr(each.type, "dtype", "") == "float64"]
    used = [place for place in floats if node.inputs[place] in ops.value_inputs(node)]
    for places in [*([place] for place in floats), used]:
        steps = {place: generator.normal(size=given[place].shape) for place in places}
        a, b, c = (
            run(node, [each + t * steps[i] if i in steps else each for i, each in enumerate(given)])[result.index]
            for t in (-1, 0, 1)
        )
        if set(places).isdisjoint(used):
            np.testing.assert_array_equal(a, c)
        elif ops.is_linear_in(node, places) or not np.allclose(a, c):
            assert np.allclose(a + c, 2 * b) == ops.is_linear_in(node, places)
    assert ops.passes_through(node) == (np.array_equal(value, first) and ops.selects(node))
    if ops.selects(node):
        assert np.isin(value, first).all()
        assert ops.rearranges(node) == (sorted(value.flat) == sorted(first.flat))
    if ops.has_trait(node, Trait.REDUCES):
        assert value.shape == tuple(np.delete(first.shape, ops.axes_of(node)))


def test_accessors_agree_across_libraries():
    along = [T.join(-1, x, x), T.sort(x, -2), T.split(x, [1, 3], n_splits=2, axis=-1)[0], x.cumsum(-1), x.argmax(0)]
    assert [ops.axis_of(each.owner) for each in along] == [1, 0, 1, 1, 0]
    assert ops.operands(along[0].owner) == [x, x] and ops.axes_of(x.sum().owner) == (0, 1)
    assert [ops.producer(each) for each in (x / x, x // x, T.maximum(x, x), downhill.symbolic.sign(x))] == [
        "TrueDiv", "IntDiv", "Maximum", "Sign",
    ]  # fmt: skip


@only_pytensor
def test_squares_are_found_through_split_and_joined_axes():
    level = param(0)
    downhill.minimize(T.join_dims(T.split_dims((x - level) ** 2, (2, 2), axis=1)).sum(), X, algo="lm", **NATIVE)
    assert level.get_value() == pytest.approx(X.mean(), rel=1e-10)


# No other file keeps such knowledge.


def subclasses(base):
    return {each for child in base.__subclasses__() for each in (child, *subclasses(child))}


def strings_in(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def lists_of_ops(tree, names):
    """Three or more names in a set, list or tuple, unless they are keys of a registry, which all get one rule."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    keys = [call.args[0] for call in calls if getattr(call.func, "attr", None) == "fromkeys"]
    lists = (node for node in ast.walk(tree) if isinstance(node, (ast.Set, ast.List, ast.Tuple)) and node not in keys)
    return [node.lineno for node in lists if len(strings_in(node.elts) & names) >= 3]


@pytest.fixture(scope="module")
def sources():
    """All but the table, and Theano's names, which are what programs import."""
    paths = (path for path in (ROOT / "downhill").rglob("*.py") if path.name != "ops.py")
    return {
        str(path.relative_to(ROOT)): ast.parse(path.read_text(encoding="utf-8"))
        for path in paths
        if path.relative_to(ROOT).parts[1] != "theano"
    }


def test_only_the_table_lists_ops(sources):
    names = {*ops.TABLE, *map(ops.class_name, subclasses(Op))}
    assert lists_of_ops(ast.parse('is_view = name in ("Reshape", "DimShuffle", "Subtensor")'), names) == [1]
    found = [f"{path}:{line}" for path, tree in sources.items() for line in lists_of_ops(tree, names)]
    assert found == [], "give these ops a trait in symbolic/ops.py, and ask for that"


def test_only_the_table_spells_the_names_of_other_releases(sources):
    aliases = {alias for each in ops.TABLE.values() for alias in each.aliases}
    assert {path: found for path, tree in sources.items() if (found := strings_in(ast.walk(tree)) & aliases)} == {}

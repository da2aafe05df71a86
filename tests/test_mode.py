"""The mode "DOWNHILL": the library's own ``function`` on the native engine."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

from downhill.symbolic import config, random_stream, scan, shared, tensor
from downhill.symbolic.library import IS_AESARA, Mode, get_mode, module, root, undeprecated

needs_pytensor = pytest.mark.skipif(IS_AESARA, reason="only PyTensor has it")
GENERATOR = module("tensor.random.type").RandomGeneratorType()
In, Out = module("compile.io").In, module("compile.io").Out


def function(*arguments, **options):
    return undeprecated(root.function)(*arguments, mode="DOWNHILL", **options)


def normal(generator, size):
    """The next state, and the draw."""
    return undeprecated(module("tensor.random.basic").normal)(size=size, rng=generator).owner.outputs


def test_values_and_gradients_are_stable_and_new():
    x = tensor.dvector("x")
    loss = tensor.log(1 + tensor.exp(x)).sum()
    f = function([x], [loss, root.grad(loss, x), x, x])
    given = np.array([-2.0, 900.0])
    value, slope, same, again = f(given)
    np.testing.assert_allclose([value, *slope], [np.logaddexp(0, -2) + 900, 1 / (1 + np.exp(2)), 1], rtol=1e-14)
    assert same.tolist() == again.tolist() == given.tolist()
    assert not np.shares_memory(same, given) and not np.shares_memory(same, again)
    assert f(x=[0, 0, 0])[1].tolist() == [0.5] * 3 and slope[1] == 1


@pytest.mark.parametrize("spelling", ["mode", "linker", "including", "config"])
def test_every_spelling_of_the_mode(spelling):
    x, ours = tensor.dvector("x"), get_mode("DOWNHILL")
    modes = {"mode": ours, "linker": Mode("downhill", None), "including": ours.including("fast_run"), "config": None}
    with config.change_flags(**{"mode": ours} if spelling == "config" else {}):
        f = root.function([x], (x * x).sum(), mode=modes[spelling])
    assert f([1, 2]) == 5 and type(f.maker.linker).__name__ == "NativeLinker"


def test_updates_read_the_old_values_and_may_change_shapes():
    a, b, log, step = shared(1.0), shared(2.0), shared(np.zeros(0)), tensor.dscalar("step")
    f = function([step], a, updates={a: b + step, b: a, log: tensor.concatenate([log, [step]])})
    assert [f(10), f(20), f(30)] == [1, 12, 21]
    assert (a.get_value(), b.get_value(), log.get_value().tolist()) == (42, 21, [10, 20, 30])
    a.set_value(0.0)
    assert f(0) == 0


def test_a_failed_check_changes_nothing():
    total, x = shared(0.0), tensor.dscalar("x")
    f = function([x], updates={total: total + module("raise_op").Assert("too low")(x, x > 0)})
    f(2)
    with pytest.raises(AssertionError, match="too low"):
        f(-1)
    f(3)
    assert total.get_value() == 5


def test_in_and_out():
    x, total = tensor.dscalar("x"), tensor.dscalar("total")
    given = In(total, value=shared(1.0).container, update=total + x, implicit=True, shared=True)
    f = function([In(x, name="step", borrow=True), given], Out(total * 2, borrow=True))
    assert [f(1).item(), f(step=2).item(), f(0).item()] == [2, 4, 8]


def test_trusted_inputs_of_another_layout_are_converted():
    x = tensor.dmatrix("x")
    f = function([x], x.sum(axis=0))
    f.trust_input = True
    assert f(np.arange(6, dtype="int32").reshape(3, 2).T).tolist() == [1, 5, 9]


def test_scalars_lists_and_sparse_matrices():
    number, matrix = module("scalar").float64("number"), module("sparse").csc_matrix("matrix", "float64")
    lists = module("typed_list")
    items = lists.TypedListType(tensor.dvector().type)("items")
    outputs = [number * 2, module("sparse").dot(matrix, items[1]), lists.reverse(items), matrix.T]
    f = function([number, matrix, items], outputs)
    for scale in (1, 2):
        dense = scale * np.array([[0, 1.0], [2, 0]])
        twice, product, backwards, turned = f(
            1.5, scipy.sparse.csc_matrix(dense), [np.zeros(1), np.array([scale, 3.0])]
        )
        assert type(twice) is np.float64 and twice == 3 and product.tolist() == (dense @ [scale, 3]).tolist()
        assert [each.tolist() for each in backwards] == [[scale, 3], [0]] and (turned.toarray() == dense.T).all()


@needs_pytensor
def test_named_axes():
    named = module("xtensor")
    x = named.xtensor("x", dims=("a", "b"), dtype="float64")
    weights = named.type.xtensor_shared(np.array([1.0, 2.0]), dims=("a",))
    f = function([x], [(x * weights).sum("a"), x], updates={weights: weights + 1})
    assert [f(np.eye(2))[0].tolist() for _ in range(2)] == [[1, 2], [2, 3]]


def test_a_generator_as_input_and_output():
    generator = GENERATOR("generator")
    middle, first = normal(generator, 2000)
    last, second = normal(middle, 2000)
    f = function([generator], [last, first, second])
    start = np.random.default_rng(0)
    state, *draws = f(start)
    assert start.bit_generator.state == np.random.default_rng(0).bit_generator.state
    np.testing.assert_array_equal(f(start)[1:], draws)
    draws = np.array([*draws, *f(state)[1:]])
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws) - np.eye(4)).max() < 0.1


def test_a_shared_generator_moves_only_with_an_update():
    generator, other = shared(np.random.default_rng(1)), shared(np.random.default_rng(2))
    state, draw = normal(generator, 3)
    frozen, moving = function([], draw), function([], draw, updates={generator: state})
    first = frozen().tolist()
    assert first == frozen().tolist() == moving().tolist() != moving().tolist()
    other.set_value(np.random.default_rng(1))
    function([], updates={generator: other})()
    assert moving().tolist() == first and other.get_value().random() == np.random.default_rng(1).random()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_a_duplicate_goes_on_alone(duplicate):
    total = shared(0.0)
    f = function([], total, updates={total: total + undeprecated(random_stream(0).uniform)()})
    f()
    twin = duplicate(f)
    values = [f().item() for _ in range(3)]
    assert [twin().item() for _ in range(3)] == values and len(set(values)) == 3


def test_a_copy_with_other_shared_variables():
    total, other, x = shared(0.0), shared(10.0), tensor.dscalar("x")
    f = function([x], total + x, updates={total: total + x})
    swapped, still = f.copy(swap={total: other}), f.copy(delete_updates=True)
    assert [f(1), swapped(2), still(5), still(5), total.get_value(), other.get_value()] == [1, 12, 6, 6, 1, 12]


@pytest.mark.parametrize("outer", ["DOWNHILL", Mode("py", None)], ids=["native", "interpreted"])
def test_the_mode_of_a_scan(outer):
    x = tensor.dvector("x")
    totals, _ = scan(lambda each, total: total + each, x, [np.float64(0)], mode="DOWNHILL")
    assert root.function([x], totals, mode=outer)([1, 2, 3]).tolist() == [1, 3, 6]

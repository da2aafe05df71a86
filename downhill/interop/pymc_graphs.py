"""The log density of a PyMC model on all of its data, as a graph over shared variables."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from pymc.data import MinibatchOp
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import CheckParameterValue, replace_rvs_by_values

from ..symbolic.graph.inner_graphs import inlined
from ..symbolic.graph.scan_body import with_body_improved
from ..symbolic.graph.traversal import rebuild, remake, walk
from ..symbolic.library import Apply, Variable, shared, tensor
from ..symbolic.ops import kind_of, producer
from ..symbolic.rewrite.named_axes import with_plain_axes


def posterior_graph(model: Any, integrated: Sequence[Variable] = ()) -> tuple[list[Variable], Variable, list[Variable]]:
    """A new shared variable for each unconstrained value, and in terms of those the log density, without Jacobians,
    and the values of the free variables and then the deterministics.

    Variables that are to be ``integrated`` out on their unconstrained scale keep their Jacobians.
    """
    start, values = initial_point(model, {}), model.value_vars
    params = [shared(np.array(start[each.name], each.dtype), name=each.name, shape=each.type.shape) for each in values]
    outputs, stand_ins = _density_and_values(model), dict(zip(values, params))
    if moved := [each for each in integrated if model.rvs_to_transforms.get(each) is not None]:
        outputs[0] += model.logp(moved, jacobian=True) - model.logp(moved, jacobian=False)
    if "pymc.dims" in sys.modules:
        outputs, stand_ins = with_plain_axes(outputs, stand_ins), {}
    density, *named = rebuild(outputs, stand_ins, lambda each: without_checks(each, model.check_bounds))
    return params, density, named


def initial_point(model: Any, given: Any) -> dict[str, np.ndarray]:
    """The unconstrained values, by name, for a start that gives some of the free variables on their own scales."""
    if not isinstance(given, Mapping):
        raise ValueError(f"each start of a PyMC model must be a dict of its variables' values, not {given!r}")
    if unknown := [key for key in given if getattr(key, "name", key) not in [each.name for each in model.free_RVs]]:
        raise ValueError(f"a start names {unknown}, but the free variables are {model.free_RVs}")
    return make_initial_point_fn(model=model, overrides=dict(given))(0)


def without_checks(variable: Variable, checks_bounds: bool) -> Variable:
    """As when PyMC compiles: a parameter outside its domain gives a density of zero, which a mixture can bear."""
    op = variable.owner.op
    if producer(variable) == "Scan":
        return with_body_improved(variable, lambda each: without_checks(each, checks_bounds))
    if not isinstance(op, CheckParameterValue) or (checks_bounds and not op.can_be_replaced_by_ninf):
        return variable
    density, *conditions = variable.owner.inputs
    if not checks_bounds:
        return density
    return tensor.switch(tensor.all(conditions), density, np.array(-np.inf, variable.dtype))


def _density_and_values(model: Any) -> list[Variable]:
    named = [*model.free_RVs, *model.deterministics]
    nodes = walk([*model.rvs_to_values, *model.rvs_to_values.values(), *model.potentials, *named])[1]
    if not any(isinstance(node.op, MinibatchOp) for node in nodes):
        return [model.logp(jacobian=False), *model.replace_rvs_by_values(named)]
    # The rows are put in before the density is derived, since that folds the size of a batch into constants.
    with _naming_tied_shapes():
        new = _on_all_rows(nodes)

    def whole(variables: Iterable[Variable]) -> list[Variable]:
        return [new.get(each, each) for each in variables]

    if local := [each.name for each in model.free_RVs if new.get(each, each).type != each.type]:
        raise ValueError(
            f"the free variables {local} have a value for each row of a pm.Minibatch, and so none for a given row; "
            "give them one for each row of the data, and index them with a pm.Minibatch of the rows' numbers"
        )
    maps = {
        "rvs_to_values": dict(zip(whole(model.rvs_to_values), whole(model.rvs_to_values.values()))),
        "rvs_to_transforms": dict(zip(whole(model.rvs_to_transforms), model.rvs_to_transforms.values())),
    }
    with _naming_tied_shapes():
        terms = transformed_conditional_logp(whole(model.basic_RVs), jacobian=False, **maps)
    values = replace_rvs_by_values(whole([*named, *model.potentials]), **maps)
    return [tensor.add(*(term.sum() for term in (*terms, *values[len(named) :]))), *values[: len(named)]]


@contextmanager
def _naming_tied_shapes() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"fit uses all the rows of a pm.Minibatch, and the model does not admit them ({error}); "
            "leave out any shape that is tied to batch_size, or build the model on the data itself"
        ) from error


def _on_all_rows(nodes: Sequence[Apply]) -> dict[Variable, Variable]:
    """What each variable behind which there is a minibatch becomes with the whole data in its place."""
    new: dict[Variable, Variable] = {}
    for node in nodes:
        op, inputs = node.op, [new.get(each, each) for each in node.inputs]
        if isinstance(op, MinibatchOp):  # Copies, as two observed variables cannot have one value.
            results = [each.copy() for each in inputs[:-1]]
        elif inputs == node.inputs:
            continue
        elif kind_of(op) == "OpFromGraph":  # Its inner graph is typed for a batch.
            results = inlined(node, inputs)
            if isinstance(op, MeasurableOp) and not getattr(op, "inline_logprob", False):
                # Its density follows from the op and its inputs, and takes the graph's place.
                results = type(node)(op, inputs, [each.type() for each in results]).outputs
        else:
            results = remake(node, inputs)
        new.update(zip(node.outputs, results))
    return new

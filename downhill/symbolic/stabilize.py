"""Replaces formulas that overflow with equal ones that do not, before they are differentiated.

The libraries do this after differentiating, when some patterns no longer match. Running their rewrites
first is no remedy: those also remove ``zero_grad``, ``grad_clip`` and their kin.
"""

from collections.abc import Callable

from .graphs import constant_scalar
from .library import Variable, is_float, module, producer, tensor
from .nnet import categorical_crossentropy, log_softmax, softmax

Rule = Callable[[Variable], Variable | None]

# These pick or rearrange the elements of their first input, so an elementwise function commutes with them.
_SELECTIONS = {
    "AdvancedSubtensor",
    "AdvancedSubtensor1",
    "DimShuffle",
    "JoinDims",
    "Reshape",
    "SpecifyShape",
    "SplitDims",
    "Subtensor",
}


def stabilize(variable: Variable) -> Variable:
    """A stable form of the last operation behind ``variable``, or the variable itself."""
    rule = _RULES.get(producer(variable) or "")
    stable = rule(*variable.owner.inputs) if rule else None
    return variable if stable is None else stable.astype(variable.dtype)


def _argument(variable: Variable | None, name: str) -> Variable | None:
    return variable.owner.inputs[0] if variable is not None and producer(variable) == name else None


def _added_to_one(variable: Variable) -> Variable | None:
    if producer(variable) == "Add" and len(variable.owner.inputs) == 2:
        first, second = variable.owner.inputs
        return second if constant_scalar(first) == 1 else first if constant_scalar(second) == 1 else None
    return None


def _taken_from_one(variable: Variable) -> Variable | None:
    first = _argument(variable, "Sub")
    return variable.owner.inputs[1] if first is not None and constant_scalar(first) == 1 else None


def _under_selections(rule: Rule, variable: Variable) -> Variable | None:
    if producer(variable) not in _SELECTIONS:
        return rule(variable)
    source, *indices = variable.owner.inputs
    inner = _under_selections(rule, source)
    return None if inner is None else variable.owner.op(inner, *indices)


def _log_sum_exp(x: Variable, axis: tuple[int, ...] | None) -> Variable:
    peak = x.max(axis=axis, keepdims=True)
    shift = module("gradient").disconnected_grad(tensor.switch(tensor.isinf(peak), 0, peak))
    return tensor.log(tensor.exp(x - shift).sum(axis=axis)) + shift.sum(axis=axis)


def _log_of(x: Variable) -> Variable | None:
    kind = producer(x)
    if kind == "Softmax":
        return log_softmax(x.owner.inputs[0], x.owner.op.axis)
    if kind == "Sigmoid":
        return -tensor.softplus(-x.owner.inputs[0].astype(x.dtype))
    if kind == "Exp":
        return x.owner.inputs[0].astype(x.dtype)
    if (exponent := _argument(_argument(x, "Sum"), "Exp")) is not None and is_float(exponent):
        return _log_sum_exp(exponent, x.owner.op.axis)
    if (excess := _added_to_one(x)) is not None:
        return _log1p(excess)
    if (shortfall := _taken_from_one(x)) is not None:
        return _under_selections(_log_of_complement, shortfall)
    return None


def _log_of_complement(x: Variable) -> Variable | None:
    logit = _argument(x, "Sigmoid")
    return None if logit is None else -tensor.softplus(logit)


def _log1p(x: Variable) -> Variable | None:
    if (exponent := _argument(x, "Exp")) is not None:
        return tensor.softplus(exponent)
    negated = _argument(x, "Neg")
    return None if negated is None else _under_selections(_log_of_complement, negated)


def _ratio(top: Variable, bottom: Variable) -> Variable | None:
    exponent = _argument(_added_to_one(bottom), "Exp")
    numerator = _argument(top, "Exp")
    if exponent is not None and is_float(exponent):
        if constant_scalar(top) == 1:
            return tensor.sigmoid(-exponent)
        if numerator is exponent:
            return tensor.sigmoid(exponent)
    total = _argument(bottom, "DimShuffle")
    if numerator is not None and _argument(_argument(total, "Sum"), "Exp") is numerator:
        order = bottom.owner.op.new_order
        axes = [axis for axis, source in enumerate(order) if source == "x"]
        kept = [source for source in order if source != "x"]
        if len(axes) == 1 and tuple(axes) == bottom.owner.inputs[0].owner.op.axis and kept == sorted(kept):
            return softmax(numerator, axes[0])
    return None


def _label_crossentropy(probabilities: Variable, labels: Variable) -> Variable:
    logarithm = categorical_crossentropy(probabilities, labels).owner.inputs[0]
    return -stabilize(logarithm)


_RULES: dict[str, Callable[..., Variable | None]] = {
    "CrossentropyCategorical1Hot": _label_crossentropy,
    "Log": lambda x: _under_selections(_log_of, x),
    "Log1p": _log1p,
    "TrueDiv": _ratio,
    "TrueDivide": _ratio,
}

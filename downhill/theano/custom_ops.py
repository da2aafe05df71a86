"""The base classes of a program's own ops, with the methods that Theano called."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..symbolic.library import module
from .stand_ins import stand_in

_Op, _scalar = module("graph.op").Op, module("scalar.basic")


def _adapt_subclass(cls: Any) -> None:
    """Some releases pass the whole graph to ``infer_shape``, and the latest warn of ``grad`` and ``L_op``."""
    own = vars(cls)
    if (infer := own.get("infer_shape")) and len(inspect.signature(infer).parameters) == 3:
        cls.infer_shape = lambda self, *arguments: infer(self, *arguments[-2:])
    if hasattr(_Op, "pullback") and "pullback" not in own:
        if "L_op" in own:
            cls.pullback = own["L_op"]
        elif "grad" in own:
            cls.pullback = lambda self, inputs, outputs, gradients: self.grad(inputs, gradients)


def _init_scalar_op(self: Any, output_types_preference: Any = None, name: str | None = None) -> None:
    self.output_types_preference, self.name = output_types_preference, name


def _resolve_dtypes(self: Any, input_dtypes: Sequence[Any]) -> tuple[Sequence[str], Sequence[str]]:
    dtypes = _scalar.resolve_weak_dtypes(input_dtypes)
    choose = getattr(self, "output_types_preference", None) or _upcast_out
    return dtypes, tuple(each.dtype for each in choose(*map(_scalar.get_scalar_type, dtypes)))


def _upcast_out(*types: Any) -> list[Any]:
    return [_scalar.get_scalar_type(_scalar.upcast(*(each.dtype for each in types)))]


def _specific_out(*spec: Any) -> Callable[..., Sequence[Any]]:
    return lambda *types: spec


OP = dict.fromkeys(["Op", "PureOp"], stand_in(_Op, __init_subclass__=classmethod(_adapt_subclass)))
SCALAR_OPS: dict[str, Any] = {}
if hasattr(_scalar.ScalarOp, "resolve_dtypes"):  # From PyTensor 3.4 an op is not given a function for its dtypes.
    SCALAR_OPS = {
        **{
            name: stand_in(getattr(_scalar, name), __init__=_init_scalar_op, resolve_dtypes=_resolve_dtypes)
            for name in ("ScalarOp", "UnaryScalarOp", "BinaryScalarOp")
        },
        **dict.fromkeys(["same_out", "same_out_nobool", "same_out_nocomplex", "same_out_float_only"], _upcast_out),
        **dict.fromkeys(["upcast_out", "upcast_out_nobool", "upcast_out_no_complex"], _upcast_out),
        **dict.fromkeys(["float_out", "float_out_nocomplex", "upgrade_to_float64"], _specific_out(_scalar.float64)),
        **dict.fromkeys(["int_out", "int_out_nocomplex"], _specific_out(_scalar.int64)),
        "specific_out": _specific_out,
        "upgrade_to_float_no_complex": _scalar.upgrade_to_float,
    }

"""The names of ``nlinalg`` and ``slinalg`` that the libraries dropped or changed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..symbolic.library import IS_AESARA, IS_BEFORE_3, Constant, Variable, linalg, module, tensor, undeprecated
from .tensor import DIAGONALS

_numpy_like, _scipy_like = linalg("nlinalg"), linalg("slinalg")
_STRUCTURES = ("general", "symmetric", "hermitian", "banded", "diagonal", "toeplitz")
_TRIANGLES = ("lower_triangular", "upper_triangular")


def _solver(
    A_structure: str = "general", lower: bool = False, overwrite_A: bool = False, overwrite_b: bool = False
) -> Callable[..., Variable]:
    """Theano reads one triangle where the structure is triangular, and otherwise the whole matrix."""
    if A_structure in _TRIANGLES:
        return partial(_scipy_like.solve_triangular, lower=A_structure == "lower_triangular")
    if A_structure not in _STRUCTURES:
        raise ValueError(f"A_structure must be one of {_STRUCTURES + _TRIANGLES}, not {A_structure!r}")
    return _scipy_like.solve


def _factorizer(lower: bool = True, on_error: str = "raise") -> Callable[..., Variable]:
    if IS_AESARA:
        return _scipy_like.Cholesky(lower=lower, on_error=on_error)
    return partial(undeprecated(_scipy_like.cholesky), lower=lower, on_error=on_error)


def _eigh(a: Any, UPLO: str = "L") -> list[Variable]:
    if UPLO not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    return _numpy_like.eigh(a, UPLO) if IS_BEFORE_3 else _numpy_like.eigh(a, lower=UPLO == "L")


def _eigvalsh(a: Any, b: Any, lower: bool = True) -> Variable:
    if isinstance(b, Constant) and b.data is None:
        return _eigh(a, "L" if lower else "U")[0]
    return undeprecated(_scipy_like.eigvalsh)(a, b, lower=lower)


def _eig(x: Any) -> list[Variable]:
    """Theano's results have the dtype of the matrix."""
    x = tensor.as_tensor_variable(x)
    return [each if each.dtype == x.dtype else tensor.real(each) for each in _numpy_like.eig(x)]


def _qr(a: Any, mode: str = "reduced") -> Any:
    """The modes are NumPy's, whose ``'r'`` is the reduced factor; PyTensor's is SciPy's full one."""
    qr = (_numpy_like if IS_AESARA else _scipy_like).qr
    return qr(a, "reduced")[1] if mode == "r" else qr(a, mode)


NLINALG = {
    **DIAGONALS,
    "alloc_diag": tensor.diag,
    "diag": lambda x: tensor.diag(x),
    "eig": _eig,
    "Eigh": lambda UPLO="L": partial(_eigh, UPLO=UPLO),
    "eigh": _eigh,
    "extract_diag": tensor.diagonal,
    "lstsq": lambda: _numpy_like.lstsq,
    "matrix_inverse": module("tensor.linalg").inv,
    "MatrixPinv": lambda: _numpy_like.pinv,
    "qr": _qr,
    **dict.fromkeys(["QRFull", "QRIncomplete"], lambda mode: partial(_qr, mode=mode)),
    "trace": lambda X: tensor.diagonal(X).sum(),
}
SLINALG = {
    "Cholesky": _factorizer,
    "cholesky": _factorizer(),
    "eigvalsh": _eigvalsh,
    "Solve": _solver,
    **{f"solve_{structure}": _solver(structure) for structure in ("symmetric", *_TRIANGLES)},
}

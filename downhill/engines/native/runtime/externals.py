"""Scalar functions of SciPy that kernels call, for those that neither they nor the C library have."""

import ctypes
import re
from collections.abc import Iterator

PREFIX = "downhill_scipy_"
_REAL_SIGNATURE = rb"double \((double, )+int __pyx_skip_dispatch\)"


def needed_by(machine_code: bytes) -> Iterator[tuple[str, int]]:
    """The symbol and the address of each function that an object file refers to."""
    for name in set(re.findall(rb"%b([a-z0-9_]+)" % PREFIX.encode(), machine_code)):
        yield PREFIX + name.decode(), _address(name.decode())


def _address(name: str) -> int:
    from scipy.special import cython_special

    signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    (capsule,) = (
        capsule
        for key, capsule in cython_special.__pyx_capi__.items()
        if re.fullmatch(rf"(__pyx_fuse_\d+)?{name}", key) and re.fullmatch(_REAL_SIGNATURE, signature_of(capsule))
    )
    return pointer_in(capsule, signature_of(capsule))

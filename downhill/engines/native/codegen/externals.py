"""External symbols in SciPy: LAPACK, and the scalar functions that neither kernels nor the C library have."""

import ctypes
import re
from collections.abc import Iterator

PREFIX, LAPACK_PREFIX = "downhill_scipy_", "downhill_lapack_"
_REAL_SIGNATURE = rb"double \((double, )+int __pyx_skip_dispatch\)"
_LAPACK_SIGNATURE = rb"void \(((char|int|float|double|\w+cython_lapack_[sd]) \*, )+int \*\)"
_signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def needed_by(machine_code: bytes) -> Iterator[tuple[str, int]]:
    """The symbol and the address of each function that an object file refers to."""
    for prefix, find in ((PREFIX, _special_function), (LAPACK_PREFIX, _lapack_routine)):
        for name in set(re.findall(rb"%b([a-z0-9_]+)" % prefix.encode(), machine_code)):
            capsule = find(name.decode())
            yield prefix + name.decode(), _pointer_in(capsule, _signature_of(capsule))


def _lapack_routine(name: str) -> object:
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    if not re.fullmatch(_LAPACK_SIGNATURE, signature := _signature_of(capsule)):
        raise RuntimeError(
            f"the native engine calls LAPACK with 32-bit integers, but this SciPy's {name} is {signature.decode()}; "
            "install a SciPy that was built without ILP64, such as PyPI's, or pass engine='graph'"
        )
    return capsule


def _special_function(name: str) -> object:
    from scipy.special import cython_special

    (capsule,) = (
        capsule
        for key, capsule in cython_special.__pyx_capi__.items()
        if re.fullmatch(rf"(__pyx_fuse_\d+)?{name}", key) and re.fullmatch(_REAL_SIGNATURE, _signature_of(capsule))
    )
    return capsule

"""The BLAS and LAPACK that the native engine finds."""

import ctypes

import pytest
import threadpoolctl
from scipy.linalg import cython_lapack

from downhill.engines.native.codegen.externals import LAPACK_PREFIX, needed_by
from downhill.helpers.blas import one_blas_thread

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@pytest.mark.parametrize("integer", ["int64_t", "long", "__pyx_t_5scipy_6linalg_13cython_lapack_blas_int"])
def test_lapack_with_wide_integers_is_never_called(integer, monkeypatch):
    symbol = f"{LAPACK_PREFIX}dgetrf"
    ((found, address),) = needed_by(symbol.encode())
    assert found == symbol
    signature = "void (I *, I *, __pyx_t_5scipy_6linalg_13cython_lapack_d *, I *, I *, I *)".replace("I", integer)
    name = signature.encode()  # The capsule only borrows it.
    monkeypatch.setitem(cython_lapack.__pyx_capi__, "dgetrf", new_capsule(address, name, None))
    with pytest.raises(RuntimeError, match="32-bit integers"):
        list(needed_by(symbol.encode()))


def test_blas_is_found_and_kept_to_one_thread():
    def counts():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        with one_blas_thread():
            assert counts() == {1}
        assert counts() == {2}

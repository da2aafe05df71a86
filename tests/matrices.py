"""Linear algebra under the same names on both libraries."""

from downhill.symbolic.library import IS_AESARA, IS_BEFORE_3, linalg

N, S = linalg("nlinalg"), linalg("slinalg")
inverse, qr = N.matrix_inverse, (N if IS_AESARA else S).qr


def eigh(a, lower=True):
    return N.eigh(a, "L" if lower else "U") if IS_BEFORE_3 else N.eigh(a, lower=lower)


def cholesky(a, lower=True):
    return S.Cholesky(lower=lower)(a) if IS_AESARA else S.cholesky(a, lower=lower)

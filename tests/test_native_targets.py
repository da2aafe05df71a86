"""Code for other CPUs: run where this one can, and otherwise only compiled."""

import os
import struct

import llvmlite.binding as llvm
import numpy as np
import pytest
import scipy.sparse
from matrices import N
from support import NATIVE, only_pytensor, param
from targets import FOREIGN, RUNNABLE, generate_for

import downhill
from downhill.compiler import program
from downhill.compiler.plan.kernels import Code, Gemm
from downhill.engines.native.codegen.driver import emit_driver
from downhill.engines.native.codegen.emitters import emit
from downhill.engines.native.runtime import jit
from downhill.symbolic import conv2d, log_softmax, pool_2d, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.theano.random_streams import RandomStreams

X, LABELS, SPARSE = T.fmatrix("x"), T.lvector("labels"), module("sparse").csr_matrix("sparse", "float64")
DATA = {X: np.ones((6, 20), "float32"), LABELS: np.arange(6) % 3, SPARSE: scipy.sparse.eye(6, 20, format="csr")}


def weights(*shape, dtype="float32"):
    return param(np.full(shape, 0.5), dtype=dtype)


def functions(x):
    return T.erf(x) + T.sin(x) + T.gammainc(x, 2.5) + T.tan(x) + T.round(x) * (x * 9).astype("int32") // 2 + x**x


def recurrence(x, w):
    return scan(lambda row, state: T.tanh(row + w * state), sequences=x, outputs_info=T.zeros_like(x[0]))[0]


def orders(x):
    return (T.sort(x[x > 0]) * T.extra_ops.searchsorted(x, x)).sum()


def matrices(*sides):
    total = 0
    for a in (weights(side, side, dtype="float64") + np.eye(side) for side in sides):
        total += N.det(a) + N.eigh(a)[0][-1] + N.eigh(a)[1].sum()
    return total


# Together they must have a kernel of every kind.
LOSSES = {
    "products and labels": lambda: log_softmax(T.tanh(X @ weights(20, 3)))[T.arange(LABELS.shape[0]), LABELS].sum(),
    "a narrow product": lambda: T.tanh(weights(40, 48) ** 2 @ weights(48, 3)).sum(),
    "a table and windows": lambda: T.cumsum(T.concatenate([weights(3, 5)[LABELS], X], 1), 0).max(),
    "functions and noise": lambda: (functions(weights(20, dtype="float64")) * RandomStreams(0).normal((20,))).sum(),
    "sparse rows": lambda: (module("sparse").structured_dot(SPARSE, weights(20, 3, dtype="float64")) ** 2).sum(),
    "a recurrence": lambda: recurrence(X, weights(20)).sum(),
    "matrices": lambda: matrices(2, 9, 300),
    "a large table": lambda: (weights(900, 8)[LABELS] ** 2).sum(),
    "orders and calls": lambda: orders(X[:, 0] * weights(dtype="float64")),
    "a convolution": lambda: pool_2d(conv2d(X.reshape((-1, 1, 4, 5)), weights(130, 1, 2, 2)), (2, 2), True).sum(),
    "many channels": lambda: conv2d(weights(2, 20, 8, 8), weights(20, 20, 3, 3)).sum(),
}


@pytest.fixture(scope="module")
def kernels():
    codes, kernel_address = {}, jit.kernel_address
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "_programs", program.LRUCache(32))
        patch.setattr(jit, "kernel_address", lambda code: codes.setdefault(code, kernel_address(code)))
        for build in LOSSES.values():
            next(downhill.SGD(build(), inputs=list(DATA)).iterate([list(DATA.values())], **NATIVE))
        downhill.fit_each(((T.fvector() - weights()) ** 2).sum(), DATA[X])
    return list(codes)


def kinds_of(base):
    return {kind for each in base.__subclasses__() for kind in kinds_of(each) or [each]}


@only_pytensor  # Aesara has no loops over scalars.
def test_losses_have_every_kind_of_kernel(kernels):
    assert {type(each) for each in kernels} == {Gemm, *kinds_of(Code)}


def cpu_of(machine_code):
    """From the header of an ELF or a Mach-O file."""
    if machine_code.startswith(b"\x7fELF"):
        return "ELF", {62: "x86_64", 183: "aarch64"}[struct.unpack_from("<H", machine_code, 18)[0]]
    assert machine_code.startswith(b"\xcf\xfa\xed\xfe")
    return "Mach-O", {0x1000007: "x86_64", 0x100000C: "arm64"}[struct.unpack_from("<I", machine_code, 4)[0]]


@pytest.mark.skipif(os.name == "nt", reason="llvmlite makes only ELF files there")
@pytest.mark.parametrize("name", FOREIGN)
def test_kernels_and_the_driver_compile(name, kernels):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = FOREIGN[name]
    expected = "Mach-O" if "apple" in target.triple else "ELF", target.triple.partition("-")[0]
    # Each target takes one of each kind, and its turn of the others.
    chosen = {*{type(each): each for each in kernels}.values(), *kernels[list(FOREIGN).index(name) :: len(FOREIGN)]}
    for assembly in [emit_driver("driver", target), *(emit(each, "kernel", target) for each in chosen)]:
        assert cpu_of(jit.object_code(assembly, target)) == expected


def test_each_target_gets_code_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("DOWNHILL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_addresses", {})
    written, object_code = [], jit.object_code
    monkeypatch.setattr(jit, "object_code", lambda *args: written.append(args[0]) or object_code(*args))
    for target in RUNNABLE:
        written.clear()
        generate_for(target, monkeypatch)
        downhill.minimize((weights(99) ** 2).sum(), algo="sgd", max_updates=1, **NATIVE)
        assert f"<{target.vector_bytes // 4} x float>" in "".join(written)
        assert f"<{target.vector_bytes // 2} x float>" not in "".join(written)

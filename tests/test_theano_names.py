"""Theano's names, and programs that use them."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from support import JAX, bowl, by_library, run_python

import downhill
from downhill.symbolic import NAME, tensor
from downhill.theano.table import MODULES

A = np.array([[1.0, -2, 0.5], [-0.25, 4, 3]])
P = scipy.special.softmax(A, axis=1)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def theano():
    downhill.use_theano_names()
    return importlib.import_module("theano")


MEANINGS = {
    "softmax": (lambda T, a: T.nnet.softmax(a), P),
    "softmax of a vector": (lambda T, a: T.nnet.softmax(a[0]), P[:1]),
    "logsoftmax": (lambda T, a: T.nnet.logsoftmax(a), np.log(P)),
    "sigmoid": (lambda T, a: T.nnet.sigmoid(a) + T.nnet.softplus(a), 1 / (1 + np.exp(-A)) + np.log1p(np.exp(A))),
    "relu": (lambda T, a: T.nnet.relu(a) + T.nnet.relu(a, 0.1), np.where(A > 0, 2 * A, 0.1 * A)),
    "elu": (lambda T, a: T.nnet.elu(a), np.where(A > 0, A, np.expm1(A))),
    "hard_sigmoid": (lambda T, a: T.nnet.hard_sigmoid(a), np.clip(0.2 * A + 0.5, 0, 1)),
    "labels": (lambda T, a: T.nnet.categorical_crossentropy(T.nnet.softmax(a), [2, 0]), -np.log(P[[0, 1], [2, 0]])),
    "one-hot": (lambda T, a: T.nnet.categorical_crossentropy(T.nnet.softmax(a), np.eye(2, 3)), -np.log(np.diag(P))),
    "binary": (lambda T, a: T.nnet.binary_crossentropy(T.nnet.softmax(a), a > 0), -np.log(np.where(A > 0, P, 1 - P))),
    "renamed": (lambda T, a: T.abs_(a) + T.sgn(a) + T.sqr(a) + T.inv(a), abs(A) + np.sign(A) + A**2 + 1 / A),
    "division": (lambda T, a: T.true_div(a, 2) + T.int_div(a, 2), A / 2 + A // 2),
    "addbroadcast": (lambda T, a: T.addbroadcast(a[:1], 0) + T.patternbroadcast(a[1:], (1, 0)) + a, A.sum(0) + A),
    "stack": (lambda T, a: T.stack(a[0], a[1]) + T.stack([a[0], a[1]], 1).T, 2 * A),
    "flatten": (lambda T, a: T.flatten(a[:, :, None], outdim=2), A),
    "batched_dot": (lambda T, a: T.batched_dot(a[:, :, None] * a[:, None], a), A * (A**2).sum(1, keepdims=True)),
    "Rop": (lambda T, a: T.Rop(a**2, a, a), 2 * A**2),
    "nlinalg": (lambda T, a: T.nlinalg.trace(T.nlinalg.matrix_inverse(a[:, :2])), np.trace(np.linalg.inv(A[:, :2]))),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_meaning(name, theano):
    build, expected = MEANINGS[name]
    a = theano.tensor.dmatrix()
    np.testing.assert_allclose(by_library([build(theano.tensor, a)], {a: A})[0], expected, rtol=1e-12)


@pytest.mark.parametrize("name", MODULES)
def test_module_imports_whole(name, theano):
    names = {}
    exec(f"from {name} import *", names)
    assert set(MODULES[name][1]) - {"__version__"} <= set(names)


@pytest.mark.parametrize("module", ["sandbox.rng_mrg.MRG_RandomStreams", "tensor.shared_randomstreams.RandomStreams"])
def test_random_streams(module, theano):
    path, _, name = f"theano.{module}".rpartition(".")
    streams = getattr(importlib.import_module(path), name)(3)
    shape = (200, 100)
    draws = [streams.normal(shape), streams.normal(shape, avg=5, std=0.1), streams.uniform(shape, -1, 3)]
    draws += [streams.binomial(shape, p=0.25, dtype="float32"), streams.random_integers(shape, 0, 2)]
    values = by_library(draws, {})
    assert [each.dtype for each in values] == ["float64"] * 3 + ["float32", "int64"]
    np.testing.assert_allclose([each.mean() for each in values], [0, 5, 1, 0.25, 1], atol=0.03)
    np.testing.assert_allclose([each.std() for each in values], np.sqrt([1, 0.01, 4 / 3, 3 / 16, 2 / 3]), rtol=0.03)
    order, picks = by_library([streams.permutation(n=6), streams.multinomial(pvals=np.eye(3, dtype="float32"))], {})
    assert (sorted(order), picks.tolist()) == (list(range(6)), np.eye(3).tolist())


def test_scan_clone_ifelse_and_sparse(theano):
    from theano.ifelse import ifelse

    a = theano.tensor.dmatrix()
    sums, updates = theano.scan(lambda row: row.sum(), sequences=a)
    chosen = ifelse(a[0, 0] > 0, theano.clone(sums, replace={a: 2 * a}), sums)
    np.testing.assert_allclose(by_library([chosen], {a: A})[0], 2 * A.sum(1))
    assert updates + [] == {}  # noqa: RUF005
    assert isinstance(theano.sparse.csr_matrix("x"), theano.sparse.SparseVariable)


def test_convolution_and_pooling(theano):
    from theano.tensor.signal import conv, downsample

    images = theano.tensor.dtensor4()
    differences = theano.tensor.nnet.conv2d(images, np.array([[[[1.0, -1]]]]), image_shape=(1, 1, 1, 4))
    pooled = downsample.max_pool_2d(input=differences, ds=(1, 2))
    assert by_library([pooled], {images: np.array([[[[0.0, 1, 4, 9]]]])})[0].ravel().tolist() == [3, 5]
    with pytest.raises(NotImplementedError, match="older convolution"):
        conv.conv2d(images, images)


def test_library_is_unchanged(theano):
    assert theano.tensor.stack is not tensor.stack
    assert "abs_" not in vars(tensor) and not hasattr(sys.modules[NAME], "clone")


def test_off_unless_asked_for_and_flags_are_honoured():
    source = """
        import importlib.util, downhill
        print(importlib.util.find_spec("theano"))
        downhill.use_theano_names()
        import theano.tensor
        print(theano.tensor.vector().dtype)
    """
    assert run_python(source, env={**os.environ, "THEANO_FLAGS": "floatX=float32"}).stdout.split() == [
        "None",
        "float32",
    ]


@pytest.mark.parametrize("name", ["mlp", "autoencoder", "embedding", "recurrent"])
def test_program(name):
    script = Path(__file__).with_name("theano_programs") / f"{name}.py"
    command = [sys.executable, "-m", "downhill", "run", script, "--help", "3"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert f"engine: {'graph' if name == 'recurrent' else 'native'}" in result.stdout


def test_device_setting_uses_a_gpu_or_says_why_not():
    source = """
        import downhill, numpy as np
        downhill.use_theano_names()
        import theano
        w = theano.shared(np.ones(2))
        downhill.minimize((w**2).sum(), algo="sgd", learning_rate=0.25, max_updates=1)
        print(theano.config.device, w.get_value())
    """
    hidden = {"JAX_PLATFORMS": "cpu"} if JAX["device"] == "cpu" else {}
    printed = run_python(source, env=os.environ | hidden | {"THEANO_FLAGS": "device=cuda0"}).stdout
    assert ("engine: native; it stays on the CPU" if hidden else "engine: jax, on ") in printed
    assert printed.endswith("cuda0 [0.5 0.5]\n")


@pytest.mark.skipif(NAME != "aesara", reason="needs Aesara")
@pytest.mark.parametrize("options", [{"engine": "jax"}, {"device": "gpu"}])
def test_jax_is_refused_on_aesara(options):
    with pytest.raises(ValueError, match="needs PyTensor"):
        downhill.minimize(bowl()[1], **options)

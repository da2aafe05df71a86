"""The convolutions and poolings of Aesara, PyTensor and pytensor-ml run natively, and give their own values."""

import numpy as np
import pytest
from support import GRAPH, NAME, NATIVE, assert_engines_agree, only_pytensor, param, run_epochs
from test_convolution import CONVOLUTIONS, POOLINGS, by_scipy, given

import downhill
from downhill.symbolic import grad
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

only_aesara = pytest.mark.skipif(NAME != "aesara", reason="needs Aesara")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def agree(result, givens, order=1):
    outputs = [result, *grad(T.sin(result).sum(), list(givens))]
    if order == 2:
        outputs += grad(sum((each**2).sum() for each in outputs[1:]), list(givens))
    assert_engines_agree(outputs, givens, simplify=False)


def with_ties(*shape):
    return {x: np.round(value) for x, value in given(shape).items()}


@only_aesara
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_abstract_convolution(name):
    images, filters, border, _, options = CONVOLUTIONS[name]
    givens, ops = given(images, filters), module("tensor.nnet.abstract_conv")
    agree((ops.conv2d if len(images) == 4 else ops.conv3d)(*givens, border_mode=border, **options), givens)


@only_aesara
@pytest.mark.parametrize("mode", ["max", "sum", "average_inc_pad"])
@pytest.mark.parametrize("name", ["overlapping", "with gaps", "padded", "volumes"])
def test_pool(name, mode):
    if (name, mode) == ("padded", "max"):
        pytest.skip("the Python form of MaxPoolGrad shifts the windows that start in the padding")
    givens, ops = with_ties(2, 3, 7, 8), module("tensor.signal.pool")
    pool = ops.pool_3d if name == "volumes" else ops.pool_2d
    agree(
        pool(*givens, mode=mode, **{"ignore_border": False, **POOLINGS[name]}),
        givens,
        order=1 + (name == "overlapping"),
    )


@only_aesara
def test_pool_whose_window_is_the_shape_of_the_images():
    (x,) = givens = given((2, 3, 5, 4))
    agree(module("tensor.signal.pool").pool_2d(x, x.shape[2:], ignore_border=True), givens)


@only_aesara
@pytest.mark.parametrize("engine", [NATIVE, GRAPH], ids=["native", "graph"])
def test_aesara_trains_with_its_own_ops_and_no_blas(engine):
    rng, x = np.random.default_rng(0), T.dtensor4("x")
    images, start = rng.normal(size=(5, 1, 7, 7)), rng.normal(size=(2, 1, 3, 3))
    filters = param(start)
    older = module("tensor.signal.conv").conv2d(x[:, 0], filters[0, 0], border_mode="full")
    pooled = module("tensor.signal.pool").pool_2d(module("tensor.nnet").conv2d(x, filters), (5, 5), True, mode="sum")
    run_epochs(downhill.SGD(pooled.sum() + older.sum()), 1, images, learning_rate=1, **engine)
    slope = by_scipy(images.sum(0, keepdims=True), np.ones((2, 1, 5, 5)), 0)[0, :, None, ::-1, ::-1]
    np.testing.assert_allclose(start - filters.get_value(), slope + images.sum() * np.c_[[1, 0]][..., None, None])


@only_pytensor
@pytest.mark.parametrize("mode", ["full", "valid", "same"])
@pytest.mark.parametrize("shapes", [((50,), (7,)), ((3,), (21,)), ((4, 37), (5,)), ((3, 9, 20), (3, 2, 4))], ids=str)
def test_signal_convolution(shapes, mode):
    givens, signal = given(*shapes), module("tensor.signal")
    agree((signal.convolve2d if len(shapes[0]) == 3 else signal.convolve1d)(*givens, mode=mode), givens)


LAYERS = {
    "Conv2D": {"kernel_size": (3, 2), "stride": (2, 1), "padding": 1},
    "Conv2D wide": {"kernel_size": 3},
    "Conv1D": {"kernel_size": 3, "dilation": 2, "padding": "same", "bias": False},
    "ConvTranspose2D": {"kernel_size": 3, "stride": 2, "padding": 1, "output_padding": 1},
    "MaxPool2D": {},
    "MaxPool1D": {"kernel_size": 3, "stride": 2, "padding": 1},
    "AvgPool2D": {"kernel_size": 2, "stride": 1, "dilation": 2},
}


@only_pytensor
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    layers = pytest.importorskip("pytensor_ml.layers")
    kind, width = name.split()[0], 21 if name.endswith("wide") else 3
    (x,) = givens = with_ties(2, *[7] * int(kind[-2]), width)
    channels = {"in_channels": width, "out_channels": width + 2} if kind.startswith("Conv") else {}
    layer = getattr(layers, kind)("layer", **channels, **LAYERS[name])
    if channels:
        (layer.W,) = weights = given(layer.W.get_value().shape)
        givens |= weights
    agree(layer(x), givens)

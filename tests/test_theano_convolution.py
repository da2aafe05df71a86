"""Theano's names for convolution and pooling, against SciPy."""

import numpy as np
import pytest
import scipy.signal
from support import by_library

pytestmark = pytest.mark.filterwarnings("error")
R = np.random.default_rng(0)


def assert_equals(expression, expected):
    (found,) = by_library([expression], {})
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)


def by_scipy(
    images, filters, border_mode="valid", subsample=None, filter_flip=True, filter_dilation=None, num_groups=1
):
    ndim = images.ndim - 2
    for axis, step in enumerate(filter_dilation or (), 2):
        filters = scipy.signal.upfirdn([1], filters, step, axis=axis)
    margins = {"valid": [0] * ndim, "full": np.subtract(filters.shape[2:], 1), "half": np.array(filters.shape[2:]) // 2}
    padded = np.pad(
        images, [(0, 0), (0, 0), *(np.broadcast_to(each, 2) for each in margins.get(border_mode, border_mode))]
    )
    slide = scipy.signal.convolve if filter_flip else scipy.signal.correlate
    result = [
        [
            sum(slide(channel, kernel, "valid", "direct") for channel, kernel in zip(group, bank))
            for group, banks in zip(np.split(image, num_groups), np.split(filters, num_groups))
            for bank in banks
        ]
        for image in padded
    ]
    return np.array(result)[(..., *(slice(None, None, step) for step in subsample or ()))]


@pytest.mark.parametrize(
    ("lengths", "settings"),
    [
        ((7, 6), {}),
        ((7, 6), {"filter_flip": False, "subsample": (2, 3)}),
        ((7, 6), {"border_mode": "half", "subsample": (2, 1), "num_groups": 2}),
        ((5, 6), {"border_mode": "full", "filter_dilation": (2, 1), "filter_flip": False}),
        ((5, 4, 6), {"border_mode": (1, (0, 2), 0), "filter_dilation": (1, 1, 2)}),
    ],
)
def test_ops_and_shapes(lengths, settings, theano):
    names, ndim = theano.tensor.nnet.abstract_conv, len(lengths)
    groups = settings.get("num_groups", 1)
    images, filters = R.normal(size=(2, 4, *lengths)), R.normal(size=(6, 4 // groups, *(3, 2, 2)[:ndim]))
    result = by_scipy(images, filters, **settings)
    assert_equals(getattr(names, f"AbstractConv{ndim}d")(**settings)(images, filters), result)
    assert_equals(getattr(names, f"conv{ndim}d")(images, filters, **settings), result)
    # The convolution is linear in each argument, so each gradient is an adjoint.
    top, other_images, other_filters = (R.normal(size=each.shape) for each in (result, images, filters))
    to_images = [
        getattr(names, f"AbstractConv{ndim}d_gradInputs")(**settings)(filters, top, theano.shared(images).shape[2:]),
        getattr(names, f"conv{ndim}d_grad_wrt_inputs")(top, filters, (None, None, *lengths), **settings),
    ]
    to_filters = [
        getattr(names, f"AbstractConv{ndim}d_gradWeights")(**settings)(images, top, filters.shape[2:]),
        getattr(names, f"conv{ndim}d_grad_wrt_weights")(images, top, theano.shared(filters).shape, **settings),
    ]
    for found in by_library(to_images, {}):
        assert np.vdot(found, other_images) == pytest.approx(np.vdot(top, by_scipy(other_images, filters, **settings)))
    for found in by_library(to_filters, {}):
        assert np.vdot(found, other_filters) == pytest.approx(np.vdot(top, by_scipy(images, other_filters, **settings)))
    strides = settings.get("subsample", (1,) * ndim)
    sliding = settings.get("border_mode", "valid"), strides, settings.get("filter_dilation")
    assert names.get_conv_output_shape(images.shape, filters.shape, *sliding) == result.shape
    assert names.get_conv_output_shape((None,) * images.ndim, filters.shape, *sliding) == (None, 6, *[None] * ndim)
    known = [length if stride == 1 else None for length, stride in zip(lengths, strides)]
    assert names.get_conv_gradinputs_shape(filters.shape, result.shape, *sliding, groups) == (2, 4, *known)


def test_dilated_convolution_by_the_gradient_for_weights(theano):
    images, filters = R.normal(size=(2, 3, 8, 9)), R.normal(size=(3, 4, 3, 2))
    op = theano.tensor.nnet.abstract_conv.AbstractConv2d_gradWeights(subsample=(2, 3), filter_flip=False)
    expected = by_scipy(images, filters.swapaxes(0, 1), filter_flip=False, filter_dilation=(2, 3))
    assert_equals(op(theano.shared(images).transpose(1, 0, 2, 3), filters, (4, 6)).transpose(1, 0, 2, 3), expected)


def test_separable_and_causal(theano):
    names = theano.tensor.nnet.abstract_conv
    images, depthwise, pointwise = (R.normal(size=shape) for shape in [(2, 2, 5, 6), (4, 1, 3, 2), (3, 4, 1, 1)])
    expected = by_scipy(by_scipy(images, depthwise, "half", num_groups=2), pointwise)
    assert_equals(names.separable_conv2d(images, depthwise, pointwise, 2, border_mode="half"), expected)
    signal = R.normal(size=9)
    found = names.causal_conv1d(signal[None, None], np.array([[[1.0, 2, 3]]]), (1, 1, 3), filter_dilation=2)
    assert_equals(found[0, 0], scipy.signal.lfilter([1, 0, 2, 0, 3], 1, signal))


@pytest.mark.parametrize("ratio", [2, 3, 4])
def test_bilinear_upsampling(ratio, theano):
    names, images = theano.tensor.nnet.abstract_conv, R.normal(size=(2, 2, 3, 4))
    expected = images
    for axis in (2, 3):
        known = np.arange(images.shape[axis]) * ratio + (ratio - 1) // 2
        wanted = np.arange(len(known) * ratio)
        expected = np.apply_along_axis(lambda line, at, to: np.interp(to, at, line), axis, expected, known, wanted)
    assert_equals(names.bilinear_upsampling(theano.shared(images), ratio), expected)
    assert_equals(names.bilinear_kernel_2D((ratio, 2)), np.outer(np.bartlett(2 * ratio + 1)[1:-1], [0.5, 1, 0.5]))


def test_older_convolutions(theano):
    images, filters = R.normal(size=(2, 5, 6)), R.normal(size=(3, 2, 3))
    expected = np.array([[scipy.signal.convolve2d(image, each) for each in filters] for image in images])
    older = theano.tensor.nnet.conv.conv2d(images[:, None], filters[:, None], None, None, "full", unroll_batch=2)
    assert_equals(older, expected)
    for image, bank in [(0, 0), (0, ...), (..., 0), (..., ...)]:
        found = theano.tensor.signal.conv.conv2d(images[image], filters[bank], border_mode="full")
        assert_equals(found, expected[:, bank][image])


def test_pooling(theano):
    from theano.tensor.signal import downsample, pool

    x = np.array([[[[1.0, 5, 2, 0, 9], [3, 4, 7, 6, 8]]]])
    assert_equals(downsample.max_pool_2d(input=x, ds=(2, 2))[0, 0], [[5, 7, 9]])
    assert_equals(pool.Pool(ignore_border=True, mode="sum")(x, (2, 2), (1, 3))[0, 0], [[13, 23]])
    assert_equals(pool.max_pool_2d_same_size(x, (2, 2))[0, 0], [[0, 5, 0, 0, 0], [0, 0, 7, 0, 0]])

"""Convolution and pooling against SciPy, plain loops and finite differences."""

import itertools

import numpy as np
import pytest
import scipy.signal
from support import JAX, assert_engines_agree, by_library, only_pytensor, param, run_epochs

import downhill
from downhill.symbolic import conv2d, conv2d_transpose, conv3d, grad, pool_2d, pool_3d
from downhill.symbolic import tensor as T


def given(*shapes):
    rng = np.random.default_rng(0)
    return {T.TensorType("float64", (None,) * len(shape))(): rng.normal(size=shape) for shape in shapes}


def by_scipy(images, filters, padding, subsample=1, filter_flip=True, filter_dilation=1, num_groups=1):
    ndim = images.ndim - 2
    strides, dilations = (np.broadcast_to(each, ndim) for each in (subsample, filter_dilation))
    spread = np.zeros((*filters.shape[:2], *((np.array(filters.shape[2:]) - 1) * dilations + 1)))
    spread[(..., *(slice(None, None, each) for each in dilations))] = filters
    slide = scipy.signal.convolve if filter_flip else scipy.signal.correlate

    def one(image, number):
        channels = np.split(image, num_groups)[number * num_groups // len(filters)]
        return sum(slide(np.pad(a, padding), b, "valid", "direct") for a, b in zip(channels, spread[number]))

    result = np.array([[one(image, number) for number in range(len(filters))] for image in images])
    return result[(..., *(slice(None, None, each) for each in strides))]


def by_loops(x, ws, ignore_border=False, stride=None, pad=None, mode="max"):
    stride, pad = stride or ws, pad or [0] * len(ws)
    lengths, starts = x.shape[-len(ws) :], []
    for length, size, step, side in zip(lengths, ws, stride, pad):
        starts.append(list(range(-side, length + side - size + 1, step)))
        if not ignore_border and starts[-1][-1] + max(size, step) < length:
            starts[-1].append(starts[-1][-1] + step)
    result = np.empty((*x.shape[: -len(ws)], *map(len, starts)))
    for place in itertools.product(*(range(len(each)) for each in starts)):
        corner = [each[i] for each, i in zip(starts, place)]
        window = x[(..., *(slice(max(0, a), a + size) for a, size in zip(corner, ws)))].reshape(
            *x.shape[: -len(ws)], -1
        )
        count = np.prod(ws) if mode == "average_inc_pad" and ignore_border else window.shape[-1]
        result[(..., *place)] = window.max(-1) if mode == "max" else window.sum(-1) / (1 if mode == "sum" else count)
    return result


def with_slopes(result, givens):
    """The result, a loss, its slope along a direction, and the slope of that slope."""
    rng = np.random.default_rng(1)
    directions = [rng.normal(size=value.shape) for value in givens.values()]

    def slope(value):
        return sum((each * direction).sum() for each, direction in zip(grad(value, list(givens)), directions))

    loss = T.sin(result).sum()
    return [result, loss, slope(loss), slope(slope(loss))], directions


def check(result, givens, expected):
    outputs, directions = with_slopes(result, givens)
    found = by_library(outputs, givens)
    np.testing.assert_allclose(found[0], expected, atol=1e-12)
    assert by_library([result.shape], givens)[0].tolist() == list(expected.shape)
    above, below = (
        by_library(outputs[1:3], {key: x + step * d for (key, x), d in zip(givens.items(), directions)})
        for step in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(found[2:], np.subtract(above, below) / 2e-6, rtol=1e-6)


EVERYTHING = {"subsample": (2, 3), "filter_dilation": (2, 1), "num_groups": 2, "filter_flip": False}
# The shapes, border_mode with the padding that it means, and other options.
CONVOLUTIONS = {
    "valid": ((2, 3, 6, 7), (4, 3, 3, 2), "valid", 0, {}),
    "full": ((2, 1, 4, 5), (1, 1, 3, 2), "full", [(4, 4), (1, 1)], {"filter_dilation": (2, 1)}),
    "half": ((1, 2, 5, 6), (3, 2, 3, 4), "half", [(1, 1), (2, 2)], {}),
    "everything": ((2, 4, 8, 9), (6, 2, 3, 2), ((0, 2), 1), [(0, 2), (1, 1)], EVERYTHING),
    "volumes": ((2, 2, 4, 5, 6), (3, 2, 2, 3, 2), 1, 1, {"subsample": (1, 2, 2)}),
}
POOLINGS = {
    "tiles": {"ws": (2, 3), "ignore_border": True},
    "short last tiles": {"ws": (2, 3)},
    "overlapping": {"ws": (3, 4), "stride": (2, 3)},
    "with gaps": {"ws": (2, 2), "stride": (3, 4)},
    "padded": {"ws": (3, 3), "stride": (2, 1), "pad": (1, 2), "ignore_border": True},
    "volumes": {"ws": (2, 2, 3)},
}


def convolution(name):
    images, filters, border, _, options = CONVOLUTIONS[name]
    givens = given(images, filters)
    return (conv2d if len(images) == 4 else conv3d)(*givens, border_mode=border, **options), givens


def pooling(name, mode):
    givens = given((2, 3, 7, 8))
    return (pool_3d if name == "volumes" else pool_2d)(*givens, mode=mode, **POOLINGS[name]), givens


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    result, givens = convolution(name)
    *_, padding, options = CONVOLUTIONS[name]
    check(result, givens, by_scipy(*givens.values(), padding, **options))


def test_transposed_convolution_spreads_each_pixel():
    givens = given((1, 2, 3, 4), (2, 3, 3, 2))
    pixels, filters = givens.values()
    spaced = np.zeros((2, 5, 7))
    spaced[:, ::2, ::2] = pixels[0]
    expected = [sum(scipy.signal.correlate(a, b) for a, b in zip(spaced, filters[:, output])) for output in range(3)]
    check(conv2d_transpose(*givens, (None, 3, 7, 8), input_dilation=(2, 2)), givens, np.array([expected]))


@pytest.mark.parametrize("mode", ["max", "sum", "average_inc_pad", "average_exc_pad"])
@pytest.mark.parametrize("name", POOLINGS)
def test_pooling(name, mode):
    result, givens = pooling(name, mode)
    check(result, givens, by_loops(*givens.values(), mode=mode, **POOLINGS[name]))


@only_pytensor
@pytest.mark.parametrize(
    "case",
    [(convolution, name) for name in CONVOLUTIONS] + [(pooling, name, "max") for name in POOLINGS],
    ids=lambda case: f"{case[0].__name__} {case[1]}",
)
def test_jax_agrees(case):
    result, givens = case[0](*case[1:])
    assert_engines_agree(with_slopes(result, givens)[0], givens, engine="jax")


@only_pytensor
def test_float32_gradient_of_a_5_by_5_filter_keeps_its_digits_on_jax():
    rng = np.random.default_rng(0)
    images, weights = rng.normal(size=(32, 1, 28, 28)).astype("f4"), rng.normal(size=(32, 8, 24, 24)).astype("f4")
    x, y, filters = T.ftensor4(), T.ftensor4(), param(np.zeros((8, 1, 5, 5)), dtype="float32")
    loss = (conv2d(x, filters, filter_flip=False) * y).sum()
    run_epochs(downhill.SGD(loss), 1, [images, weights], learning_rate=1, **JAX)
    expected = by_scipy(images.swapaxes(0, 1).astype("f8"), weights.swapaxes(0, 1), 0, filter_flip=False)
    np.testing.assert_allclose(-filters.get_value(), expected.swapaxes(0, 1), atol=1e-5 * abs(expected).max())


def small_network():
    x, filters = T.dtensor4("x"), param(np.linspace(-1, 1, 18).reshape(2, 1, 3, 3))
    return filters, (pool_2d(T.tanh(conv2d(x, filters)), (2, 2), ignore_border=True) ** 2).mean()


def test_default_engine_trains_it():
    (filters, loss), images = small_network(), np.random.default_rng(0).normal(size=(5, 1, 6, 6))
    start = filters.get_value()

    def reference(values):
        return (by_loops(np.tanh(by_scipy(images, values, 0)), (2, 2)) ** 2).mean()

    steps = 1e-6 * np.eye(18).reshape(18, *start.shape)
    gradient = [(reference(start + step) - reference(start - step)) / 2e-6 for step in steps]
    run_epochs(downhill.SGD(loss), 1, images, learning_rate=1, verbose=0)
    np.testing.assert_allclose((start - filters.get_value()).ravel(), gradient, atol=1e-8)


@pytest.mark.parametrize(("shape", "message"), [((5, 3, 6, 6), "with 3 channels"), ((5, 1, 2, 6), "does not fit")])
def test_images_that_do_not_fit_are_named(shape, message, on):
    with pytest.raises(ValueError, match=message):
        downhill.minimize(
            small_network()[1], np.ones(shape), **on | ({"engine": "auto"} if "native" in on.values() else {})
        )


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: conv2d(x, x, border_mode="same"),
        lambda x: conv2d(x, x, subsample=(0, 1)),
        lambda x: pool_2d(x, 2),
        lambda x: pool_2d(x, (2, 2), pad=(1, 1)),
        lambda x: pool_2d(x, (2, 2), mode="mean"),
    ],
)
def test_bad_settings_are_refused(misuse):
    with pytest.raises(ValueError, match=r"must|needs"):
        misuse(T.dtensor4())


def test_gradient_through_added_axes():
    signal, taps = T.dvector(), T.dvector()
    result = conv2d(signal[None, None, None], taps[None, None, None])[0, 0, 0]
    loss = pool_2d(T.shape_padright(result), (2, 1), mode="sum").sum()
    found = by_library(grad(loss, [signal, taps]), {signal: np.arange(4.0), taps: np.array([1.0, 10])})
    assert [each.tolist() for each in found] == [[10, 11, 11, 1], [6, 3]]

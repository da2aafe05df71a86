"""The libraries' distributions as elementwise functions of keyed noise, so that they need no loop on any engine.

Where a method rejects candidates, each element makes a fixed number of attempts side by side. The chance that all of
them fail is below 3e-9, and the draw is then the distribution's centre.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..library import Variable, module, tensor
from .noise import Noise

_GAMMA_ATTEMPTS, _COUNT_ATTEMPTS, _ANGLE_ATTEMPTS = 8, 16, 20
# Counts with a mean below this invert their distribution function, of which so many terms miss less than 1e-12.
_SMALL_MEAN, _SMALL_COUNTS = 10, 40

_each = tensor.shape_padright  # A parameter beside an axis of attempts or of outcomes.


def _number(value: float) -> Variable:
    return tensor.constant(np.float64(value))  # With floatX=float32, the libraries would round a plain number.


def _accepted(candidates: Variable, is_accepted: Variable, attempts: int, otherwise: Variable) -> Variable:
    ranks = np.arange(1, attempts + 1, dtype="float64")
    best = tensor.switch(is_accepted, ranks, 0).max(axis=-1)
    chosen = tensor.switch(tensor.eq(_each(best), ranks), candidates, 0).sum(axis=-1)
    return tensor.switch(best > 0, chosen, otherwise)


def _log_gamma(noise: Noise, shape: Variable) -> Variable:
    """The logarithm of a gamma variate, which itself underflows for small shapes. Marsaglia and Tsang's method."""
    is_small, attempts = shape < 1, noise.beside(_GAMMA_ATTEMPTS)
    centre = tensor.switch(is_small, shape + 1, shape) - _number(1 / 3)
    normal = attempts.normal()
    root = 1 + normal * _each(1 / tensor.sqrt(9 * centre))
    logarithm = 3 * tensor.log(tensor.switch(root > 0, root, 1))
    limit = tensor.square(normal) / 2 + _each(centre) * (1 - root * root * root + logarithm)
    chosen = _accepted(logarithm, (root > 0) & (tensor.log(attempts.uniform()) < limit), _GAMMA_ATTEMPTS, 0)
    return tensor.log(centre) + chosen + tensor.switch(is_small, tensor.log(noise.uniform()) / shape, 0)


def _gamma(noise: Noise, shape: Variable) -> Variable:
    return tensor.exp(_log_gamma(noise, shape))


def _beta(noise: Noise, a: Variable, b: Variable) -> Variable:
    return tensor.sigmoid(_log_gamma(noise, a) - _log_gamma(noise, b))


def _dirichlet(noise: Noise, concentrations: Variable) -> Variable:
    logarithms = _log_gamma(noise, concentrations)
    weights = tensor.exp(logarithms - logarithms.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _student(noise: Noise, freedom: Variable) -> Variable:
    return noise.normal() * tensor.exp((tensor.log(freedom / 2) - _log_gamma(noise, freedom / 2)) / 2)


def _exponential(noise: Noise) -> Variable:
    return -tensor.log(noise.uniform())


def _laplace(noise: Noise) -> Variable:
    centred = 2 * noise.uniform() - 1
    size = -tensor.log1p(-abs(centred))
    return tensor.switch(centred < 0, -size, size)


def _logistic(noise: Noise) -> Variable:
    uniform = noise.uniform()
    return tensor.log(uniform / (1 - uniform))


def _cauchy(noise: Noise) -> Variable:
    angle = (noise.uniform() - 0.5) * np.dtype(noise.dtype).type(math.pi)
    return tensor.sin(angle) / tensor.cos(angle)


def _triangular(noise: Noise, left: Variable, mode: Variable, right: Variable) -> Variable:
    reach, width = noise.uniform() * (right - left), right - left
    rising, falling = left + tensor.sqrt(reach * (mode - left)), right - tensor.sqrt((width - reach) * (right - mode))
    return tensor.switch(reach < mode - left, rising, falling)


def _wald(noise: Noise, mean: Variable, scale: Variable) -> Variable:
    half = mean * tensor.square(noise.normal()) / (2 * scale)
    ratio = 1 + half + tensor.sqrt(half * (half + 2))
    return tensor.switch(noise.uniform() * (1 + ratio) <= ratio, mean / ratio, mean * ratio)


def _weibull(noise: Noise, shape: Variable) -> Variable:
    return tensor.switch(tensor.eq(shape, 0), 0, tensor.exp(tensor.log(_exponential(noise)) / shape))


def _von_mises(noise: Noise, centre: Variable, concentration: Variable) -> Variable:
    """Best and Fisher's rejection from a wrapped Cauchy, in tangents of half angles, which keep their digits."""
    attempts, tau = noise.beside(_ANGLE_ATTEMPTS), 1 + tensor.sqrt(1 + 4 * tensor.square(concentration))
    total = tau + tensor.sqrt(2 * tau)
    rho = 2 * concentration / total
    tangents = _each((1 - rho) / (1 + rho)) * _cauchy(attempts)
    squares = tensor.square(tangents)
    c = _each(total * tensor.square(1 - rho) / 4) + _each(2 * concentration) * squares / (1 + squares)
    is_accepted = attempts.uniform() <= c * tensor.exp(1 - c)
    otherwise = tensor.switch(tensor.isnan(concentration), concentration, 0)
    angle = centre + 2 * tensor.arctan(_accepted(tangents, is_accepted, _ANGLE_ATTEMPTS, otherwise))
    return angle - _number(2 * math.pi) * tensor.round(angle / _number(2 * math.pi), "half_to_even")


def _skew_normal(noise: Noise, place: Variable, scale: Variable, skew: Variable) -> Variable:
    return place + scale * (skew * abs(noise.normal()) + noise.normal()) / tensor.sqrt(1 + skew * skew)


def _skew_student(noise: Noise, a: Variable, b: Variable, place: Variable, scale: Variable) -> Variable:
    """Jones and Faddy's."""
    return place + scale * tensor.sqrt(a + b) * tensor.sinh((_log_gamma(noise, a) - _log_gamma(noise, b)) / 2)


def _rice(noise: Noise, distance: Variable, scale: Variable) -> Variable:
    return scale * tensor.sqrt(tensor.square(distance + noise.normal()) + tensor.square(noise.normal()))


def multivariate_normal(noise: Noise, mean: Variable, covariance: Variable, method: str) -> Variable:
    if method == "cholesky":
        root = tensor.linalg.cholesky(covariance)
        check = module("raise_op").CheckAndRaise(np.linalg.LinAlgError, "the covariance is not positive definite")
        root = check(root, ~tensor.isnan(root).any() | tensor.isnan(covariance).any())
    else:
        values, vectors = tensor.linalg.eigh(covariance)
        root = vectors * tensor.sqrt(abs(values) if method == "svd" else values)[..., None, :]
    if all(root.type.broadcastable[:-2]):  # One product serves all the draws.
        return mean + tensor.tensordot(noise.normal(), root[(0,) * (root.ndim - 2)].T, 1)
    return mean + (root * noise.normal()[..., None, :]).sum(axis=-1)


def _log_normal_tail(x: Variable) -> Variable:
    """The logarithm of the chance that a standard normal variate is above ``x``."""
    x = x * _number(math.sqrt(0.5))
    return tensor.switch(x > 0, tensor.log(tensor.erfcx(x) / 2) - x * x, tensor.log(tensor.erfc(x) / 2))


def _truncated_normal(noise: Noise, mean: Variable, scale: Variable, lower: Variable, upper: Variable) -> Variable:
    """Inverts the tail in which the interval lies, in logarithms, so that it may be any distance from the mean."""
    low, high = (lower - mean) / scale, (upper - mean) / scale
    is_mirrored = low < -high
    near = _log_normal_tail(tensor.switch(is_mirrored, -high, low))
    far = _log_normal_tail(tensor.switch(is_mirrored, -low, high))
    opposite = tensor.ndtri_exp(near + tensor.log1p(noise.uniform() * tensor.expm1(far - near)))
    return tensor.clip(mean + scale * tensor.switch(is_mirrored, opposite, -opposite), lower, upper)


def _inverted(noise: Noise, chances: Variable) -> Variable:
    """An outcome, given the chances of all along the last axis. One without a chance is never drawn."""
    totals = tensor.cumsum(chances, axis=-1)
    return (totals < _each(noise.uniform() * totals[..., -1])).sum(axis=-1, dtype="int64")


def _small_count(noise: Noise, log_ratio: Callable[[Variable], Variable]) -> Variable:
    """``log_ratio(k)`` compares the chance of the count ``k`` with that of zero."""
    counts = tensor.constant(np.arange(_SMALL_COUNTS, dtype="float64"))
    return _inverted(noise, tensor.exp(tensor.switch(counts > 0, log_ratio(counts), 0)))


class _Hat(NamedTuple):
    """The constants of Hörmann's transformed rejection, with the letters of his papers."""

    a: Variable
    b: Variable
    centre: Variable
    alpha: Variable


def _large_count(noise: Noise, hat: _Hat, most: Variable, log_height: Callable[[Variable], Variable]) -> Variable:
    a, b, centre, alpha = map(_each, hat)
    attempts = noise.beside(_COUNT_ATTEMPTS)
    centred = attempts.uniform() - 0.5
    margin = 0.5 - abs(centred)
    counts = tensor.floor((2 * a / margin + b) * centred + centre)
    is_possible = (counts >= 0) & (counts <= _each(most))
    height = tensor.log(attempts.uniform() * alpha / (a / (margin * margin) + b))
    is_accepted = is_possible & (height <= log_height(tensor.switch(is_possible, counts, 0)))
    return _accepted(counts, is_accepted, _COUNT_ATTEMPTS, tensor.floor(hat.centre))


def _log_factorial(x: Variable) -> Variable:
    return tensor.gammaln(x + 1)


def _poisson(noise: Noise, mean: Variable) -> Variable:
    small = _small_count(noise, lambda k: k * _each(tensor.log(tensor.minimum(mean, _SMALL_MEAN))) - _log_factorial(k))
    rate = tensor.maximum(mean, _SMALL_MEAN)
    b = 0.931 + 2.53 * tensor.sqrt(rate)
    hat = _Hat(-0.059 + 0.02483 * b, b, rate + _number(0.43), 1.1239 + 1.1328 / (b - 3.4))
    large = _large_count(
        noise, hat, _number(np.inf), lambda k: k * _each(tensor.log(rate)) - _each(rate) - _log_factorial(k)
    )
    return tensor.switch(mean < _SMALL_MEAN, small, large)


def _binomial(noise: Noise, trials: Variable, chance: Variable) -> Variable:
    rarer = tensor.minimum(chance, 1 - chance)
    is_small, n, log_odds = trials * rarer < _SMALL_MEAN, _each(trials), _each(tensor.log(rarer / (1 - rarer)))

    def log_ratio(k: Variable) -> Variable:
        # A sum of logarithms, as a difference of log-factorials would lose its digits to a huge number of trials.
        factors = tensor.log(tensor.maximum(n - k + 1, 0) / tensor.maximum(k, 1)) + log_odds
        return tensor.cumsum(tensor.switch((k > 0) & _each(is_small), factors, 0), axis=-1)

    def log_weight(k: Variable) -> Variable:
        return k * log_odds - _log_factorial(k) - _log_factorial(n - k)

    deviation, mode = tensor.sqrt(trials * rarer * (1 - rarer)), _each(tensor.floor((trials + 1) * rarer))
    b = 1.15 + 2.53 * deviation
    hat = _Hat(-0.0873 + 0.0248 * b + 0.01 * rarer, b, trials * rarer + 0.5, (2.83 + 5.1 / b) * deviation)
    large = _large_count(noise, hat, trials, lambda k: log_weight(k) - log_weight(mode))
    count = tensor.switch(is_small, _small_count(noise, log_ratio), large)
    return tensor.switch(chance > 0.5, trials - count, count)


def _integers(noise: Noise, low: Variable, high: Variable) -> Variable:
    """The width times a random fraction of 93 bits, by long multiplication, so the bias is below 2**-29."""
    radix, one = np.uint64(2**31), np.uint64(1)
    span = high - low - one  # Modulo 2**64, which the width itself may be.
    upper, lower = span // radix, span % radix + one
    carry = tensor.constant(np.uint64(0))
    for _ in range(3):
        digit = noise.word(31).astype("uint64")
        carry = digit * upper + carry // radix + (digit * lower + carry % radix) // radix
    return (low + carry).astype("int64")


class Distribution(NamedTuple):
    draw: Callable[..., Variable]
    dtype: str | None = "float64"  # That of the parameters and the arithmetic; None for the draw's own.


def _shifted(standard: Callable[[Noise], Variable]) -> Distribution:
    return Distribution(lambda noise, place, scale: place + scale * standard(noise), None)


DISTRIBUTIONS = {
    "BetaBinomialRV": Distribution(lambda noise, n, a, b: _binomial(noise, n, _beta(noise, a, b))),
    "BetaRV": Distribution(_beta),
    "BinomialRV": Distribution(_binomial),
    "CategoricalRV": Distribution(_inverted),
    "CauchyRV": _shifted(_cauchy),
    "ChiSquareRV": Distribution(lambda noise, freedom: 2 * _gamma(noise, freedom / 2)),
    "DirichletRV": Distribution(_dirichlet),
    "ExponentialRV": Distribution(lambda noise, scale: scale * _exponential(noise), None),
    "FRV": Distribution(lambda noise, m, n: _gamma(noise, m / 2) / _gamma(noise, n / 2) * n / m),
    "GammaRV": Distribution(lambda noise, shape, scale: scale * _gamma(noise, shape)),
    "GenGammaRV": Distribution(lambda noise, a, p, scale: scale * tensor.exp(_log_gamma(noise, a / p) / p)),
    "GeometricRV": Distribution(lambda noise, p: 1 + tensor.floor(-_exponential(noise) / tensor.log1p(-p))),
    "GumbelRV": _shifted(lambda noise: -tensor.log(_exponential(noise))),
    "HalfCauchyRV": _shifted(lambda noise: abs(_cauchy(noise))),
    "HalfNormalRV": _shifted(lambda noise: abs(noise.normal())),
    "IntegersRV": Distribution(_integers, "uint64"),
    "InvGammaRV": Distribution(lambda noise, shape, scale: scale / _gamma(noise, shape)),
    "LaplaceRV": _shifted(_laplace),
    "LogisticRV": _shifted(_logistic),
    "LogNormalRV": Distribution(lambda noise, m, s: tensor.exp(m + s * noise.normal()), None),
    "NegBinomialRV": Distribution(lambda noise, n, p: _poisson(noise, _gamma(noise, n) * (1 - p) / p)),
    "ParetoRV": Distribution(lambda noise, b, scale: scale * tensor.exp(_exponential(noise) / b), None),
    "PoissonRV": Distribution(_poisson),
    "PowerRV": Distribution(lambda noise, a: tensor.exp(-_exponential(noise) / a), None),
    "RayleighRV": Distribution(lambda noise, scale: scale * tensor.sqrt(2 * _exponential(noise)), None),
    "StudentTRV": Distribution(lambda noise, freedom, place, scale: place + scale * _student(noise, freedom)),
    "TriangularRV": Distribution(_triangular, None),
    "TruncExponentialRV": Distribution(
        lambda noise, b, place, scale: place - scale * tensor.log1p(noise.uniform() * tensor.expm1(-b)),
        None,
    ),
    "VonMisesRV": Distribution(_von_mises),
    "WaldRV": Distribution(_wald, None),
    "WeibullRV": Distribution(_weibull, None),
    "pymc.distributions.continuous.MoyalRV": _shifted(lambda noise: -2 * tensor.log(abs(noise.normal()))),
    "pymc.distributions.continuous.RiceRV": Distribution(_rice, None),
    "pymc.distributions.continuous.SkewNormalRV": Distribution(_skew_normal, None),
    "pymc.distributions.continuous.SkewStudentTRV": Distribution(_skew_student),
    "pymc.distributions.continuous.TruncatedNormalRV": Distribution(_truncated_normal),
    "pymc.distributions.continuous.WaldRV": Distribution(lambda noise, m, s, shift: _wald(noise, m, s) + shift, None),
    "pymc.distributions.discrete.DiscreteUniformRV": Distribution(
        lambda noise, low, high: _integers(noise, low, high + np.uint64(1)), "uint64"
    ),
    "pymc.distributions.multivariate.MatrixNormalRV": Distribution(
        lambda noise, mean, rows, columns: mean + rows @ noise.normal() @ columns.mT, None
    ),
}

"""Keyed draws against SciPy's distributions."""

import itertools

import numpy as np
import pytest
import scipy.stats as st
from support import by_native_engine, only_pytensor

from downhill.symbolic import function, random_stream, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import Mode, module, undeprecated
from downhill.symbolic.random.constraints import checked_parameters

COUNT = 40_000
LEAST_P = 1e-4
KINDS = module("tensor.random.basic")

# Several sets of parameters for each op, which one draw takes side by side, and the distribution of a set.
CONTINUOUS = {
    "BetaRV": ([(0.5, 0.7), (2, 300), (1, 1), (0.02, 3)], st.beta),
    "CauchyRV": ([(1, 2)], st.cauchy),
    "ChiSquareRV": ([(1,), (7,)], st.chi2),
    "ExponentialRV": ([(3,), (1e-9,)], lambda scale: st.expon(0, scale)),
    "FRV": ([(3, 8)], st.f),
    "GammaRV": ([(0.03, 1), (0.999, 2), (1, 3), (4.5, 1e-3), (1e8, 1)], lambda a, scale: st.gamma(a, 0, scale)),
    "GenGammaRV": ([(3, 2, 0.5)], lambda a, p, scale: st.gengamma(a / p, p, 0, scale)),
    "GumbelRV": ([(1, 2)], st.gumbel_r),
    "HalfCauchyRV": ([(1, 2)], st.halfcauchy),
    "HalfNormalRV": ([(1, 2)], st.halfnorm),
    "InvGammaRV": ([(3, 2)], lambda a, scale: st.invgamma(a, 0, scale)),
    "LaplaceRV": ([(1, 2)], st.laplace),
    "LogisticRV": ([(1, 2)], st.logistic),
    "LogNormalRV": ([(1, 2)], lambda m, s: st.lognorm(s, 0, np.exp(m))),
    "ParetoRV": ([(3, 2)], lambda b, scale: st.pareto(b, 0, scale)),
    "PowerRV": ([(3,)], st.powerlaw),
    "RayleighRV": ([(3,)], lambda scale: st.rayleigh(0, scale)),
    "StudentTRV": ([(0.7, 1, 2), (30, 0, 1)], st.t),
    "TriangularRV": ([(1, 2, 5), (0, 0, 1)], lambda a, m, b: st.triang((m - a) / (b - a), a, b - a)),
    "TruncExponentialRV": ([(1.5, 1, 2)], st.truncexpon),
    "VonMisesRV": ([(0, 0.3), (0, 2), (0, 1e-9), (0, 3000)], lambda centre, kappa: st.vonmises(kappa)),
    "WaldRV": ([(2, 3), (1, 1e-3)], lambda mean, scale: st.invgauss(mean / scale, 0, scale)),
    "WeibullRV": ([(0.6,)], st.weibull_min),
}
DISCRETE = {
    "BetaBinomialRV": ([(70, 2, 3)], st.betabinom),
    "BinomialRV": (
        [(0, 0.3), (5, 0), (5, 1), (7, 0.6), (19, 0.5), (20, 0.5), (1000, 0.011), (400, 0.98), (10**12, 3e-12)],
        st.binom,
    ),
    "GeometricRV": ([(0.2,), (1,), (1e-4,)], st.geom),
    "IntegersRV": ([(-3, 4), (5, 6), (0, 10**12)], st.randint),
    "NegBinomialRV": ([(2.5, 0.1), (3, 0.9)], st.nbinom),
    "PoissonRV": ([(0,), (0.01,), (3,), (9.99,), (10,), (47.3,), (1e9,)], st.poisson),
}


def drawn(op, parameters, size, engine="native", shape=None, **options):
    inputs = [T.TensorType(each.dtype.name, [None] * each.ndim)() for each in parameters]
    call = undeprecated(module("tensor.random.op").RandomVariable.__call__)
    draw = call(op, *inputs, size=size, rng=shared(np.random.default_rng(0)), **options)
    return by_native_engine([draw], dict(zip(inputs, parameters)), [shape or size], simplify=False, engine=engine)[0]


def assert_follows(sample, distribution):
    """Spreads each count over its step of the distribution function, which makes any sample uniform."""
    upper = distribution.cdf(sample)
    lower = distribution.cdf(sample - 1) if sample.dtype.kind == "i" else upper
    assert sample.dtype.kind != "i" or (upper > lower).all()
    uniform = lower + (upper - lower) * np.random.default_rng(1).random(len(sample))
    assert st.kstest(uniform, "uniform").pvalue > LEAST_P
    tails = np.histogram(uniform, [0, 0.001, 0.01, 0.99, 0.999, 1])[0]
    assert st.chisquare(tails, len(sample) * np.array([0.001, 0.009, 0.98, 0.009, 0.001])).pvalue > LEAST_P
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 4 / np.sqrt(len(sample))


def check(name, engine="native", **options):
    cases, distribution = (CONTINUOUS | DISCRETE)[name]
    parameters = [np.array(column) for column in zip(*cases)]
    samples = drawn(getattr(KINDS, name)(), parameters, (COUNT, len(cases)), engine, **options)
    for sample, case in zip(samples.T, cases):
        assert_follows(sample, distribution(*case))


@pytest.mark.parametrize("name", [name for name in CONTINUOUS | DISCRETE if hasattr(KINDS, name)])
def test_distribution(name):
    check(name)


@pytest.mark.parametrize("name", ["CauchyRV", "GumbelRV", "LogisticRV", "WaldRV"])
def test_float32(name):
    check(name, dtype="float32")


@only_pytensor
@pytest.mark.parametrize("name", ["GammaRV", "PoissonRV"])
def test_jax_draws_the_same_numbers(name):
    cases = (CONTINUOUS | DISCRETE)[name][0]
    arguments = getattr(KINDS, name)(), [np.array(column) for column in zip(*cases)], (50, len(cases))
    np.testing.assert_allclose(drawn(*arguments, "jax"), drawn(*arguments), rtol=1e-11)


def test_categorical_takes_its_shape_from_the_chances():
    chances = np.array([[0.2, 0, 0.5, 0.3, 0], [0, 0, 0, 0, 1]], "float32")
    samples = drawn(KINDS.categorical, [np.tile(chances, (COUNT, 1, 1))], None, shape=(COUNT, 2))
    for sample, row in zip(samples.T, chances):
        assert_follows(sample, st.rv_discrete(values=(range(5), row)))


@only_pytensor
@pytest.mark.parametrize("engine", ["native", "jax"])
def test_truncated_normal_of_pymc_far_from_its_mean(engine):
    op = pytest.importorskip("pymc.distributions.continuous").truncated_normal
    limits = np.array([(-1, 4), (-np.inf, 0.5), (101, np.inf), (-200.1, -200), (-np.inf, np.inf)])
    samples = drawn(op, [np.array(1.0), np.array(2.0), *limits.T], (COUNT, len(limits)), engine)
    for sample, pair in zip(samples.T, limits):
        assert_follows(sample, st.truncnorm(*(pair - 1) / 2, 1, 2))


def test_von_mises_wraps_around():
    samples = drawn(KINDS.vonmises, [np.array([9.0, 1]), np.array([2.0, 0])], (COUNT, 2))
    assert abs(samples).max() <= np.pi
    assert_follows(np.angle(np.exp(1j * (samples[:, 0] - 9))), st.vonmises(2))
    assert_follows(samples[:, 1], st.uniform(-np.pi, 2 * np.pi))


OF_PYMC = {
    "continuous.MoyalRV": ((1.0, 2.0), st.moyal(1, 2)),
    "continuous.RiceRV": ((1.5, 2.0), st.rice(1.5, 0, 2)),
    "continuous.SkewNormalRV": ((1.0, 2.0, -3.0), st.skewnorm(-3, 1, 2)),
    "continuous.SkewStudentTRV": ((0.7, 4.0, 1.0, 2.0), st.jf_skew_t(0.7, 4, 1, 2)),
    "continuous.WaldRV": ((2.0, 3.0, 1.0), st.invgauss(2 / 3, 1, 3)),
    "discrete.DiscreteUniformRV": ((-3, 2), st.randint(-3, 3)),
}


@only_pytensor
@pytest.mark.parametrize("name", OF_PYMC)
def test_distribution_of_pymc(name):
    (part, kind), (parameters, distribution) = name.split("."), OF_PYMC[name]
    op = getattr(pytest.importorskip(f"pymc.distributions.{part}"), kind)()
    assert_follows(drawn(op, list(map(np.array, parameters)), (COUNT,)), distribution)


def assert_white(samples):
    for direction in [*np.eye(samples.shape[1]), np.full(samples.shape[1], samples.shape[1] ** -0.5)]:
        assert_follows(samples @ direction, st.norm)


ROOTS = np.array([[[2, 0, 0], [-1.5, 0.5, 0], [1, 2, 3]], [[1e-3, 0, 0], [0, 1, 0], [5, -4, 1]]])


@only_pytensor
@pytest.mark.parametrize("engine", ["native", "jax"])
@pytest.mark.parametrize(("method", "roots"), [("cholesky", ROOTS), ("cholesky", ROOTS[0]), ("svd", ROOTS[0])])
def test_multivariate_normal(method, roots, engine):
    op, mean, size = KINDS.MvNormalRV(method=method), np.array([1.0, -2, 3]), (COUNT, *roots.shape[:-2])
    samples = drawn(op, [mean, roots @ roots.mT], size, engine, shape=(*size, 3))
    assert_white(np.linalg.solve(roots, (samples - mean)[..., None]).reshape(COUNT, -1))


@only_pytensor
def test_multivariate_normal_needs_a_covariance():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        drawn(KINDS.multivariate_normal, [np.zeros(2), np.array([[1.0, 2], [2, 1]])], (4,), shape=(4, 2))


@only_pytensor
def test_matrix_normal_of_pymc():
    op, rows, columns = pytest.importorskip("pymc.distributions.multivariate").matrixnormal, ROOTS[0], ROOTS[0, :2, :2]
    samples = drawn(op, [np.ones((3, 2)), rows, columns], (COUNT,), shape=(COUNT, 3, 2))
    assert_white((np.linalg.inv(rows) @ (samples - 1) @ np.linalg.inv(columns).T).reshape(COUNT, -1))


def test_dirichlet():
    concentrations = np.array([0.3, 2, 5])
    samples = drawn(KINDS.dirichlet, [concentrations], (COUNT,), shape=(COUNT, 3))
    np.testing.assert_allclose(samples.sum(axis=1), 1, rtol=1e-14)
    for sample, own in zip(samples.T, concentrations):
        assert_follows(sample, st.beta(own, concentrations.sum() - own))


def test_multinomial():
    chances = T.dmatrix()
    draw = undeprecated(KINDS.multinomial)(6, chances, rng=shared(np.random.default_rng(0)))
    (samples,) = by_native_engine([draw], {chances: np.tile([0.1, 0.6, 0.3], (COUNT, 1))}, [(COUNT, 3)], simplify=False)
    assert (samples.sum(axis=1) == 6).all()
    for sample, chance in zip(samples.T, [0.1, 0.6, 0.3]):
        assert_follows(sample, st.binom(6, chance))


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("PoissonRV", [[1, np.nan]], "'poisson' must be from 0 to 1e15"),
        ("LaplaceRV", [[0, 0], [1, -1]], "'laplace' must be zero or more"),
        ("IntegersRV", [[0, 3], [1, 3]], "'integers' must be below its upper end"),
    ],
)
def test_impossible_parameter_is_refused(name, parameters, message):
    with pytest.raises(ValueError, match=message):
        drawn(getattr(KINDS, name)(), list(map(np.array, parameters)), (2,))


VALID = {name: cases[0] for name, (cases, _) in (CONTINUOUS | DISCRETE).items() if hasattr(KINDS, name)}
VALID |= {"BernoulliRV": (0.5,), "BinomialRV": (3, 0.5), "NormalRV": (0, 1), "UniformRV": (0.25, 1), "GammaRV": (2, 1)}
VALID |= {"DirichletRV": ([1, 2],), "MultinomialRV": (3, [0.5, 0.25, 0.25])}


def error_of(call, *arguments):
    try:
        with np.errstate(all="ignore"):
            call(*arguments)
    except (ValueError, OverflowError) as error:
        return type(error)
    return None


@pytest.mark.parametrize("name", VALID)
def test_parameters_are_refused_as_the_library_refuses_them(name):
    op = getattr(KINDS, name)()
    is_count = [name == "IntegersRV" or (place == 0 and "omial" in name and "Neg" not in name) for place in range(3)]
    valid = [np.array(each, "int64" if is_count[place] else "float64") for place, each in enumerate(VALID[name])]
    inputs = [T.TensorType(each.dtype.name, [None] * each.ndim)() for each in valid]
    node = undeprecated(module("tensor.random.op").RandomVariable.__call__)(
        op, *inputs, rng=shared(np.random.default_rng(0))
    ).owner
    check = function(inputs, checked_parameters(node), mode=Mode("py", None))
    for place, value in itertools.product(range(len(valid)), [np.nan, -np.inf, -1, 0, 1.5, 7]):
        if is_count[place] and not np.isfinite(value):
            continue
        arguments = [each.copy() for each in valid]
        arguments[place].flat[0] = value
        assert error_of(check, *arguments) is error_of(op.rng_fn, np.random.default_rng(0), *arguments, (2,)), arguments


ENGINES = ["native", pytest.param("jax", marks=only_pytensor)]
INVALID = {
    "bernoulli": (lambda stream, x: stream.bernoulli(x), np.nan, ValueError),
    "binomial": (lambda stream, x: stream.binomial(3, x), 1.5, ValueError),
    "multinomial": (lambda stream, x: stream.multinomial(2, T.concatenate([x, x]))[:2], 0.6, ValueError),
    "normal": (lambda stream, x: stream.normal(0, x), -1, ValueError),
    "normal, constant": (lambda stream, x: stream.normal(x, -1), 0, ValueError),
    "uniform": (lambda stream, x: stream.uniform(0, x), np.inf, OverflowError),
    "normal, beside a draw without a key": (
        lambda stream, x: stream.normal(0, x) + stream.multinomial(300, [0.5, 0.5]),
        -1,
        ValueError,
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", INVALID)
def test_engine_raises_for_an_invalid_parameter(name, engine):
    draw, value, error = INVALID[name]
    x = T.dvector()
    with pytest.raises(error, match=name.partition(",")[0]):
        outputs = [undeprecated(draw)(random_stream(0), x)]
        by_native_engine(outputs, {x: np.array([0.25, value])}, [(2,)], engine=engine, may_call=True)


@pytest.mark.parametrize("engine", ENGINES)
def test_integers_are_uniform_over_any_range(engine):
    ranges = [(0, 2**63 - 1), (-(2**63), 2**63 - 1), (-(2**62), 2**63 - 1), (2**63 - 8, 2**63 - 1), (0, 3 * 2**60)]
    samples = drawn(KINDS.IntegersRV(), list(np.array(ranges).T), (COUNT, len(ranges)), engine)
    for sample, (low, high) in zip(samples.T, ranges):
        offsets = sample.astype(object) - low
        assert offsets.min() >= 0 and offsets.max() < high - low
        for digits in offsets * 7 // (high - low), offsets % 7:
            assert st.chisquare(np.bincount(digits.astype(int), minlength=7)).pvalue > LEAST_P


@pytest.mark.parametrize("engine", ENGINES)
def test_integers_up_to_an_unsigned_end(engine):
    draw = undeprecated(random_stream(0).integers)(-(2**63), np.uint64(2**63), size=(COUNT,))
    (sample,) = by_native_engine([draw], {}, [(COUNT,)], engine=engine)
    assert st.chisquare(np.bincount((sample >> 60) + 8, minlength=16)).pvalue > LEAST_P

"""PyMC in the mode "DOWNHILL": its own checks of its distributions, its samplers and its draws."""

import os

import numpy as np
import pytest
import scipy.stats as st

from downhill.symbolic import config, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import get_mode

pm, checks = pytest.importorskip("pymc"), pytest.importorskip("pymc.testing")

R, PLUS, BIG, UNIT, NAT = checks.R, checks.Rplus, checks.Rplusbig, checks.Unit, checks.Nat
PLACED = {"mu": R, "sigma": PLUS}
# The domain of the value, those of the parameters, and SciPy's form.
DISTRIBUTIONS = {
    "Normal": (R, PLACED, lambda mu, sigma: st.norm(mu, sigma)),
    "Gamma": (PLUS, {"alpha": BIG, "beta": BIG}, lambda alpha, beta: st.gamma(alpha, 0, 1 / beta)),
    "Binomial": (NAT, {"n": checks.NatSmall, "p": UNIT}, st.binom),
    "VonMises": (checks.Circ, {"mu": R, "kappa": PLUS}, lambda mu, kappa: st.vonmises(kappa, mu)),
    "Weibull": (PLUS, {"alpha": BIG, "beta": BIG}, lambda alpha, beta: st.weibull_min(alpha, 0, beta)),
    "Beta": (UNIT, {"alpha": BIG, "beta": BIG}, lambda alpha, beta: st.beta(alpha, beta)),
    "Cauchy": (R, {"alpha": R, "beta": BIG}, lambda alpha, beta: st.cauchy(alpha, beta)),
    "Exponential": (PLUS, {"lam": PLUS}, lambda lam: st.expon(0, 1 / lam)),
    "Gumbel": (R, {"mu": R, "beta": BIG}, lambda mu, beta: st.gumbel_r(mu, beta)),
    "HalfCauchy": (PLUS, {"beta": BIG}, lambda beta: st.halfcauchy(0, beta)),
    "HalfNormal": (PLUS, {"sigma": PLUS}, lambda sigma: st.halfnorm(0, sigma)),
    "InverseGamma": (PLUS, {"alpha": BIG, "beta": BIG}, lambda alpha, beta: st.invgamma(alpha, 0, beta)),
    "Laplace": (R, {"mu": R, "b": BIG}, lambda mu, b: st.laplace(mu, b)),
    "Logistic": (R, {"mu": R, "s": PLUS}, lambda mu, s: st.logistic(mu, s)),
    "LogNormal": (PLUS, {"mu": R, "sigma": BIG}, lambda mu, sigma: st.lognorm(sigma, 0, np.exp(mu))),
    "Moyal": (R, {"mu": R, "sigma": BIG}, lambda mu, sigma: st.moyal(mu, sigma)),
    "Pareto": (PLUS, {"alpha": BIG, "m": BIG}, lambda alpha, m: st.pareto(alpha, 0, m)),
    "Rice": (checks.Domain([0, 0.1, 1, 4, np.inf]), {"b": BIG, "sigma": BIG}, lambda b, sigma: st.rice(b, 0, sigma)),
    "SkewNormal": (R, {"alpha": R, "mu": R, "sigma": BIG}, lambda alpha, mu, sigma: st.skewnorm(alpha, mu, sigma)),
    "StudentT": (R, {"nu": BIG, **PLACED}, lambda nu, mu, sigma: st.t(nu, mu, sigma)),
    "Bernoulli": (checks.Bool, {"p": UNIT}, st.bernoulli),
    "BetaBinomial": (
        NAT,
        {"n": checks.NatSmall, "alpha": BIG, "beta": BIG},
        lambda n, alpha, beta: st.betabinom(n, alpha, beta),
    ),
    "Geometric": (NAT, {"p": UNIT}, st.geom),
    "NegativeBinomial": (NAT, {"n": BIG, "p": UNIT}, st.nbinom),
    "Poisson": (NAT, {"mu": PLUS}, st.poisson),
}
NAMES = list(DISTRIBUTIONS)[: None if "DOWNHILL_TEST_SEEDS" in os.environ else 5]
SEEN = np.array([0.5, 1.5, 4.0])


@pytest.fixture
def by_default():
    with config.change_flags(mode=get_mode("DOWNHILL")):
        yield


@pytest.mark.parametrize("name", NAMES)
def test_log_density(name, by_default, only_kernels):
    domain, domains, form = DISTRIBUTIONS[name]
    method = "logpmf" if domain.dtype == "int64" else "logpdf"
    reference = lambda value, **given: getattr(form(**given), method)(value)  # noqa: E731
    checks.check_logp(getattr(pm, name), domain, domains, reference)


@pytest.mark.parametrize("name", [each for each in NAMES if each not in ("VonMises", "Rice", "SkewNormal")])
def test_log_cdf(name, by_default):
    domain, domains, form = DISTRIBUTIONS[name]
    checks.check_logcdf(getattr(pm, name), domain, domains, lambda value, **given: form(**given).logcdf(value))


@pytest.mark.parametrize("name", NAMES)
def test_draws(name, by_default, only_kernels):
    domain, domains, form = DISTRIBUTIONS[name]
    domains = {key: checks.Domain(each.vals[1:5:2], each.dtype, edges=(None, None)) for key, each in domains.items()}
    check = checks.discrete_random_tester if domain.dtype == "int64" else checks.continuous_random_tester
    rng = np.random.default_rng(0)

    def reference(size, **given):
        return form(**given).rvs(size, random_state=rng)

    # Its test of counts compares two samples as if one were exact, so it needs its many attempts.
    check(getattr(pm, name), domains, ref_rand=reference, size=5000, alpha=1e-3)


def test_a_failed_check_is_a_density_of_zero_in_a_loop_too():
    scales = T.dvector()
    densities = [pm.logp(pm.Normal.dist(0, scales[0]), 0)]
    densities += [scan(lambda scale: pm.logp(pm.Normal.dist(0, scale), 0), scales)[0]]
    first, each = pm.compile([scales], densities, mode="DOWNHILL")([-1, 2])
    assert [first, *each] == [-np.inf, -np.inf, pytest.approx(st.norm(0, 2).logpdf(0))]
    with pm.Model(check_bounds=False):
        assert np.isnan(pm.compile([scales], densities[1], mode="DOWNHILL")([-1])).all()


@pytest.fixture(scope="module")
def model():
    """The posterior of the mean is normal, at 1.5 with a deviation of 0.5."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), 1, observed=SEEN)
    return model


def assert_normal(draws, mean, deviation):
    assert (np.mean(draws), np.std(draws)) == pytest.approx((mean, deviation), abs=0.15 * deviation)


def test_sampling_in_two_processes_and_predicting(model):
    options = {"model": model, "backend": "DOWNHILL", "random_seed": 1}
    trace = pm.sample(tune=200, chains=2, cores=2, quiet=True, compute_convergence_checks=False, **options)
    means = trace.posterior["mean"].values
    assert_normal(means, 1.5, 0.5)
    assert (means[0] != means[1]).all()
    predicted = pm.sample_posterior_predictive(trace, progressbar=False, **options).posterior_predictive["y"].values
    assert_normal(predicted - means[..., None], 0, 1)
    assert_normal(pm.sample_prior_predictive(1000, **options).prior_predictive["y"].values, 0, 2**0.5)


def test_advi(model, only_kernels):
    steps = pm.adagrad_window(learning_rate=0.005)
    found = pm.fit(5000, model=model, backend="DOWNHILL", random_seed=1, progressbar=False, obj_optimizer=steps)
    assert [each.eval(mode="DOWNHILL")[0] for each in (found.mean, found.std)] == pytest.approx([1.5, 0.5], abs=0.15)


def test_composite_draws_have_kernels_and_follow_the_seed(only_kernels):
    walk = pm.AR.dist([0.5], 1, init_dist=pm.Normal.dist(), steps=3, size=4000)
    variables = [walk, pm.NormalMixture.dist([0.25, 0.75], [-20, 20], 1, size=4000)]
    (walks, mixed), again = (pm.draw(variables, backend="DOWNHILL", random_seed=3) for _ in range(2))
    assert (walks == again[0]).all() and (mixed == again[1]).all()
    assert st.kstest((walks[:, 1:] - 0.5 * walks[:, :-1]).ravel(), "norm").pvalue > 1e-3
    assert st.kstest(abs(mixed) - 20, "norm").pvalue > 1e-3
    assert st.binomtest((mixed > 0).sum(), 4000, 0.75).pvalue > 1e-3

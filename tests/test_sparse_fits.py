"""Large fits: sparse structure, conjugate gradients and linear predictors, against dense algebra."""

import numpy as np
import pytest
import scipy
from support import GRAPH, INTERPRETED, param

import downhill
from downhill.solvers.sparse import ldl
from downhill.solvers.sparse.colouring import colour_hessian, colour_jacobian
from downhill.solvers.sparse.patterns import filled, symmetric
from downhill.symbolic import function, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.analysis.sparsity import Sparsity
from downhill.symbolic.library import grad, linalg, module, scan

GROUPS = np.array([0, 0, 3, 1, 7, 7, 2, 11, 5])
BENDS = np.diff(np.eye(12), 2, axis=0)


def mapped(u):
    return scan(lambda now, before: T.cosh(now - before), sequences=[u[1:], u[:-1]])[0]


# Each gives the terms of a loss. The pattern must be exact for the first kind, and only large enough for the rest.
EXACT = {
    "slices": lambda u, a: (u[2:] - 2 * u[1:-1] + u[:-2]) ** 2,
    "gather": lambda u, a: T.exp(u[GROUPS] * a),
    "scatter": lambda u, a: T.cosh(T.inc_subtensor(T.zeros(12)[GROUPS], u[:9])),
    "join": lambda u, a: T.cosh(T.concatenate([u[6:], T.stack([a, u[0]])]) - u[:8]),
    "rows": lambda u, a: T.log(T.exp(u.reshape((4, 3))).sum(axis=1)),
    "columns": lambda u, a: T.cosh(u.reshape((4, 3)).T.prod(axis=1)),
    "product": lambda u, a: u[:6] * u[6:] + a,
    "ratio": lambda u, a: u[:6] / u[6:],
    "constant matrix": lambda u, a: T.cosh(T.dot(BENDS, u)),
    "on the right": lambda u, a: T.cosh(T.dot(u.reshape((3, 4)), np.eye(4, 3) + np.eye(4, 3, -2))),
    "two factors": lambda u, a: T.dot(u[:6].reshape((2, 3)), u[6:].reshape((3, 2))),
    "sparse matrix": lambda u, a: T.cosh(module("sparse").dot(scipy.sparse.csr_matrix(BENDS), u[:, None])),
    "softmax": lambda u, a: module("tensor.special").softmax(u.reshape((3, 4)), axis=0) ** 2,
    "repeat": lambda u, a: T.cosh(T.repeat(u[:4], 2) + u[4:]),
    "map": lambda u, a: mapped(u),
}
ENOUGH = {
    "moving index": lambda u, a: u[T.argsort(u)[:3]] ** 3,
    "moving mask": lambda u, a: T.switch(u > 1.5, u * a, u[::-1] ** 2),
    "running total": lambda u, a: T.cosh(u.cumsum() / 9),
    "overwritten": lambda u, a: T.cosh(T.set_subtensor(u[::3], a)),
    "solve": lambda u, a: linalg("slinalg").solve(T.eye(3) * 9 + a, u.reshape((3, 4))) ** 2,
}


@pytest.mark.parametrize("name", [*EXACT, *ENOUGH])
def test_a_pattern_covers_the_hessian(name):
    x, point = T.dvector("x"), np.random.default_rng(0).uniform(1, 2, 13)
    build, params = (EXACT | ENOUGH)[name], [param(point[:12]), param(point[12])]
    slope = function([x], grad(build(T.specify_shape(x[:12], (12,)), x[12]).sum(), x), mode=INTERPRETED)
    is_entry = abs(np.array([slope(point + move) - slope(point - move) for move in 1e-4 * np.eye(13)])) > 1e-10
    pattern = Sparsity(params, {}).hessian(build(*params).sum()).toarray()
    assert is_entry.any() and not (is_entry & ~(pattern | pattern.T)).any()
    assert name in ENOUGH or np.array_equal(is_entry, pattern | pattern.T)


def random_matrix(size, density, full=0):
    matrix = scipy.sparse.random(size, size, density, "lil", random_state=size)
    matrix[:full] = 0.1
    matrix = (matrix + matrix.T).tocsr()
    matrix = (matrix + scipy.sparse.diags(1 + matrix @ np.ones(size))).tocsr()
    matrix.sort_indices()
    return matrix, symmetric(matrix.astype(bool))


@pytest.mark.parametrize("colour", [colour_hessian, colour_jacobian])
@pytest.mark.parametrize("density", [0.002, 0.1])
def test_a_colouring_recovers_the_matrix(colour, density):
    matrix, pattern = random_matrix(150, density, full=2)
    colouring = colour(pattern)
    assert (colouring.matrix(lambda directions: matrix @ (1.0 * directions)) != matrix).nnz == 0
    assert colouring.count < 12 or density > 0.01 or colour is colour_jacobian


@pytest.mark.parametrize(("size", "density"), [(1, 0), (48, 0.03), (60, 0.03), (600, 0.01)])
def test_the_selected_inverse_is_part_of_the_inverse(size, density):
    (matrix, pattern), rng = random_matrix(size, density), np.random.default_rng(0)
    free, shifts, solver = rng.uniform(size=size) < 0.9, rng.uniform(size=size), ldl.SparseLDL(pattern)
    assert (solver._schur is None) == (size == 60)
    dense = np.where(np.outer(free, free), matrix.toarray() + np.diag(shifts), np.eye(size))
    assert np.log(solver.factor(matrix, shifts, free)).sum() == pytest.approx(np.linalg.slogdet(dense)[1])
    inverse = np.linalg.inv(dense)
    np.testing.assert_allclose(solver.solve(shifts), inverse @ shifts, atol=1e-13)
    np.testing.assert_allclose(solver.inverse_diagonal(), inverse.diagonal(), atol=1e-13)
    np.testing.assert_allclose(solver.selected_inverse().toarray(), inverse * pattern.toarray(), atol=1e-13)
    assert not (solver.factor(filled(pattern, -matrix.data), shifts, free) > 0).all()


def test_a_factor_that_would_fill_in_is_not_begun():
    ends, line = np.random.default_rng(0).integers(20_000, size=(2, 100_000)), scipy.sparse.eye(150, k=1)
    assert not ldl.is_affordable(symmetric(scipy.sparse.csr_matrix((np.ones(100_000, bool), ends))))
    grid, order = scipy.sparse.kronsum(line, line, "csr").astype(bool), np.random.default_rng(0).permutation(22_500)
    assert ldl.is_affordable(symmetric(grid[order][:, order]))


def errors_of(fit):
    return np.concatenate(list(fit.stderr.values()), axis=None)


@pytest.mark.parametrize(("size", "options"), [(600, {}), (1003, {}), (201, GRAPH)])
def test_a_smoother_is_solved_at_once(size, options):
    rng, bends = np.random.default_rng(0), np.diff(np.eye(size), 2, axis=0)
    seen, units = np.sin(np.arange(size) / 40) + rng.normal(0, 0.3, size), 10 ** rng.uniform(-6, 6, size)
    level = param(np.zeros(size), "level") * units
    loss = ((level - seen) ** 2).sum() + 1e4 * ((level[2:] - 2 * level[1:-1] + level[:-2]) ** 2).sum()
    fit, inverse = downhill.fit(loss, **options), np.linalg.inv(np.eye(size) + 1e4 * bends.T @ bends)
    assert (fit.algo, fit.converged, fit.covariance is None) == ("lm", True, size > 1000) and fit.iterations < 12
    np.testing.assert_allclose(fit.params["level"] * units, inverse @ seen, atol=1e-9)
    np.testing.assert_allclose(errors_of(fit) * units, np.sqrt(inverse.diagonal() * fit.loss / (size - 2)), 1e-7)


def test_a_smoother_within_bounds():
    seen, level = (
        np.sin(np.arange(1100) / 30) + np.random.default_rng(0).normal(0, 0.3, 1100),
        param(np.ones(1100), "u"),
    )
    fit = downhill.fit(((level - seen) ** 2).sum() + 9 * ((level[1:] - level[:-1]) ** 2).sum(), bounds={level: (0, 2)})
    found, steps = fit.params["u"], np.diff(np.eye(1100), axis=0)
    matrix, is_free = np.eye(1100) + 9 * steps.T @ steps, found > 0
    slopes = matrix @ found - seen
    assert fit.converged and 300 < is_free.sum() < 800 and abs(slopes[is_free]).max() < 1e-9 < slopes[~is_free].min()
    ratios = errors_of(fit)[is_free] ** 2 / np.linalg.inv(matrix[np.ix_(is_free, is_free)]).diagonal()
    assert np.ptp(ratios) < 1e-9 and np.isnan(errors_of(fit)[~is_free]).all()


class TestCountsInGroups:
    GROUPS, ROWS = 1010, 12_000

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        params = levels, slope = param(np.zeros(cls.GROUPS), "levels"), param(0.0, "slope")
        group, x, y = T.lvector("group"), T.dvector("x"), T.dvector("y")
        link = levels[group] + slope * x
        return params, (T.exp(link) - y * link).sum()

    def fitted(self, model, seed, spread=0.0, empty=(), **options):
        """The fit, and the dense inverse Hessian and scores at its end."""
        rng, (params, loss) = np.random.default_rng(seed), model
        group, x = rng.permutation(np.arange(self.ROWS) % self.GROUPS), rng.normal(50, 10, self.ROWS)
        y = rng.poisson(np.exp(2 + 0.02 * x + spread * rng.normal(size=self.ROWS))) * ~np.isin(group, empty)
        for each in params:
            each.set_value(0 * each.get_value())
        fit = downhill.fit(loss, [group, x, 1.0 * y], **options)
        design = scipy.sparse.hstack([scipy.sparse.identity(self.GROUPS, format="csr")[group], x[:, None]], "csr")
        means = np.exp(design @ np.r_[fit.params["levels"], fit.params["slope"]])
        assert (fit.algo, fit.converged, fit.covariance) == ("newton", True, None)
        assert abs(design.T @ (means - y)).max() < 1e-6
        hessian = (design.T @ scipy.sparse.diags(means) @ design).toarray()
        return fit, np.linalg.inv(hessian), scipy.sparse.diags(means - y) @ design

    @pytest.mark.parametrize("seed", [0, 1])  # The same shapes, and another pattern.
    def test_a_likelihood(self, model, seed):
        fit, inverse, _ = self.fitted(model, seed)
        assert "bear out." in fit.assumption and "sandwich" not in fit.assumption
        np.testing.assert_allclose(errors_of(fit), np.sqrt(inverse.diagonal()), 1e-8)

    @pytest.mark.parametrize("clusters", [None, 300, 3000])
    def test_the_sandwich(self, model, clusters):
        labels = np.arange(self.ROWS) % (units := clusters or self.ROWS)
        fit, inverse, scores = self.fitted(model, 2, spread=0.5, clusters=clusters and labels)
        totals = scipy.sparse.identity(units, format="csr")[labels].T @ scores
        meat = (totals.T @ totals).toarray() * (self.ROWS - 1) / (self.ROWS - self.GROUPS - 1) * units / (units - 1)
        assert "sandwich" in fit.assumption
        np.testing.assert_allclose(errors_of(fit), np.sqrt((inverse @ meat * inverse).sum(axis=1)), 1e-5)

    def test_groups_without_counts_run_off(self, model):
        fit, inverse, _ = self.fitted(model, 3, empty=[5, 900], likelihood=True)
        assert fit.reasons == dict.fromkeys(["levels[5]", "levels[900]"], "it has run off to the end of its range")
        np.testing.assert_allclose(fit.stderr["slope"], np.sqrt(inverse[-1, -1]), 1e-6)


@pytest.mark.parametrize("likelihood", [False, True])
def test_only_what_is_identified_has_errors(likelihood):
    rng = np.random.default_rng(0)
    first, second, x = np.arange(6000) % 1000, rng.integers(12, size=6000), rng.normal(size=6000)
    y = rng.uniform(1, 2, 1000)[first] * rng.uniform(1, 2, 12)[second] + x + rng.normal(0, 0.1, 6000)
    u, v, slope = param(np.zeros(1000), "u"), param(np.zeros(12), "v"), param(0.0, "slope")
    fit = downhill.fit(((u[first] * v[second] + slope * x - y) ** 2).sum() * 50, likelihood=likelihood)
    assert fit.converged and fit.loss < 3000 and fit.reasons == dict.fromkeys("uv", "the data cannot identify it")
    jacobian = np.c_[np.eye(1000)[first] * v.get_value()[second, None], np.eye(12)[second] * u.get_value()[first, None]]
    rest = x - jacobian[:, 1:] @ np.linalg.solve(jacobian[:, 1:].T @ jacobian[:, 1:], x @ jacobian[:, 1:])
    scatter = 0.01 if likelihood else fit.loss / 50 / (6000 - 1012)
    assert fit.stderr["slope"] == pytest.approx(np.sqrt(scatter / rest.dot(rest)), 1e-3 if likelihood else 1e-7)


@pytest.mark.parametrize(("rows", "algo"), [(600, None), (5200, "newton"), (1200, "lbfgs")])
def test_a_product_of_zeros_is_left(rows, algo):
    rng = np.random.default_rng(0)
    table = np.outer(rng.normal(size=rows), rng.normal(size=6)) + rng.normal(0, 0.1, (rows, 6))
    residuals = param(np.zeros((rows, 1))) @ param(np.zeros((1, 6))) - table
    fit = downhill.fit((residuals**2).sum(), algo=algo, covariance=False)
    assert fit.converged and fit.loss == pytest.approx((np.linalg.svd(table, compute_uv=False)[1:] ** 2).sum(), 1e-9)


def test_conjugate_gradients_leave_a_saddle_in_any_units():
    """The norm joins all weights, so there is no structure. The minimum is along the largest of the gains."""
    rng = np.random.default_rng(0)
    gains, units = np.r_[2, rng.uniform(-3, 1, 5199)], 10 ** rng.uniform(-8, 8, 5200)
    x = param(np.zeros(5200), "x") * units
    fit = downhill.fit((x**2).sum() ** 2 / 4 - (gains * x**2).sum() / 2)
    assert (fit.algo, fit.converged) == ("newton", True) and fit.iterations < 40 and np.isnan(errors_of(fit)).all()
    np.testing.assert_allclose(abs(fit.params["x"] * units), np.sqrt(2) * np.eye(1, 5200)[0], atol=1e-7)


def test_conjugate_gradients_within_bounds():
    targets, x = np.random.default_rng(0).normal(size=5100), param(np.ones(5100), "x")
    fit = downhill.fit(T.cosh(x - targets).sum() + (x.sum() - 1000) ** 2 / 1000, bounds={x: (0, None)})
    shift = scipy.optimize.brentq(lambda s: np.sinh(s) - ((targets - s).clip(0).sum() - 1000) / 500, 0, 5, xtol=1e-14)
    assert fit.converged
    np.testing.assert_allclose(fit.params["x"], (targets - shift).clip(0), atol=1e-8)


LINKS = {
    "plain": lambda x, a, b: a + x @ b,
    "turned": lambda x, a, b: T.dot(b, x.T) + a,
    "column": lambda x, a, b: T.dot(x, b[:, None])[:, 0] + a,
    "twice": lambda x, a, b: a + T.dot(x, b) / 4 + T.dot(x * 0.75, b),
}


@pytest.mark.parametrize(("size", "link"), [(110, "plain"), (33, "turned"), (12, "column"), (12, "twice")])
def test_logistic_regression_on_raw_covariates(size, link):
    rng = np.random.default_rng(size)
    plain, units = rng.normal(size=(2000, size)), 10 ** rng.uniform(-3, 3, size)
    covariates = (plain + rng.uniform(0, 20, size)) * units
    seen = rng.binomial(1, scipy.special.expit(plain @ rng.normal(size=size) / np.sqrt(size)))
    a, b, x, y = param(0.0, "a"), param(np.zeros(size), "b"), T.dmatrix("x"), T.dvector("y")
    predictor = LINKS[link](x, a, b)
    loss = (T.softplus(predictor) - y * predictor).sum() + ((b * units) ** 2).sum() / 2
    fit, design = (
        downhill.fit(loss, [covariates, 1.0 * seen], likelihood=True),
        np.c_[np.ones(2000), covariates / units],
    )
    found, prior = np.r_[fit.params["a"], fit.params["b"] * units], np.diag(np.arange(size + 1.0).clip(max=1))
    means = scipy.special.expit(design @ found)
    assert fit.converged and fit.iterations <= 10 and abs((means - seen) @ design + prior @ found).max() < 1e-7
    expected = np.linalg.inv(design.T * means * (1 - means) @ design + prior).diagonal()
    np.testing.assert_allclose(errors_of(fit) * np.r_[1, units], np.sqrt(expected), 1e-6)


def test_the_sandwich_of_many_covariates():
    rng, b = np.random.default_rng(0), param(np.zeros(30), "b")
    x, y = rng.normal(1, 1, (900, 30)), rng.poisson(rng.gamma(1, 9, 900))
    fit = downhill.fit((T.exp(link := T.dot(x, b)) - y * link).sum())
    means = np.exp(x @ fit.params["b"])
    influences = x * (means - y)[:, None] @ np.linalg.inv(x.T * means @ x)
    np.testing.assert_allclose(fit.covariance, influences.T @ influences * 900 / 870, 1e-5, 1e-10)


def test_a_shared_index_may_change_between_fits():
    rng, means = np.random.default_rng(0), param(np.zeros(300), "means")
    seen, partner = rng.normal(size=300), shared(np.arange(300))
    loss = ((means - seen) ** 2).sum() + ((means - means[partner]) ** 2).sum()
    for _ in range(2):
        partner.set_value(rng.permutation(300))
        pairs, fit = np.eye(300) - np.eye(300)[partner.get_value()], downhill.fit(loss)
        inverse = np.linalg.inv(np.eye(300) + pairs.T @ pairs)
        np.testing.assert_allclose(fit.covariance / fit.covariance[0, 0], inverse / inverse[0, 0], atol=1e-10)


def test_a_large_pymc_model_has_errors_on_its_own_scales():
    pm, counts = pytest.importorskip("pymc"), np.random.default_rng(0).poisson(20, 1100)
    with pm.Model() as model:
        rates = pm.Gamma("rates", 2, 1, shape=1100)
        pm.Deterministic("steps", rates[1:] - rates[:-1])
        pm.Poisson("counts", rates, observed=counts)
    fit, variances = downhill.fit(model), (counts + 1) / 4
    np.testing.assert_allclose(fit.stderr["rates"], np.sqrt(variances), 1e-6)
    np.testing.assert_allclose(fit.stderr["steps"], np.sqrt(variances[1:] + variances[:-1]), 1e-6)

"""Losses with kinks, beside the solvers that are made for each: SciPy's linear programs and scikit-learn's.

    python benchmarks/kinks.py

Times are of the processor, for a second fit from zeros. The gap is our loss over the other's, less one.
"""

import time
import warnings

import numpy as np
import scipy.optimize
from sklearn import linear_model, svm

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

x, y = T.dmatrix("x"), T.dvector("y")


def data(rows, columns):
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(rows), rng.normal(size=(rows, columns - 1))]
    return features, features[:, :3] @ [1, 2, -1] + rng.standard_t(3, rows)


def quantile(m, x, y, w):
    return m.maximum(0.9 * (y - x @ w), -0.1 * (y - x @ w)).sum()


def lasso(m, x, y, w):
    return ((y - x @ w) ** 2).mean() / 2 + 0.1 * abs(w).sum()


def sparse_logistic(m, x, y, w):
    return m.log1p(m.exp(-y * (x @ w))).sum() + 10 * abs(w).sum()


def hinge(m, x, y, w):
    return m.maximum(0, 1 - y * (x @ w)).sum() + (w**2).sum() / 2


def by_highs(features, targets):
    found = scipy.optimize.linprog(-targets, A_eq=features.T, b_eq=0 * features[0], bounds=(-0.1, 0.9))
    return -found.eqlin.marginals


def by_scikit_learn(kind, **options):
    model = kind(fit_intercept=False, tol=1e-10, max_iter=100_000, **options)
    return lambda features, targets: model.fit(features, targets).coef_.ravel()


CASES = [
    *((quantile, rows, 10, by_highs) for rows in (1000, 10_000, 100_000)),
    (lasso, 500, 200, by_scikit_learn(linear_model.Lasso, alpha=0.1)),
    (lasso, 300, 1000, by_scikit_learn(linear_model.Lasso, alpha=0.1)),
    (sparse_logistic, 2000, 100, by_scikit_learn(linear_model.LogisticRegression, l1_ratio=1, C=0.1, solver="saga")),
    (hinge, 3000, 20, by_scikit_learn(svm.LinearSVC, loss="hinge")),
]


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def main():
    warnings.simplefilter("ignore", FutureWarning)
    for formula, rows, columns, reference in CASES:
        features, targets = data(rows, columns)
        targets = np.sign(targets) if formula in (sparse_logistic, hinge) else targets
        w = shared(np.zeros(columns), name="w")
        loss = formula(T, x, y, w)
        for _ in range(2):
            w.set_value(np.zeros(columns))
            fit, ours = timed(downhill.fit, loss, [features, targets])
        expected, theirs = timed(reference, features, targets)
        gap = formula(np, features, targets, fit.params["w"]) / formula(np, features, targets, expected) - 1
        print(
            f"{formula.__name__:16}{rows:8,} x {columns:<6,}{fit.stop_reason} in {ours:6.3f} s, "
            f"against {theirs:6.3f} s; "
            f"gap {gap:8.1e}; {(fit.params['w'] == 0).sum()} zeros, against {(expected == 0).sum()}"
        )


if __name__ == "__main__":
    main()

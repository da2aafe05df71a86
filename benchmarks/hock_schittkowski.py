"""Hock and Schittkowski's constrained problems, as published and in other units, beside SciPy's SLSQP.

    python benchmarks/hock_schittkowski.py [numbers of problems]

Each starts from its standard point. SLSQP gets exact gradients, 1,000 iterations and ``ftol=1e-12``. A result is right
if its loss is within 1e-6 of the known minimum, relative to that or to 1, and no constraint fails by more than 1e-6.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

INF, ROOT2 = np.inf, 2**0.5
RESCALINGS = 3


class Case(NamedTuple):
    """The formula takes a module of functions and the variables. It gives the loss, zeros, and non-negative values."""

    formula: Callable[..., tuple[Any, list[Any], list[Any]]]
    start: list[float]
    minimum: float
    low: Any = -INF
    high: Any = INF


def hs46(m, a, b, c, d, e):
    loss = (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return loss, [a**2 * d + m.sin(d - e) - 1, b + c**4 * d**2 - 2], []


def hs77(m, a, b, c, d, e):
    loss = (a - 1) ** 2 + (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return loss, [a**2 * d + m.sin(d - e) - 2 * ROOT2, b + c**4 * d**2 - 8 - ROOT2], []


def hs78(m, a, b, c, d, e):
    return a * b * c * d * e, [a**2 + b**2 + c**2 + d**2 + e**2 - 10, b * c - 5 * d * e, a**3 + b**3 + 1], []


def hs79(m, a, b, c, d, e):
    loss = (a - 1) ** 2 + (a - b) ** 2 + (b - c) ** 2 + (c - d) ** 4 + (d - e) ** 4
    return loss, [a + b**2 + c**3 - 2 - 3 * ROOT2, b - c**2 + d + 2 - 2 * ROOT2, a * e - 2], []


def hs43(m, a, b, c, d):
    loss = a**2 + b**2 + 2 * c**2 + d**2 - 5 * a - 5 * b - 21 * c + 7 * d
    first = 8 - a**2 - b**2 - c**2 - d**2 - a + b - c + d
    return loss, [], [first, 10 - a**2 - 2 * b**2 - c**2 - 2 * d**2 + a + d, 5 - 2 * a**2 - b**2 - c**2 - 2 * a + b + d]


def hs76(m, a, b, c, d):
    loss = a**2 + b**2 / 2 + c**2 + d**2 / 2 - a * c + c * d - a - 3 * b + c - d
    return loss, [], [5 - a - 2 * b - c - d, 4 - 3 * a - b - 2 * c + d, b + 4 * c - 1.5]


def hs100(m, a, b, c, d, e, f, g):
    loss = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6 + 7 * f**2 + g**4
    first, second = 127 - 2 * a**2 - 3 * b**4 - c - 4 * d**2 - 5 * e, 282 - 7 * a - 3 * b - 10 * c**2 - d + e
    third, fourth = 196 - 23 * a - b**2 - 6 * f**2 + 8 * g, -4 * a**2 - b**2 + 3 * a * b - 2 * c**2 - 5 * f + 11 * g
    return loss - 4 * f * g - 10 * f - 8 * g, [], [first, second, third, fourth]


def hs106(m, a, b, c, d, e, f, g, h):
    linear = [1 - 0.0025 * (d + f), 1 - 0.0025 * (e + g - d), 1 - 0.01 * (h - e)]
    first, second = a * f - 833.33252 * d - 100 * a + 83333.333, b * g - 1250 * e - b * d + 1250 * d
    return a + b + c, [], [*linear, first, second, c * h - 1250000 - c * e + 2500 * e]


def hs113(m, a, b, c, d, e, f, g, h, i, j):
    loss = a**2 + b**2 + a * b - 14 * a - 16 * b + (c - 10) ** 2 + 4 * (d - 5) ** 2 + (e - 3) ** 2 + 2 * (f - 1) ** 2
    limits = [
        105 - 4 * a - 5 * b + 3 * g - 9 * h,
        -10 * a + 8 * b + 17 * g - 2 * h,
        8 * a - 2 * b - 5 * i + 2 * j + 12,
        -3 * (a - 2) ** 2 - 4 * (b - 3) ** 2 - 2 * c**2 + 7 * d + 120,
        -5 * a**2 - 8 * b - (c - 6) ** 2 + 2 * d + 40,
        -((a - 8) ** 2) / 2 - 2 * (b - 4) ** 2 - 3 * e**2 + f + 30,
        -(a**2) - 2 * (b - 2) ** 2 + 2 * a * b - 14 * e + 6 * f,
        3 * a - 6 * b - 12 * (i - 8) ** 2 + 7 * j,
    ]
    return loss + 5 * g**2 + 7 * (h - 11) ** 2 + 2 * (i - 10) ** 2 + (j - 7) ** 2 + 45, [], limits


def rosenbrock(a, b):
    return 100 * (b - a**2) ** 2 + (1 - a) ** 2


# fmt: off
CASES = {
    6: Case(lambda m, a, b: ((1 - a) ** 2, [10 * (b - a**2)], []), [-1.2, 1], 0),
    7: Case(lambda m, a, b: (m.log(1 + a**2) - b, [(1 + a**2) ** 2 + b**2 - 4], []), [2, 2], -(3**0.5)),
    10: Case(lambda m, a, b: (a - b, [], [-3 * a**2 + 2 * a * b - b**2 + 1]), [-10, 10], -1),
    11: Case(lambda m, a, b: ((a - 5) ** 2 + b**2 - 25, [], [b - a**2]), [4.9, 0.1], -8.498464223),
    12: Case(lambda m, a, b: (a**2 / 2 + b**2 - a * b - 7 * a - 7 * b, [], [25 - 4 * a**2 - b**2]), [0, 0], -30),
    13: Case(lambda m, a, b: ((a - 2) ** 2 + b**2, [], [(1 - a) ** 3 - b]), [-2, -2], 1, 0),
    14: Case(lambda m, a, b: ((a - 2) ** 2 + (b - 1) ** 2, [a - 2 * b + 1], [1 - a**2 / 4 - b**2]),
             [2, 2], 9 - 2.875 * 7**0.5),
    15: Case(lambda m, a, b: (rosenbrock(a, b), [], [a * b - 1, a + b**2]), [-2, 1], 306.5, -INF, [0.5, INF]),
    18: Case(lambda m, a, b: (a**2 / 100 + b**2, [], [a * b - 25, a**2 + b**2 - 25]), [2, 2], 5, [2, 0], 50),
    19: Case(lambda m, a, b: ((a - 10) ** 3 + (b - 20) ** 3, [],
                              [(a - 5) ** 2 + (b - 5) ** 2 - 100, 82.81 - (b - 5) ** 2 - (a - 6) ** 2]),
             [20.1, 5.84], -6961.81388, [13, 0], 100),
    21: Case(lambda m, a, b: (a**2 / 100 + b**2 - 100, [], [10 * a - b - 10]), [-1, -1], -99.96, [2, -50], 50),
    23: Case(lambda m, a, b: (a**2 + b**2, [],
                              [a + b - 1, a**2 + b**2 - 1, 9 * a**2 + b**2 - 9, a**2 - b, b**2 - a]),
             [3, 1], 2, -50, 50),
    26: Case(lambda m, a, b, c: ((a - b) ** 2 + (b - c) ** 4, [(1 + b**2) * a + c**4 - 3], []), [-2.6, 2, 2], 0),
    27: Case(lambda m, a, b, c: ((a - 1) ** 2 / 100 + (b - a**2) ** 2, [a + c**2 + 1], []), [2, 2, 2], 0.04),
    28: Case(lambda m, a, b, c: ((a + b) ** 2 + (b + c) ** 2, [a + 2 * b + 3 * c - 1], []), [-4, 1, 1], 0),
    29: Case(lambda m, a, b, c: (-a * b * c, [], [48 - a**2 - 2 * b**2 - 4 * c**2]), [1, 1, 1], -16 * ROOT2),
    33: Case(lambda m, a, b, c: ((a - 1) * (a - 2) * (a - 3) + c, [], [c**2 - a**2 - b**2, a**2 + b**2 + c**2 - 4]),
             [0, 0, 3], ROOT2 - 6, 0, [INF, INF, 5]),
    34: Case(lambda m, a, b, c: (-a, [], [b - m.exp(a), c - m.exp(b)]),
             [0, 1.05, 2.9], -np.log(np.log(10)), 0, [100, 100, 10]),
    35: Case(lambda m, a, b, c: (9 - 8 * a - 6 * b - 4 * c + 2 * a**2 + 2 * b**2 + c**2 + 2 * a * b + 2 * a * c, [],
                                 [3 - a - b - 2 * c]), [0.5, 0.5, 0.5], 1 / 9, 0),
    39: Case(lambda m, a, b, c, d: (-a, [b - a**3 - c**2, a**2 - b - d**2], []), [2, 2, 2, 2], -1),
    40: Case(lambda m, a, b, c, d: (-a * b * c * d, [a**3 + b**2 - 1, a**2 * d - c, d**2 - b], []), [0.8] * 4, -0.25),
    43: Case(hs43, [0, 0, 0, 0], -44),
    46: Case(hs46, [ROOT2 / 2, 1.75, 0.5, 2, 2], 0),
    61: Case(lambda m, a, b, c: (4 * a**2 + 2 * b**2 + 2 * c**2 - 33 * a + 16 * b - 24 * c,
                                 [3 * a - 2 * b**2 - 7, 4 * a - c**2 - 11], []), [0, 0, 0], -143.6461422),
    63: Case(lambda m, a, b, c: (1000 - a**2 - 2 * b**2 - c**2 - a * b - a * c,
                                 [8 * a + 14 * b + 7 * c - 56, a**2 + b**2 + c**2 - 25], []),
             [2, 2, 2], 961.7151721, 0),
    65: Case(lambda m, a, b, c: ((a - b) ** 2 + (a + b - 10) ** 2 / 9 + (c - 5) ** 2, [], [48 - a**2 - b**2 - c**2]),
             [-5, 5, 0], 0.9535288567, [-4.5, -4.5, -5], [4.5, 4.5, 5]),
    71: Case(lambda m, a, b, c, d: (a * d * (a + b + c) + c, [a**2 + b**2 + c**2 + d**2 - 40], [a * b * c * d - 25]),
             [1, 5, 5, 1], 17.0140173, 1, 5),
    76: Case(hs76, [0.5] * 4, -103 / 22, 0),
    77: Case(hs77, [2] * 5, 0.24150513),
    78: Case(hs78, [-2, 1.5, 2, -1, -1], -2.91970041),
    79: Case(hs79, [2] * 5, 0.0787768209),
    100: Case(hs100, [1, 2, 0, 4, 0, 1, 1], 680.6300573),
    106: Case(hs106, [5000, 5000, 5000, 200, 350, 150, 225, 425], 7049.24802,
              [100, 1000, 1000, *[10] * 5], [10000] * 3 + [1000] * 5),
    113: Case(hs113, [2, 3, 5, 5, 1, 2, 7, 3, 6, 10], 24.3062091),
}
# fmt: on


class Rescaled:
    """A case whose weights, loss and constraints each have a unit. Seed 0 leaves them at 1."""

    def __init__(self, case):
        self.case, count = case, len(case.start)
        self._weights, self._units = shared(np.ones(count), name="x"), shared(np.ones(count))
        loss, zeros, limits = case.formula(T, *((self._weights / self._units)[place] for place in range(count)))
        self._factors = factors = shared(np.ones(1 + len(zeros) + len(limits)))
        self._loss = factors[0] * loss
        self._constraints = [T.eq(factors[place] * each, 0) for place, each in enumerate(zeros, 1)]
        self._constraints += [factors[place] * each >= 0 for place, each in enumerate(limits, 1 + len(zeros))]

    def _draw(self, seed):
        rng, spread = np.random.default_rng(seed), 6 if seed else 0
        return [10 ** rng.uniform(-spread, spread, len(each.get_value())) for each in (self._units, self._factors)]

    def by_downhill(self, seed, algo=None):
        case, weights, (units, factors) = self.case, self._weights, self._draw(seed)
        for variable, value in ((self._units, units), (self._factors, factors), (weights, units * case.start)):
            variable.set_value(value)
        bounds = {weights: (units * case.low, units * case.high)}
        options = {"params": [weights], "bounds": bounds, "algo": algo, "covariance": False}
        fit = downhill.fit(self._loss, constraints=self._constraints, **options)
        return fit.params["x"] / units, fit.converged, fit.iterations

    def by_slsqp(self, seed):
        case, (units, factors) = self.case, self._draw(seed)
        equalities = len(case.formula(np, *case.start)[1])

        def values(x):
            loss, zeros, limits = case.formula(np, *(x / units))
            return factors * np.array([loss, *zeros, *limits])

        def slopes(x):  # By complex steps.
            return np.array([values(x + 1e-30j * axis).imag for axis in np.diag(units)]).T / (1e-30 * units)

        def part(kind, rows):
            return {"type": kind, "fun": lambda x: values(x)[rows], "jac": lambda x: slopes(x)[rows].copy()}

        found = scipy.optimize.minimize(
            lambda x: values(x)[0],
            units * case.start,
            method="SLSQP",
            jac=lambda x: slopes(x)[0].copy(),
            bounds=scipy.optimize.Bounds(units * case.low, units * case.high),
            constraints=[part("eq", slice(1, 1 + equalities)), part("ineq", slice(1 + equalities, None))],
            options={"maxiter": 1000, "ftol": 1e-12},
        )
        return found.x / units, found.success, found.nit

    def is_right(self, x):
        loss, zeros, limits = self.case.formula(np, *x)
        is_feasible = all(abs(each) <= 1e-6 for each in zeros) and all(each >= -1e-6 for each in limits)
        return is_feasible and abs(loss - self.case.minimum) <= 1e-6 * max(1, abs(self.case.minimum))


def main(numbers):
    """Each cell has the iterations, after ``+`` if it is right, ``!`` if it is wrong and claims success, else ``-``."""
    warnings.simplefilter("ignore")
    marks = {"by_downhill": [], "by_slsqp": []}
    for number in numbers:
        problem, line = Rescaled(CASES[number]), f"{number:4}"
        for name, rows in marks.items():
            rows.append([])
            for seed in range(1 + RESCALINGS):
                started = time.process_time()
                x, claims_success, iterations = getattr(problem, name)(seed)
                rows[-1].append("+" if problem.is_right(x) else "!" if claims_success else "-")
                line += f" {rows[-1][-1]}{iterations:<4}" + "?" * (rows[-1][-1] == "+" and not claims_success)
            line += f" {1e3 * (time.process_time() - started):6.1f} ms |"
        print(line, flush=True)
    for name, rows in marks.items():
        is_right = np.array(rows) == "+"
        print(
            f"{name[3:]}: {is_right[:, 0].sum()} of {len(rows)} right as published, "
            f"{is_right[:, 1:].sum()} of {is_right[:, 1:].size} rescaled; "
            f"{(np.array(rows) == '!').sum()} wrong successes"
        )


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or list(CASES))

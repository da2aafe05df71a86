"""Fits NIST's 27 reference problems of nonlinear regression from both starts, beside SciPy's least_squares."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import scipy.optimize

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

RIGHT_DIGITS, RIGHT_ERROR_DIGITS = 4, 3
# A fit is away from a stationary point if a Gauss-Newton step in one parameter would gain this share of the loss.
STATIONARY = 1e-8


def rational(b, x, degree):
    above = sum(b[power] * x**power for power in range(degree + 1))
    return above / (1 + sum(b[degree + power] * x**power for power in range(1, degree + 1)))


def enso(b, x, m):
    cycles = ((12, b[1], b[2]), (b[3], b[4], b[5]), (b[6], b[7], b[8]))
    return b[0] + sum(c * m.cos(2 * np.pi * x / period) + s * m.sin(2 * np.pi * x / period) for period, c, s in cycles)


def gauss(b, x, m):
    return b[0] * m.exp(-b[1] * x) + sum(b[i] * m.exp(-((x - b[i + 1]) ** 2) / b[i + 2] ** 2) for i in (2, 5))


# Each takes the parameters, the predictor, and NumPy or the tensor module.
MODELS = {
    "Bennett5": lambda b, x, m: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda b, x, m: b[0] * (1 - m.exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda b, x, m: m.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x, m: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x, m: b[0] / b[1] * m.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1 Gauss2 Gauss3": gauss,
    "Hahn1 Thurber": lambda b, x, m: rational(b, x, 3),
    "Kirby2": lambda b, x, m: rational(b, x, 2),
    "Lanczos1 Lanczos2 Lanczos3": lambda b, x, m: sum(b[i] * m.exp(-b[i + 1] * x) for i in (0, 2, 4)),
    "MGH09": lambda b, x, m: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x, m: b[0] * m.exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x, m: b[0] + b[1] * m.exp(-x * b[3]) + b[2] * m.exp(-x * b[4]),
    "Misra1b": lambda b, x, m: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x, m: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x, m: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x, m: b[0] - b[1] * x[:, 0] * m.exp(-b[2] * x[:, 1]),
    "Rat42": lambda b, x, m: b[0] / (1 + m.exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x, m: b[0] / (1 + m.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x, m: b[0] - b[1] * x - m.arctan(b[2] / (x - b[3])) / np.pi,
}


@dataclass
class Case:
    """A problem from one start. Its parameters and its residuals are multiplied by ``units`` and ``unit``."""

    name: str
    model: object
    x: np.ndarray
    y: np.ndarray
    start: np.ndarray
    certified: np.ndarray
    certified_errors: np.ndarray
    units: np.ndarray
    unit: float

    def residuals(self, b):
        return (self.model(b / self.units, self.x, np) - self.y) * self.unit

    def jacobian(self, b):
        """By the complex step, which is exact to rounding."""
        steps = 1e-30 * np.where(b, abs(b), self.units)
        return np.transpose([self.residuals(b + 1j * move).imag for move in np.diag(steps)]) / steps

    def digits(self, found, certified):
        """Of the worst parameter, up to the 11 that NIST gives."""
        return float(np.nan_to_num(-np.log10(np.clip(abs(found / self.units / certified - 1).max(), 1e-11, 1))))

    def is_stationary(self, b):
        residuals, jacobian = self.residuals(b), self.jacobian(b)
        gains = np.nan_to_num((residuals @ jacobian) ** 2 / (jacobian**2).sum(axis=0))
        rounding = np.square(1e-13 * self.y * self.unit).sum()  # Lanczos1 has no other residuals.
        return gains.max() <= STATIONARY * (residuals @ residuals) + rounding


def read_cases(folder, rng=None):
    for name, model in sorted((name, model) for names, model in MODELS.items() for name in names.split()):
        text = (folder / f"{name}.dat").read_text()
        *starts, certified, errors = np.loadtxt(re.findall(r"^ +b\d+ =(.*)$", text, re.MULTILINE)).T
        table = np.loadtxt(text.splitlines()[60:])
        x, y = (table[:, 1:], np.log(table[:, 0])) if name == "Nelson" else (table[:, 1], table[:, 0])
        for number, start in enumerate(starts, 1):
            powers = np.zeros(len(start) + 1) if rng is None else rng.integers(-6, 7, len(start) + 1)
            *units, unit = 10.0**powers
            yield Case(f"{name} {number}", model, x, y, start * units, certified, errors, np.array(units), unit)


def symbolic(case):
    b, units, unit = shared(case.start.copy(), name="b"), shared(case.units), shared(case.unit)
    x, y = T.dmatrix("x") if case.x.ndim == 2 else T.dvector("x"), T.dvector("y")
    return b, (((case.model(b / units, x, T) - y) * unit) ** 2).sum()


def by_fit(case):
    b, loss = symbolic(case)
    fit = downhill.fit(loss, [case.x, case.y], params=[b])
    return fit.params["b"], fit.stop_reason, fit.stderr["b"]


def by_optimizer(case, algo, **options):
    b, loss = symbolic(case)
    optimizer = downhill.build(algo, loss, params=[b])
    optimizer.minimize([case.x, case.y], verbose=0, **options)
    return b.get_value(), optimizer.stop_reason, None


def by_scipy(case):
    result = scipy.optimize.least_squares(case.residuals, case.start, case.jacobian)
    return result.x, "converged" if result.success else "failed", None


SOLVERS = {
    "fit": by_fit,
    "lm": lambda case: by_optimizer(case, "lm"),
    "lbfgs": lambda case: by_optimizer(case, "lbfgs"),
    "irprop+": lambda case: by_optimizer(case, "irprop+", max_updates=100_000),  # It can creep on for millions.
    "least_squares": by_scipy,
}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("solvers", nargs=-1, type=click.Choice(list(SOLVERS)))
@click.option("--seed", default=0, show_default=True, help="Draws the powers of ten, from -6 to 6.")
def main(folder, solvers, seed):
    warnings.simplefilter("ignore", RuntimeWarning)
    solvers, totals = solvers or list(SOLVERS), {}
    for units, rng in (("published", None), ("rescaled", np.random.default_rng(seed))):
        click.echo(f"\n| Right digits in {units} units | {' | '.join(solvers)} |\n|---" + "|---" * len(solvers) + "|")
        for case in read_cases(folder, rng):
            cells = []
            for solver in solvers:
                b, reason, errors = SOLVERS[solver](case)
                digits, counts = case.digits(b, case.certified), totals.setdefault((solver, units), Counter())
                counts.update(
                    right=int(digits >= RIGHT_DIGITS),
                    digits=digits,
                    false=int(reason == "converged" and not case.is_stationary(b)),
                    unmoved=int(np.array_equal(b, case.start)),
                )
                cells.append(f"{digits:.1f}, {reason}")
                if errors is not None:
                    digits = case.digits(errors, case.certified_errors)
                    counts.update(errors=int(digits >= RIGHT_ERROR_DIGITS))
                    cells[-1] += f", errors {digits:.1f}"
            click.echo(f"| {case.name} | {' | '.join(cells)} |")
    click.echo(
        f"\n| Of 54 fits | Units | Right to {RIGHT_DIGITS} digits | Mean digits | Errors right to {RIGHT_ERROR_DIGITS} "
        "| Converged, not stationary | Start returned |\n" + "|---" * 7 + "|"
    )
    for (solver, units), counts in sorted(totals.items()):
        cells = (
            counts["right"],
            f"{counts['digits'] / 54:.1f}",
            counts.get("errors", ""),
            counts["false"],
            counts["unmoved"],
        )
        click.echo(f"| {solver} | {units} | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()

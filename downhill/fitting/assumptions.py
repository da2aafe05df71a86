"""What a standard error may assume: that which the graph proves, the user declares, or the data bear out."""

import contextlib
import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..helpers.warning import warn
from ..solvers.constraints.sqp import ActiveSet
from ..solvers.evaluator import Evaluator, Point
from ..solvers.problem import MOST_FOR_A_MATRIX, MOST_FOR_DENSE_STEPS
from ..symbolic.analysis.row_terms import NoRows
from . import active_set, covariance, selected_errors
from .sandwich import Sandwich
from .scores import Scores
from .selected_errors import AnySpread, SelectedSpread
from .sparse_sandwich import SparseSandwich

_NONE = "There are no standard errors."
_DECLARE = "if the loss is a negative log-likelihood, pass likelihood=True"
SERIAL = f"the gradients of neighbouring rows are correlated; pass clusters=, or {_DECLARE}"
SEVERAL_SETS = f"if each of the inputs is a sample and none a grid, pass robust=True; or {_DECLARE}"
_TWO_MEANS = "the loss adds up means over different lengths; write it as a total, or pass its data as data"


class Request(NamedTuple):
    """What the user has asked for and declared."""

    covariance: bool | None
    likelihood: bool
    robust: bool
    clusters: np.ndarray | None  # Numbered from zero.
    level: float = 0.95
    intervals: str = "errors"
    is_posterior: bool = False  # The loss is a whole negative log density, whatever it looks like.


class Family(Enum):
    """What likelihood the loss defines."""

    SQUARES = auto()
    LIKELIHOOD = auto()
    OTHER = auto()


class Errors(NamedTuple):
    spread: AnySpread
    assumption: str
    bread: AnySpread | None = None  # The inverse curvature that they come from.
    variance: float = math.nan  # The factor from that to the covariance. A sandwich has none.
    observations: int | None = None
    freedom: float = math.inf  # Of Student's t for the intervals.
    family: Family = Family.OTHER


ScoresOf = Callable[[bool], Scores]  # Of the squares, or of the loss.


def withheld(count: int, reason: str) -> Errors:
    return Errors(covariance.unknown(count, reason), _NONE)


def is_selected(evaluator: Evaluator, request: Request, of_squares: bool) -> bool:
    """Whether the errors come from a selected inverse, without the covariance."""
    is_large = evaluator.weights.count > MOST_FOR_DENSE_STEPS
    return is_large and not request.covariance and evaluator.structure(of_squares) is not None


def _sandwich(scores: Scores, x: np.ndarray, bread: AnySpread) -> Sandwich:
    return SparseSandwich(scores, x, bread) if isinstance(bread, SelectedSpread) else Sandwich(scores, x, bread)


def about_squares(residuals: int, freedom: int) -> str:
    scatter = f"the scatter of the {residuals:,} residuals ({freedom:,} degrees of freedom)"
    return f"Errors assume least squares, with {scatter}."


def without_rows(reason: NoRows, request: Request) -> str:
    return f"the rows of the loss are not known, as {reason}" + ("" if request.robust else f"; {_DECLARE}")


def errors_of_squares(
    evaluator: Evaluator, point: Point, request: Request, scores_of: ScoresOf, active: ActiveSet | None
) -> Errors:
    """For a point of an evaluator of squares, whose residuals are observations."""
    source = selected_errors if is_selected(evaluator, request, True) else covariance
    if active is not None and active.holds_anything:
        bread: AnySpread = active_set.inverse_gauss_newton(active, evaluator, point)
    else:
        bread = source.inverse_gauss_newton(evaluator, point)
    if request.robust:
        return _from_the_rows(bread, point, request, lambda: scores_of(True))
    residuals = int(point.count)
    if (freedom := residuals - bread.rank) <= 0:
        return withheld(len(point.x), covariance.NO_FREEDOM)
    variance = 2 * point.loss / freedom
    return Errors(
        bread.scaled(variance), about_squares(residuals, freedom), bread, variance, residuals, freedom, Family.SQUARES
    )


def errors_of_any_loss(
    evaluator: Evaluator, point: Point, request: Request, scores_of: ScoresOf, active: ActiveSet | None
) -> Errors:
    source = selected_errors if is_selected(evaluator, request, False) else covariance
    if source is covariance and len(point.x) > MOST_FOR_A_MATRIX:  # Only its squares were sparse.
        return withheld(len(point.x), "its Hessian is dense, and too large to invert")
    if active is not None and active.holds_anything:
        bread: AnySpread = active_set.inverse_hessian(active)
    else:
        bread = source.inverse_hessian(evaluator, point)
    if request.likelihood and not request.robust:
        return _as_declared(bread, point, request, lambda: scores_of(False))
    return _from_the_rows(bread, point, request, lambda: scores_of(False))


def _likelihood(scale: float) -> str:
    return "a negative log-likelihood" + (f", scaled up from a mean by {scale:,.10g}" if scale != 1 else "")


def _as_declared(bread: AnySpread, point: Point, request: Request, scores: Callable[[], Scores]) -> Errors:
    if math.isnan(scale := 1 if request.is_posterior else point.count):
        return withheld(len(point.x), _TWO_MEANS)
    rows = None
    with contextlib.suppress(NoRows):  # Then nothing is there to check the user's word against.
        _warn_if_contradicted(sandwich := _sandwich(scores(), point.x, bread), scale, request.is_posterior)
        rows = sandwich.rows
    assumed = "a normal posterior around its mode" if request.is_posterior else f"{_likelihood(scale)}, as declared"
    errors = _of_a_likelihood(bread, scale, rows, assumed)
    return errors._replace(family=Family.OTHER) if request.is_posterior else errors


def _of_a_likelihood(bread: AnySpread, scale: float, rows: int | None, assumed: str) -> Errors:
    return Errors(
        bread.scaled(1 / scale), f"Errors assume {assumed}.", bread, 1 / scale, rows, math.inf, Family.LIKELIHOOD
    )


def _warn_if_contradicted(sandwich: Sandwich, scale: float, is_posterior: bool) -> None:
    ratios, advice = sandwich.contradictions(scale), "robust=True gives errors that do not rely on it"
    if len(ratios) and scale == 1 and not is_posterior and sandwich.bears_out(sandwich.rows):
        advice = f"it looks like a mean over the {sandwich.rows:,} rows, so write it with sum() or mean()"
    elif sandwich.terms.has_other_terms:  # A prior makes the estimates scatter less than their errors.
        ratios = ratios[ratios > 1]
    if len(ratios):
        factor = math.sqrt(ratios.max() if ratios.max() > 1 else ratios.min())
        subject = "the model's likelihood" if is_posterior else "that the loss is a negative log-likelihood"
        warn(f"the data contradict {subject}: they show a scatter of {factor:.2g} times a standard error; {advice}")


def _from_the_rows(bread: AnySpread, point: Point, request: Request, scores: Callable[[], Scores]) -> Errors:
    if len(bread.reasons) == len(point.x):
        return Errors(bread, _NONE)
    try:
        sandwich = _sandwich(scores(), point.x, bread)
    except NoRows as reason:
        errors = withheld(len(point.x), without_rows(reason, request))
        errors.spread.reasons |= bread.reasons
        return errors
    if sandwich.is_serially_correlated():
        return withheld(len(point.x), SERIAL)
    rows = f"{sandwich.rows:,} rows"

    def as_sandwich(why: str, freedom: int = sandwich.rows - bread.rank) -> Errors:
        return Errors(sandwich.spread(), f"Errors are the sandwich, {why}.", bread, math.nan, sandwich.rows, freedom)

    if request.clusters is not None:
        return as_sandwich(f"for {sandwich.units:,} clusters of {rows}", sandwich.units - 1)
    if request.robust:
        return as_sandwich(f"for {rows}")
    for scale in dict.fromkeys([point.count, 1, sandwich.rows]):
        if scale >= 1 and sandwich.bears_out(scale):
            return _of_a_likelihood(bread, scale, sandwich.rows, f"{_likelihood(scale)}, which the {rows} bear out")
    if sandwich.terms.has_several_sets:
        return withheld(len(point.x), SEVERAL_SETS)
    return as_sandwich(f"since the {rows} do not bear out a likelihood")

"""What Python and the search's kernel tell each other, and where."""

from dataclasses import dataclass
from enum import IntEnum

from ...compiler.plan.kernels import Code


@dataclass(frozen=True)
class SearchCode(Code):
    """The kernel is the same for all models of this description."""

    weights: int
    is_squares: bool
    is_bounded: bool
    singles: tuple[bool, ...]  # Which weights are float32.
    width: int  # The fits that are under way at once.
    item_sizes: tuple[int, ...]  # Of each array of which a fit has its own.
    has_covariance: bool
    source: str  # A digest of the code that writes it.

    @property
    def has_root(self) -> bool:
        return self.has_covariance and self.width == 1

    @property
    def sums(self) -> int:
        return SUM_GRADIENT + self.weights + self.weights * (self.weights + 1) // 2

    @property
    def results(self) -> int:
        return RESULT_WEIGHTS + self.weights * (2 + self.weights * (self.has_covariance + self.has_root))


class Ending(IntEnum):
    CONVERGED = 0  # At a plain minimum, where the errors hold.
    UNDETERMINED = 1  # It has lost its way in a direction of which the data say nothing.
    BAD_START = 2
    UNSETTLED = 3  # Anything else, which is for the general solver.
    FAILED_CHECK = 4  # An evaluation has raised an error, for this fit or for one beside it.
    NOT_FINITE = 5  # Quick sums were not, so the fit is for guarded ones.


# The task is this header of integers, then the address of each sum, and then a copy for each array of a fit's own.
(
    TASK_DRIVER,
    TASK_JOB,  # The driver's, which evaluates the sums.
    TASK_FITS,
    TASK_TRIALS,  # The address of the weights to evaluate.
    TASK_STARTS,
    TASK_START_PITCH,  # Zero if all fits have one start.
    TASK_RESULTS,
    TASK_RESULT_PITCH,
    TASK_SETTINGS,
    TASK_STOP,  # Another thread sets it to end the call.
    TASK_HEADER,
) = range(11)
COPY_SOURCE, COPY_TARGET, COPY_ELEMENTS, COPY_WORDS = range(4)
# The settings are these floats, then the lower bounds and the upper ones.
SETTING_EPSILON, SETTING_SETTLED, SETTING_IS_QUICK, SETTING_BOUNDS = range(4)
# After the gradient comes the lower triangle of the Hessian. For squares, both are halved.
# The first four are their ``Totals``; or for any other loss its value, the divisor of its mean, its rows and zero.
SUM_LOSS, SUM_COUNT, SUM_WEIGHTED, SUM_NEGATIVES, SUM_SHOWN, SUM_GRADIENT = range(6)
# After the weights come their standard errors, then perhaps the covariance, and then perhaps a root of that.
# It is the inverse Hessian times RESULT_VARIANCE. For a fit that is undetermined, the loss is the lowest that it found.
RESULT_ENDING, RESULT_ITERATIONS, RESULT_LOSS, RESULT_COUNT, RESULT_VARIANCE, RESULT_WEIGHTS = range(6)

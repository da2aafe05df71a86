"""Limited-memory BFGS, by SciPy, over the compiled loss and gradient."""

import warnings
from typing import Any, NoReturn

import numpy as np

from . import stages
from .base import Optimizer, Rule
from .options import UPDATE_DEFAULTS, count
from .symbolic.library import Variable
from .training.passes import Fault
from .training.run import Run
from .util import shared_like

_NO_LIMIT = 2**31 - 1


class LBFGS(Optimizer):
    r"""SciPy's L-BFGS-B: a quasi-Newton method for smooth losses on the full batch.

    Each iteration, which counts as an epoch, searches along :math:`-B g`, where :math:`B` estimates the
    inverse Hessian from the latest changes in the parameters and the gradient. SciPy drives that loop, so
    only :meth:`minimize` is available.

    Options: ``lbfgs_memory=10`` (changes kept), ``lbfgs_ftol=2.2e-9`` (stop below this relative fall of the
    loss), ``lbfgs_gtol=1e-5`` (stop when no element of the projected gradient is larger).

    Reference: R. Byrd, P. Lu, J. Nocedal and C. Zhu, "A Limited Memory Algorithm for Bound Constrained
    Optimization", 1995.
    """

    _default_batch_size = 0

    def _prepare(
        self,
        *,
        lbfgs_memory: int = 10,
        lbfgs_ftol: float = 2.220446049250313e-9,
        lbfgs_gtol: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        self._settings = {"maxcor": count("lbfgs_memory", lbfgs_memory, 1), "ftol": lbfgs_ftol, "gtol": lbfgs_gtol}
        self._gradients: list[Variable] = []
        for name in [name for name in UPDATE_DEFAULTS if name != "bounds" and stages.is_on(kwargs.pop(name, 0))]:
            warnings.warn(f"lbfgs chooses its own steps, so it ignores {name}", stacklevel=2)
        super()._prepare(**kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        self._gradients.append(shared_like(param, "gradient"))
        yield self._gradients[-1], grad

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("SciPy drives the loop of lbfgs, so it serves minimize() alone; watch it with callback=")

    _steps = get_updates = f_step = _refuse

    def _drive(self, run: Run) -> None:
        import scipy.optimize

        if run.passes.feed.length != 1:
            raise ValueError("lbfgs needs the full batch; leave out batch_size, or give the Dataset batch_size=0")
        search = _Search(run, self._params, self._gradients)
        limits = [self._limits.get(param, (-np.inf, np.inf)) for param in self._params]
        bounds = scipy.optimize.Bounds(*(search.flatten(side) for side in zip(*limits))) if self._limits else None
        settings = {**self._settings, "maxiter": _NO_LIMIT, "maxfun": _NO_LIMIT}
        with run.active():
            while run.may_continue():  # Once more whenever a callback has moved the parameters.
                try:
                    scipy.optimize.minimize(
                        search.loss_and_gradient,
                        search.restart(),
                        method="L-BFGS-B",
                        jac=True,
                        bounds=bounds,
                        callback=search.accept,
                        options=settings,
                    )
                finally:
                    search.leave_trial()
                search.conclude()


class _Search:
    """Moves values between SciPy's flat vector and the run."""

    def __init__(self, run: Run, params: list[Variable], gradients: list[Variable]) -> None:
        self._run, self._params, self._gradients = run, params, gradients
        self._shapes = [np.shape(param.get_value(borrow=True)) for param in params]
        self._ends = np.cumsum([np.prod(shape, dtype="int64") for shape in self._shapes])[:-1]

    def flatten(self, values: Any) -> np.ndarray:
        pieces = [np.broadcast_to(value, shape).ravel() for value, shape in zip(values, self._shapes)]
        return np.concatenate(pieces, dtype="float64")

    def _read(self, variables: list[Variable]) -> np.ndarray:
        return self.flatten(variable.get_value(borrow=True) for variable in variables)

    def _move_to(self, point: np.ndarray) -> None:
        for param, piece, shape in zip(self._params, np.split(point, self._ends), self._shapes):
            param.set_value(piece.astype(param.dtype).reshape(shape), borrow=True)

    def restart(self) -> np.ndarray:
        self._point = self._read(self._params)
        self._accepted: tuple[np.ndarray, np.ndarray] | None = None
        self._fault: Fault | None = None
        self._is_on_trial = self._was_halted = False
        return self._point.copy()

    def loss_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        passes = self._run.passes
        self._is_on_trial = True
        self._move_to(point)
        means = passes.advance(1)
        self._run.note_progress(None)
        assert means is not None
        fault, passes.fault = passes.fault, None
        if fault is None:
            self._trial = means, self._read(self._gradients)
            self._accepted = self._accepted or self._trial
            return means[0, 0], self._trial[1]
        self._fault = fault
        if self._accepted is None:
            return 0.0, np.zeros_like(point)  # Ends the search at once.
        # SciPy cannot back away from NaN, so it is shown a slope that rises instead.
        loss = self._accepted[0][0, 0]
        return loss + abs(loss) + 1, -self._accepted[1]

    def accept(self, point: np.ndarray) -> None:
        assert self._accepted is not None
        self._move_to(point)
        self._point, self._is_on_trial, self._fault = self._read(self._params), False, None
        (before, _), self._accepted = self._accepted, self._trial
        self._run.note_progress(before)
        if not self._run.may_continue() or not np.array_equal(self._point, self._read(self._params)):
            self._was_halted = True
            raise StopIteration

    def leave_trial(self) -> None:
        if self._is_on_trial:
            self._move_to(self._point)

    def conclude(self) -> None:
        if self._was_halted:
            return
        if self._fault is None:
            self._run.stop_reason = "converged"
        else:
            self._run.note_progress(None, self._fault)

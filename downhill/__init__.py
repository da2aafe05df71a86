"""Minimize a symbolic Aesara or PyTensor loss through one compiled training function."""

from typing import Any

from . import adaptive, base, dataset, first_order, schedules, symbolic, util
from . import pickles as _pickles  # noqa: F401  # It serves the names in older pickles.
from .adaptive import (
    ADADELTA,
    ADAGRAD,
    ESGD,
    SOAP,
    Adam,
    Adamax,
    AdamW,
    IRPropMinus,
    IRPropPlus,
    Muon,
    Prodigy,
    RAdam,
    RMSProp,
    RProp,
    RPropMinus,
    RPropPlus,
    ScheduleFree,
)
from .auto.optimizer import Auto, sets_a_rule
from .base import Optimizer, build
from .data.convert import ports_for
from .data.opening import require_arrays
from .dataset import Dataset
from .engines.native import linker as _linker  # noqa: F401  # It registers the mode.
from .engines.native.function import function
from .first_order import NAG, SGD
from .fitting.each import fit_each
from .fitting.fit import fit
from .fitting.many.result import Fits
from .fitting.result import Fit
from .lbfgs import LBFGS
from .sampling.compile import compile_pymc_model
from .solvers.constraints.leaves import with_their_leaves
from .solvers.levenberg import LM
from .solvers.newton import Newton
from .symbolic.analysis.constraints import check_constraints
from .symbolic.library import Variable
from .theano.importer import use_theano_names
from .training.run import Monitors
from .training.saving import load, save
from .updates.objective import with_valid_monitors

__version__ = "3.1.0"
__all__ = [
    "ADADELTA",
    "ADAGRAD",
    "ESGD",
    "LBFGS",
    "LM",
    "NAG",
    "SGD",
    "SOAP",
    "Adam",
    "AdamW",
    "Adamax",
    "Auto",
    "Dataset",
    "Fit",
    "Fits",
    "IRPropMinus",
    "IRPropPlus",
    "Muon",
    "Newton",
    "Optimizer",
    "Prodigy",
    "RAdam",
    "RMSProp",
    "RProp",
    "RPropMinus",
    "RPropPlus",
    "ScheduleFree",
    "adaptive",
    "base",
    "build",
    "compile_pymc_model",
    "dataset",
    "first_order",
    "fit",
    "fit_each",
    "function",
    "load",
    "minimize",
    "save",
    "schedules",
    "symbolic",
    "use_theano_names",
    "util",
]


def minimize(
    loss: Variable,
    train: Any = None,
    valid: Any = None,
    params: Any = None,
    inputs: Any = None,
    algo: str | None = None,
    updates: Any = (),
    monitors: Any = (),
    monitor_gradients: bool = False,
    batch_size: int | None = None,
    train_batches: int | None = None,
    valid_batches: int | None = None,
    **options: Any,
) -> tuple[Monitors, Monitors]:
    """Minimize ``loss``, and leave its parameters at the lowest validation loss seen.

    Returns the last epoch's training monitors and the best validation's. See :class:`Optimizer` for
    ``params``, ``inputs``, ``updates``, ``monitors`` and ``monitor_gradients``.

    Parameters
    ----------
    train, valid
        A :class:`Dataset` or what one is made from. ``valid`` defaults to ``train``, and a loss without
        inputs needs neither.
    algo
        The name of an algorithm. By default ``'auto'``, or ``'rmsprop'`` if any option of an update rule is given.
    batch_size
        Rows in a batch: by default 32, or all for ``lbfgs``, ``lm``, ``newton`` and the four named RProp variants.
        ``auto`` chooses.
    train_batches, valid_batches
        Batches in an epoch and in a validation; all by default.
    options
        The options of the run and of the algorithm, such as ``learning_rate`` and ``max_updates``. ``newton``, ``lm``
        and ``lbfgs`` take ``constraints``, a list of comparisons such as ``a + b <= 1``.
    """
    if constraints := check_constraints(options.get("constraints")):
        loss, inputs = with_their_leaves(loss, constraints, params, inputs)
    monitors = with_valid_monitors(monitors, options.get("valid_monitors"))
    if algo is None:
        algo = "rmsprop" if sets_a_rule(options) else "auto"
    optimizer = build(algo, loss, params, inputs, updates, monitors, monitor_gradients)
    for data in (train, valid):
        if isinstance(data, (list, tuple)) and optimizer._inputs:  # Here a list holds arrays, never batches.
            require_arrays(data, ports_for(optimizer._inputs))
    return optimizer.minimize(
        train, valid, batch_size=batch_size, train_batches=train_batches, valid_batches=valid_batches, **options
    )

"""Models of pytensor-ml, read through that library's own functions."""

from collections.abc import Mapping, Sequence

from pytensor_ml import pytensorf
from pytensor_ml.pytensorf.rewrite import carry_scan_statistics, hoist_scan_draws

from ..symbolic.library import Variable
from .conventions import Conventions, Graph


class Layers(Conventions):
    def untrainable(self, loss: Variable) -> set[Variable]:
        detached = set(pytensorf.collect_trainable_params(loss)) - set(pytensorf.collect_differentiable_params(loss))
        return detached.union(pytensorf.collect_non_trainable_params(loss), pytensorf.collect_step_counters(loss))

    def for_training(self, outputs: Sequence[Variable], updates: Mapping[Variable, Variable]) -> Graph:
        results, carried = carry_scan_statistics(hoist_scan_draws([*outputs, *updates.values()]))
        statistics = pytensorf.collect_non_trainable_updates(results[0]) | carried
        given = dict(zip(updates, results[len(outputs) :]))
        return results[: len(outputs)], statistics | pytensorf.collect_clock_updates(results, updates) | given

    def for_prediction(self, outputs: Sequence[Variable], updates: Mapping[Variable, Variable]) -> Graph:
        results = pytensorf.rewrite_for_prediction([*outputs, *updates.values()])
        return results[: len(outputs)], dict(zip(updates, results[len(outputs) :]))

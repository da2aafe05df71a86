"""Phase one: from any start to a point that meets the constraints, or to the reason why there is none."""

import math

import numpy as np

from .lagrangian import Role
from .model import Model, Step
from .region import Region
from .rows import Iterate, RowEvaluator

_NUDGES = (0, 0.01, 0.3, 1, 1, 3, 10)  # Of the weights' sizes, for further tries.
_LOSS_SHARE, _DISTANCE_SHARE = 1e-3, 1e-6  # Beside the violations, in the objective of a step.
_MOST_WITH_THE_LOSS, _MOST_ITERATIONS, _MOST_REWEIGHINGS = 30, 200, 30


class Infeasible(ValueError):
    """No point has been found that meets the constraints."""


def feasible_point(rows: RowEvaluator, x: np.ndarray) -> np.ndarray:
    if (start := rows.start_at(x)) is None:
        named = _listed(rows, rows.blocks[rows.is_undefined]) if rows.is_undefined.any() else "a constraint"
        raise Infeasible(f"{named} is not finite at the start; try other starting parameters")
    first, rng, sizes = None, np.random.default_rng(0), abs(start.x)
    # Where the constraints are linear, the first failure is a proof.
    for nudge in _NUDGES[: 1 if rows.lagrangian.is_linear else None]:
        if (
            here := rows.at(start.x + nudge * sizes * rng.normal(size=len(sizes)), start.x) if nudge else start
        ) is None:
            continue
        search = _PhaseOne(rows, rows.with_loss(here))
        if search.descend(uses_loss=True) or search.descend(uses_loss=False):
            return search.inside()[: rows.count]
        if first is None:
            first, sizes = search, np.maximum(search.region.sizes, search.region.units)
    assert first is not None
    raise Infeasible(first.explanation())


def _listed(rows: RowEvaluator, blocks: np.ndarray) -> str:
    return " and ".join(dict.fromkeys(rows.lagrangian.blocks[each].label for each in np.unique(blocks)))


class _PhaseOne:
    """It lowers the total of the violations. The loss breaks the ties, so as to find a part that is worth searching."""

    def __init__(self, rows: RowEvaluator, start: Iterate) -> None:
        self._rows, self._here, self.region = rows, start, Region(len(start.x))
        self._is_constraint = rows.roles != Role.KINK
        self._step: Step | None = None

    def descend(self, uses_loss: bool) -> bool:
        """Say whether the end is feasible."""
        for iteration in range(_MOST_WITH_THE_LOSS if uses_loss else _MOST_ITERATIONS):
            if not (here := self._here).violations.any():
                return True
            model = self._model(uses_loss and here.point is not None)
            reach = abs(here.jacobian).dot(self.region.units)
            if not iteration:
                self.region.radius = max(1, 2 * np.nan_to_num(abs(here.violations) / reach, posinf=0).max())
            if iteration < _MOST_REWEIGHINGS:  # Weights that kept changing could lead in circles.
                self._weights = np.nan_to_num(self._is_constraint / (abs(here.gaps) + reach), posinf=0)
            if (trial := self._better(model)) is None:
                return False
            self._here = trial
        return not self._here.violations.any()

    def _model(self, uses_loss: bool) -> Model:
        model = Model(self._rows, self._here, None, uses_loss)
        model.take_curvature(None)
        self.region.reshape(model)
        model.convexify(self.region.units)
        return model

    def _total(self, gaps: np.ndarray) -> float:
        return self._weights.dot(np.where(self._rows.roles == Role.EQUALITY, abs(gaps), gaps.clip(0)))

    def _better(self, model: Model) -> Iterate | None:
        here, rows, region, total = self._here, self._rows, self.region, self._total(self._here.violations)
        while True:
            step = self._step = self._elastic_step(model)
            gaps = here.gaps + here.jacobian.dot(step.end - here.x)
            left = self._total(
                gaps * (abs(gaps) > here.errors + 1e-12 * abs(here.jacobian).dot(abs(step.end - here.x)))
            )
            if not total - left > 1e-9 * total:
                return None
            # The multipliers of such a step say nothing of the loss, so the correction goes without them.
            plain = step._replace(solution=step.solution._replace(multipliers=0 * gaps), slopes=0 * step.slopes)
            trial = (None if left else model.corrected(plain)) or rows.at(step.end, here.x)
            ratio = -1.0 if trial is None else (total - self._total(trial.violations)) / (total - left)
            if trial is not None and model.is_known:
                surprise = rows.with_loss(trial).loss - here.loss + step.gain
                ratio = ratio if surprise <= max(abs(step.gain), region.stake / 10) else -1
            region.adapt(step, ratio)
            if ratio > 1e-4:
                return trial

    def _elastic_step(self, model: Model) -> Step:
        box, here, weights = self.region.box, self._here, self._weights
        slopes = abs(here.jacobian).dot(box)
        scale = (weights * slopes)[here.violations != 0].max() or 1
        span = abs(model.gradient).dot(box) + np.square(model.root * box).sum() + model.jumps.dot(slopes)
        share = _LOSS_SHARE * scale / span if span else 0
        root = np.concatenate([math.sqrt(share) * model.root, np.diag(math.sqrt(_DISTANCE_SHARE * scale) / box)])
        least, most = -weights * (self._rows.roles == Role.EQUALITY), weights + share * model.jumps
        return model.step_for(here, box, share * model.gradient, root, least, most, None)

    def inside(self) -> np.ndarray:
        """The feasible point; or if the loss is not finite there, as a logarithm on the boundary, one further in."""
        if self._rows.with_loss(here := self._here).point is None:
            model = self._model(uses_loss=False)
            for radius in (1, 0.1, 0.01, 1e-4):
                trial = model.corrected(model.step(radius * self.region.units))
                if trial is not None and trial.point is not None:
                    return trial.x
        return here.x

    def explanation(self) -> str:
        rows, here, step = self._rows, self._here, self._step
        assert step is not None
        worst = (self._weights * abs(here.violations)).argmax()
        own, label = rows.blocks == rows.blocks[worst], rows.lagrangian.blocks[rows.blocks[worst]].label
        text = f"{label} fails by {abs(here.violations[own]).max():.6g}"
        if own.sum() > 1:
            text += f" in {np.count_nonzero(here.violations[own]):,} of its {own.sum():,} elements"
        pulls = abs(step.solution.multipliers) > 1e-3 * self._weights
        labels = np.array([block.label for block in rows.lagrangian.blocks])[rows.blocks]
        rivals = [_listed(rows, rows.blocks[(pulls | (here.violations != 0)) & (labels != "") & (labels != label)])]
        is_held = (here.x <= rows.evaluator.low) | (here.x >= rows.evaluator.high)
        rivals += ["the bounds"] * bool((is_held & (step.slopes != 0)).any())
        text += f", in conflict with {others}" if (others := " and ".join(filter(None, rivals))) else ""
        if rows.lagrangian.is_linear:
            return f"no point is feasible: at best, {text}"
        return f"no feasible point was found: at best, {text}; if there is one, try other starting parameters"

"""Phase one: from any start to a point that meets the constraints, or to the reason why there is none."""

import math

import numpy as np

from .lagrangian import Role
from .model import Model, Step
from .region import Region
from .rows import Iterate, RowEvaluator

_NUDGES = (0, 0.01, 0.3, 1, 1, 3, 10)  # Of the weights' sizes, for further tries.
_FIRST_SHARE, _FADING, _LAST_SHARE = 10.0, 0.4, 1e-4  # Of the loss beside the violations, from step to step.
_DISTANCE_SHARE = 1e-6  # It makes the nearest of equally good steps the best.
_FAR = 30  # First radii, within which the constraints must be.
_MOST_ITERATIONS, _MOST_REWEIGHINGS = 200, 30


class Infeasible(ValueError):
    """No point has been found that meets the constraints."""


def feasible_point(rows: RowEvaluator, x: np.ndarray) -> np.ndarray:
    if (start := rows.start_at(x)) is None:
        named = _listed(rows, rows.blocks[rows.is_undefined]) if rows.is_undefined.any() else "a constraint"
        raise Infeasible(f"{named} is not finite at the start; try other starting parameters")
    first, rng, sizes = None, np.random.default_rng(0), abs(start.x)
    # Where the constraints are linear, the first failure is a proof.
    for nudge in _NUDGES[: 1 if rows.lagrangian.is_linear else None]:
        if (here := rows.at(start.x + nudge * sizes * rng.normal(size=len(sizes)), start.x)) is None:
            continue
        search = _PhaseOne(rows, rows.with_loss(here))
        if search.descend():
            return search.inside()[: rows.count]
        if first is None:
            first, sizes = search, np.maximum(search.region.sizes, search.region.units)
    assert first is not None
    raise Infeasible(first.explanation())


def _listed(rows: RowEvaluator, blocks: np.ndarray) -> str:
    return " and ".join(dict.fromkeys(rows.lagrangian.blocks[each].label for each in np.unique(blocks)))


class _PhaseOne:
    """A penalty method: it lowers the total of the violations, plus a share of the loss that fades.

    Without the loss it would use any weight to meet a constraint, however much that spoiled a good start.
    """

    def __init__(self, rows: RowEvaluator, start: Iterate) -> None:
        self._rows, self._here, self.region = rows, start, Region(len(start.x))
        self._step: Step | None = None

    def descend(self) -> bool:
        """Say whether the end is feasible."""
        share, is_fresh = _FIRST_SHARE, True
        for iteration in range(_MOST_ITERATIONS):
            if not (here := self._here).violations.any():
                return True
            model = self._model(share > 0 and here.point is not None)
            reach = abs(here.jacobian).dot(self.region.units)
            if is_fresh:  # The units may come from a loss that is zero here.
                self.region.radius = max(1, np.nan_to_num(abs(here.violations) / reach, posinf=0).max() / _FAR)
            if iteration < _MOST_REWEIGHINGS:  # Weights that kept changing could lead in circles.
                self._weights = np.nan_to_num((self._rows.roles != Role.KINK) / (abs(here.gaps) + reach), posinf=0)
            if (trial := self._better(model, share)) is None and not model.is_known:
                return False
            self._here, is_fresh = trial or here, trial is None
            share *= _FADING * (share > _LAST_SHARE)
        return not self._here.violations.any()

    def _model(self, uses_loss: bool) -> Model:
        model = Model(self._rows, self._here, None, uses_loss)
        model.take_curvature(None)
        self.region.reshape(model)
        model.convexify(self.region.units)
        return model

    def _total(self, gaps: np.ndarray) -> float:
        return self._weights.dot(np.where(self._rows.roles == Role.EQUALITY, abs(gaps), gaps.clip(0)))

    def _better(self, model: Model, share: float) -> Iterate | None:
        here, rows, total = self._here, self._rows, self._total(self._here.violations)
        while True:
            step, factor = self._elastic_step(model, share)
            self._step, move = step, step.end - here.x
            gaps = here.gaps + here.jacobian.dot(move)
            left = self._total(gaps * (abs(gaps) > here.errors + 1e-12 * abs(here.jacobian).dot(abs(move))))
            if not (promise := total - left + factor * step.gain) > 1e-9 * total:
                return None
            # The multipliers of such a step are not those of the loss, so the correction goes without them.
            plain = step._replace(solution=step.solution._replace(multipliers=0 * gaps), slopes=0 * step.slopes)
            trial, fall = (None if left else model.corrected(plain)) or rows.at(step.end, here.x), -math.inf
            if trial is not None:
                fall = total - self._total(trial.violations)
                fall += factor * (here.loss - rows.with_loss(trial).loss) if factor else 0
            self.region.adapt(step, fall / promise)
            if fall > 1e-4 * promise:
                return trial

    def _elastic_step(self, model: Model, share: float) -> tuple[Step, float]:
        """With the factor of the loss, at which its range over the box is that share of the violations'."""
        box, here, weights = self.region.box, self._here, self._weights
        slopes = abs(here.jacobian).dot(box)
        scale = (weights * slopes)[here.violations != 0].max() or 1
        span = abs(model.gradient).dot(box) + np.square(model.root * box).sum() + model.jumps.dot(slopes)
        factor = share * scale / span if span else 0
        root = np.concatenate([math.sqrt(factor) * model.root, np.diag(math.sqrt(_DISTANCE_SHARE * scale) / box)])
        least, most = -weights * (self._rows.roles == Role.EQUALITY), weights + factor * model.jumps
        return model.step_for(here, box, factor * model.gradient, root, least, most, None), factor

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

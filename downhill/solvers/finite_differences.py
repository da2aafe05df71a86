"""Finite differences of the gradient measure the curvature of the loss, and so give each weight its natural unit."""

from dataclasses import dataclass

import numpy as np
import scipy

from .evaluator import Evaluator, Point

_MOST_FOR_A_MATRIX, _MOST_FOR_A_FIRST_MATRIX = 32, 10  # Weights; each costs two gradients or more.
_SWEEPS = 12
_PROBES_IN_A_SWEEP = 2
_TINY = np.finfo("float64").tiny


@dataclass
class Curvature:
    units: np.ndarray  # Moving one weight by its unit adds about 1/2 to the loss, besides the slope's share.
    matrix: np.ndarray | None = None  # The Hessian in those units, if there are few weights.
    is_basin: bool = False  # The slope turns within a short probe, as it does not on a kink, a plateau or an edge.

    def whitening(self, chosen: np.ndarray) -> np.ndarray:
        """For the chosen weights, directions along which the curvature is 1 or -1."""
        assert self.matrix is not None
        matrix = self.matrix[np.ix_(chosen, chosen)]
        values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
        # The Hessian is symmetric, so the part that is not shows how small a curvature can be trusted.
        floor = np.maximum(1e-2 * np.linalg.norm((matrix - matrix.T) @ vectors, axis=0), 1e-14)
        return self.units[chosen, None] * vectors / np.sqrt(np.maximum(abs(values), floor))

    def gain(self, gradient: np.ndarray, free: np.ndarray) -> float:
        """What a Newton step on the free weights would take off the loss."""
        gain = np.square(gradient * self.units)[free].sum()
        if self.matrix is not None:
            gain = max(gain, np.square(gradient[free] @ self.whitening(free)).sum())
        return float(gain / 2)

    def stiffness(self, sizes: np.ndarray) -> float:
        """What changing each weight by its whole size would add to the loss, if the curvature held."""
        return float(np.square(sizes / self.units).sum())


def loss_scale(point: Point) -> float:
    return abs(point.loss) or float(abs(point.gradient * point.x).sum() or abs(point.gradient).sum() or 1)


def sizes_of(evaluator: Evaluator, point: Point) -> np.ndarray:
    """Among many weights, one that is near zero is so by chance, and its array tells more of its size."""
    return abs(point.x) if len(point.x) <= _MOST_FOR_A_MATRIX else _by_array(evaluator, abs(point.x))


def _by_array(evaluator: Evaluator, values: np.ndarray) -> np.ndarray:
    """The mean of each array's values, in the place of each of them."""
    pieces = np.split(values, np.cumsum(evaluator.weights.lengths)[:-1])
    return np.repeat([piece.sum() / max(1, len(piece)) for piece in pieces], evaluator.weights.lengths)


def first_guess(evaluator: Evaluator, point: Point) -> Curvature:
    """Units in proportion to the weights' sizes; or if some have none, roughly measured ones."""
    sizes = sizes_of(evaluator, point)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1  # Only where probing starts.
    guess = Curvature(np.where(sizes > 0, sizes, typical) / np.sqrt(loss_scale(point)))
    if sizes.all():
        return guess
    if len(sizes) <= _MOST_FOR_A_FIRST_MATRIX:
        return measure_matrix(evaluator, point, guess)
    return _equilibrate(evaluator, point, guess, len(sizes) > _MOST_FOR_A_MATRIX)


def measure(evaluator: Evaluator, point: Point, guess: Curvature) -> Curvature:
    if len(point.x) <= _MOST_FOR_A_MATRIX:
        return measure_matrix(evaluator, point, guess)
    found = _equilibrate(evaluator, point, guess, False)
    slope = point.gradient * found.units * evaluator.is_free(point)
    direction = slope / scipy.linalg.norm(slope, check_finite=False)
    move = _probe_length(evaluator, point, found) * found.units * direction
    probe = _probe(evaluator, point, move)
    found.is_basin = probe is not None and probe.turns(point.gradient, move, _is_cut(evaluator, point, move))
    return found


@dataclass
class _Probe:
    """The changes in the gradient at the two ends of a short move."""

    ahead: np.ndarray
    behind: np.ndarray
    span: np.ndarray  # From end to end, as rounding and the bounds have left it.
    rise: float  # Of the loss at both ends together.

    @property
    def change(self) -> np.ndarray:
        return self.ahead - self.behind

    @property
    def bend(self) -> np.ndarray:
        """Zero where the gradient is linear."""
        return self.ahead + self.behind

    def turns(self, gradient: np.ndarray, direction: np.ndarray, is_cut: bool) -> bool:
        """Whether the slope is small beside its change to either side; or to one, if a bound has cut the other."""
        changes = abs(self.ahead @ direction), abs(self.behind @ direction)
        return bool(abs(gradient @ direction) <= (max if is_cut else min)(changes) / 2)


def _probe(evaluator: Evaluator, point: Point, move: np.ndarray) -> _Probe | None:
    if (ahead := evaluator.at(point.x + move)) is None or (behind := evaluator.at(point.x - move)) is None:
        return None
    rise = (ahead.loss - point.loss) + (behind.loss - point.loss)
    return _Probe(ahead.gradient - point.gradient, behind.gradient - point.gradient, ahead.x - behind.x, rise)


def _is_cut(evaluator: Evaluator, point: Point, move: np.ndarray) -> bool:
    return bool((abs(move) > np.minimum(point.x - evaluator.low, evaluator.high - point.x)).any())


def _probe_length(evaluator: Evaluator, point: Point, curvature: Curvature) -> float:
    """In units. It changes the loss by far more than rounding does, and by far less than its size."""
    epsilon = evaluator.epsilon
    rise = max(epsilon ** (1 / 3) * loss_scale(point), 1e3 * epsilon * curvature.stiffness(point.x), _TINY)
    return float(np.sqrt(rise))


def _refitted(
    point: Point,
    slopes: np.ndarray,
    units: np.ndarray,
    curvatures: np.ndarray,
    is_rough: np.ndarray,
    least: float = 1e-200,
) -> np.ndarray:
    """The units in which ``curvatures`` would be one.

    Where the loss is straight, a unit is a move that would use it all up. Where the gradient is rounding noise,
    as for a weight that has no effect, the unit does not grow.
    """
    curvatures = np.maximum(curvatures, 1e-3 * np.square(slopes * units) / loss_scale(point))
    curvatures = np.where(is_rough | (curvatures == 0), np.maximum(curvatures, 1), curvatures)
    return np.clip(units / np.sqrt(np.clip(curvatures, least, 1 / least)), 1e-150, 1e150)


def _is_rough(gradient: np.ndarray, change: np.ndarray, bend: np.ndarray) -> np.ndarray:
    return abs(bend) >= np.maximum(abs(change), abs(gradient)) / 4


def measure_matrix(evaluator: Evaluator, point: Point, guess: Curvature) -> Curvature:
    """Probe each weight, and again until the probe has about the length that its own result asks for."""
    count, gradient = len(point.x), point.gradient
    found, hessian = Curvature(guess.units.copy()), np.zeros((count, count))
    steps, turns = np.full(count, np.nan), np.zeros(count, bool)
    for _ in range(_SWEEPS):
        length = _probe_length(evaluator, point, found)
        due = np.flatnonzero(~(abs(np.log10(length * found.units / steps)) < 0.5))
        for i in due:
            unit, axis = found.units[i], np.eye(count)[i]
            steps[i] = step = length * unit
            if (probe := _probe(evaluator, point, step * axis)) is None:
                found.units[i], turns[i] = unit / 100, False
                continue
            hessian[:, i], is_cut = probe.change / (probe.span[i] or np.inf), _is_cut(evaluator, point, step * axis)
            is_rough = _is_rough(gradient, probe.change, probe.bend)[i]
            curvature = abs(hessian[i, i]) * unit**2
            if is_rough and not is_cut:  # Both ends may lie beyond the basin, where there is no slope at all.
                curvature = max(curvature, probe.rise / length**2)
            found.units[i] = _refitted(point, gradient[i], unit, curvature, is_rough)
            effect = max(abs(gradient[i]), abs(probe.change[i])) * max(abs(point.x[i]), step)
            turns[i] = effect <= 100 * evaluator.epsilon * abs(point.loss) or probe.turns(gradient, axis, is_cut)
        if not len(due):
            break
    found.matrix = np.nan_to_num(found.units[:, None] * hessian * found.units, nan=0, posinf=0, neginf=0)
    found.is_basin = bool(turns[evaluator.is_free(point)].all())
    return found


def _equilibrate(evaluator: Evaluator, point: Point, guess: Curvature, is_by_array: bool) -> Curvature:
    """Ruiz's scaling of the Hessian's rows to a length of one, which products with random vectors estimate."""
    found, free, rng = Curvature(guess.units), evaluator.is_free(point), np.random.default_rng(0)
    for _ in range(_SWEEPS):
        length, units = _probe_length(evaluator, point, found) / np.sqrt(len(free)), found.units
        moves = (length * units * free * rng.choice([-1, 1], len(units)) for _ in range(_PROBES_IN_A_SWEEP))
        if not (probes := [probe for move in moves if (probe := _probe(evaluator, point, move))]):
            found.units = units / 100
            continue
        sizes = [abs(point.gradient), *np.mean([(abs(probe.change), abs(probe.bend)) for probe in probes], axis=0)]
        slope, change, bend = (_by_array(evaluator, each) for each in sizes) if is_by_array else sizes
        refitted = _refitted(point, slope, units, change * units / (2 * length), _is_rough(slope, change, bend), 1e-12)
        found.units = np.where(free | is_by_array, refitted, units)
        if (abs(np.log10(found.units / units)) < 1).all():
            break
    return found


def hessian_products(evaluator: Evaluator, point: Point, directions: np.ndarray) -> np.ndarray | None:
    """By Richardson's extrapolation, for directions along which the curvature is about one or less."""
    stiffness = abs(point.hessian.diagonal()).dot(point.x * point.x)
    noise = evaluator.epsilon * np.sqrt(stiffness + abs(point.loss))
    length, columns = (noise * loss_scale(point)) ** (1 / 3), []
    for direction in directions.T:
        probes = [
            evaluator.gradient(evaluator.weights.rounded(point.x + k * length * direction)) for k in (1, -1, 2, -2)
        ]
        if len(gradients := [probe.gradient for probe in probes if probe is not None]) < len(probes):
            return None
        columns.append(np.dot([8, -8, -1, 1], gradients) / (12 * length))
    return np.transpose(columns)

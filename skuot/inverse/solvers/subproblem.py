"""Minimise a quadratic model of the loss plus a penalty."""

import numpy as np

from skuot._typing import Array
from skuot.inverse.curvature import invert
from skuot.inverse.metric import Metric
from skuot.inverse.solvers.optimality import Momentum, Optimality
from skuot.pairwise.products import inner, mix
from skuot.penalties import Penalty

_ALWAYS_DENSE = 150
_LARGEST_DENSE = 1000
_STEPS_BEFORE_FACTORING = 60
_STEPS_BETWEEN_TUNING = 25
_MOST_STEPS = 3000


class Hessian:
    """The matrix ``metric / step_length - left.T @ right``."""

    def __init__(
        self, metric: Metric, step_length: float, left: Array, right: Array
    ) -> None:
        self._metric, self._step_length, self._left, self._right = (
            metric,
            step_length,
            left,
            right,
        )
        self._dense = self.dense() if len(metric.scale) <= _ALWAYS_DENSE else None

    def dense(self) -> Array:
        """All of it."""
        return self._metric.dense / self._step_length - mix(self._left.T, self._right)

    def times(self, vector: Array) -> Array:
        """Its product with a vector."""
        if self._dense is not None:
            return self._dense.dot(vector)
        row = vector[None]
        low_rank = mix(inner(row, self._left), self._right)
        return (self._metric.times(row) / self._step_length - low_rank)[0]


def minimise_model(
    start: Array,
    slope: Array,
    hessian: Hessian,
    optimality: Optimality,
    accuracy: float,
) -> tuple[Array, Array, bool]:
    """The minimiser, the quadratic's gradient there, and whether they were reached.

    Gradient steps crawl when features are nearly collinear or of very unlike sizes,
    so methods that factor the Hessian take over.
    """
    penalty, model = optimality.penalty, (hessian, optimality, accuracy)
    coef, gradient, done = _accelerate(start, slope, *model, _STEPS_BEFORE_FACTORING)
    if done:
        return coef, gradient, True
    if isinstance(penalty, Penalty) and len(coef) <= _LARGEST_DENSE:
        method = _pivot if penalty.entrywise else _alternate
        coef = method(
            coef, gradient, hessian.dense(), penalty, accuracy * optimality.scale
        )
        gradient = slope + hessian.times(coef - start)
    return _accelerate(coef, gradient, *model, _MOST_STEPS)


def _alternate(
    start: Array, gradient: Array, hessian: Array, penalty: Penalty, slack: Array
) -> Array:
    """ADMM, with its step tuned to balance the two parts of the error."""
    diagonal = np.diag(hessian).copy()
    size = len(penalty.weights)
    diagonal[:size] = penalty.weights**2 * np.median(
        diagonal[:size] / penalty.weights**2
    )
    coef, multiplier = start, -gradient
    for step in range(_MOST_STEPS):
        if step % _STEPS_BETWEEN_TUNING == 0:
            inverse = invert(hessian + np.diag(diagonal))
        smooth = start + inverse.dot(diagonal * (coef - start) - gradient - multiplier)
        before, coef = coef, penalty.prox(smooth + multiplier / diagonal, diagonal)
        multiplier = multiplier + diagonal * (smooth - coef)
        apart = np.abs(hessian.dot(smooth - coef) / slack).max()
        moving = np.abs(diagonal * (coef - before) / slack).max()
        if apart + moving < 0.5:
            break
        if (step + 1) % _STEPS_BETWEEN_TUNING == 0:
            diagonal = diagonal * np.clip(np.sqrt(apart / (moving + 1e-300)), 0.2, 5)
    return coef


def _pivot(
    coef: Array, gradient: Array, hessian: Array, penalty: Penalty, slack: Array
) -> Array:
    """The active-set method, for an ℓ1 penalty."""
    thresholds = np.pad(
        penalty.alpha * penalty.weights, (0, len(coef) - len(penalty.weights))
    )
    coef, signs, free = coef.copy(), np.sign(coef), thresholds == 0
    for _ in range(5 * len(coef)):
        active = np.flatnonzero((signs != 0) | free)
        subgradient = (gradient + thresholds * signs)[active]
        move = -np.linalg.solve(hessian[np.ix_(active, active)], subgradient)
        shrinking = (move * signs[active] < 0) & ~free[active]
        lengths = np.full(len(active), np.inf)
        lengths[shrinking] = -coef[active][shrinking] / move[shrinking]
        length = lengths.min(initial=1.0)
        coef[active] += length * move
        gradient = gradient + mix(length * move[None], hessian[active])[0]
        if length < 1:
            leaving = active[lengths.argmin()]
            coef[leaving] = signs[leaving] = 0.0
            continue
        excess = (np.abs(gradient) - thresholds) / slack
        excess[active] = 0.0
        if excess.max() < 0.5:
            break
        signs[excess.argmax()] = -np.sign(gradient[excess.argmax()])
    return coef


def _accelerate(
    start: Array,
    slope: Array,
    hessian: Hessian,
    optimality: Optimality,
    accuracy: float,
    most_steps: int,
) -> tuple[Array, Array, bool]:
    """Restarted FISTA on a quadratic plus the penalty, and whether it finished."""
    diagonal = optimality.diagonal
    coef, gradient, ahead, ahead_gradient = start, slope, start, slope
    curvature, momentum = 0.0, Momentum()
    for _ in range(most_steps):
        trial = optimality.step(ahead, ahead_gradient, curvature or 1.0)
        move = trial - ahead
        pushed, change = move * diagonal, hessian.times(move)
        length = pushed.dot(move)
        if length == 0:
            return trial, ahead_gradient, True
        needed = change.dot(move) / length
        if needed < -1e-9 * curvature:
            raise np.linalg.LinAlgError("The model is not convex.")
        if needed > curvature or not curvature:
            curvature = 1.2 * max(needed, 1e-12)
            continue
        trial_gradient, advance = ahead_gradient + change, trial - coef
        if curvature * optimality.size(pushed) <= accuracy:
            return trial, trial_gradient, True
        share = momentum(pushed, advance)
        ahead = trial + share * advance
        ahead_gradient = trial_gradient + share * (trial_gradient - gradient)
        coef, gradient = trial, trial_gradient
    return coef, gradient, False

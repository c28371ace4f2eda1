"""A limited-memory BFGS model of the loss, and its minimiser under a penalty.

The model starts from Sinkhorn's metric on the potentials and the loss's metric on
the coefficients. With Y the changes of gradient, S the steps, each pair scaled to
s·y = 1, and Q = triu(S Yᵀ)⁻ᵀ S, its inverse is (I - QᵀY) M₀ (I - YᵀQ) + QᵀQ.
"""

from collections.abc import Callable

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import State
from skuot.inverse.metric import Metric
from skuot.inverse.products import inner, mix
from skuot.pairwise.simd import kernel
from skuot.pairwise.tiles import dot
from skuot.solvers.optimality import Optimality

_MOST_INNER_STEPS = 20_000
_LARGEST_DENSE = 150


@kernel
def _project(vector: Array, onto: Array, along: Array, weights: Array) -> None:
    """``vector -= (onto @ vector - weights) @ along``; ``weights`` gets the product."""
    for k in range(len(onto)):
        weights[k] = dot(onto[k], vector) - weights[k]
    for k in range(len(onto)):
        weight, row = weights[k], along[k]
        for j in range(len(vector)):
            vector[j] -= weight * row[j]


@kernel
def _admit(steps: Array, changes: Array, slot: int, step: Array, change: Array) -> None:
    """Update Q and Y for a newer pair, which takes the place of the oldest."""
    for k in range(len(steps)):
        weight, row = dot(steps[k], change), steps[k]
        for j in range(len(step)):
            row[j] -= weight * step[j]
    steps[slot], changes[slot] = step, change


class Secants:
    """The last few steps and changes of gradient. They do not depend on the penalty."""

    def __init__(self, metric: Metric, size: int, memory: int = 24) -> None:
        self._metric, self._split = metric, size - len(metric.scale)
        self._steps, self._changes = np.zeros((2, memory, size))
        self.count, self._reach = 0, 1.0

    def forget(self) -> None:
        """Go back to plain steps."""
        self.count, self._reach = 0, 1.0

    def _pairs(self) -> tuple[Array, Array]:
        return self._steps[: self.count], self._changes[: self.count]

    def _plain(self, vector: Array, state: State) -> Array:
        """M₀ times a vector, before scaling."""
        split = self._split
        on_coef = self._metric.solve(vector[None, split:])[0]
        return np.concatenate([vector[:split] / state.stiffness, on_coef])

    def remember(self, before: State, after: State) -> None:
        """Learn the curvature between two states."""
        step, change = after.point - before.point, after.gradient - before.gradient
        curvature = dot(step, change)
        if not curvature > 1e-14 * np.abs(step * change).sum():
            return
        self._reach = curvature / dot(change, self._plain(change, after))
        slot, root = self.count % len(self._steps), np.sqrt(curvature)
        self.count += 1
        _admit(*self._pairs(), slot, step / root, change / root)

    def _inverse_times(self, vector: Array, state: State) -> Array:
        steps, changes = self._pairs()
        vector, weights = vector.copy(), np.zeros(len(steps))
        _project(vector, steps, changes, weights)
        vector = self._reach * self._plain(vector, state)
        _project(vector, changes, steps, weights)
        return vector

    def proposal(self, state: State, optimality: Optimality, accuracy: float) -> Array:
        """The point that minimises the model plus the penalty."""
        newton = self._inverse_times(state.gradient, state)
        if optimality.penalty is None:
            return state.point - newton
        split, times = self._split, self._profile(state)
        slope = times(newton[split:])
        coef, final = _accelerate(state.coef, slope, times, optimality, accuracy)
        pull = np.zeros(len(newton))
        pull[split:] = final
        point = state.point - newton + self._inverse_times(pull, state)
        point[split:] = coef
        return point

    def _profile(self, state: State) -> Callable[[Array], Array]:
        """The model's Hessian in the coefficients, with the potentials following."""
        split, metric, reach = self._split, self._metric, self._reach
        steps, changes = self._pairs()
        k, steps, outer = len(steps), steps[:, split:], changes[:, :split]
        factors = np.vstack([metric.times(steps) / reach, changes[:, split:]])
        middle = np.empty((2 * k, 2 * k))
        middle[:k] = inner(steps, factors) - np.eye(k, 2 * k, k)
        middle[k:, :k] = middle[:k, k:].T
        middle[k:, k:] = -reach * inner(outer / state.stiffness, outer) - np.eye(k)
        solved = mix(np.linalg.inv(middle), factors)
        if len(metric.scale) <= _LARGEST_DENSE:
            dense = metric.dense / reach - mix(factors.T, solved)
            return dense.dot

        def times(vector: Array) -> Array:
            row = vector[None]
            return (metric.times(row) / reach - mix(inner(row, factors), solved))[0]

        return times


def _accelerate(
    start: Array,
    slope: Array,
    times: Callable[[Array], Array],
    optimality: Optimality,
    accuracy: float,
) -> tuple[Array, Array]:
    """FISTA with restarts on a quadratic plus the penalty: its minimiser and gradient."""
    diagonal = optimality.diagonal
    coef, gradient, ahead, ahead_gradient = start, slope, start, slope
    curvature, run = 0.0, 0
    for _ in range(_MOST_INNER_STEPS):
        trial = optimality.step(ahead, ahead_gradient, curvature or 1.0)
        move = trial - ahead
        pushed, change = move * diagonal, times(move)
        length = pushed.dot(move)
        if length == 0:
            return trial, ahead_gradient
        needed = change.dot(move) / length
        if needed > curvature or not curvature:
            curvature = 1.2 * max(needed, 1e-12)
            continue
        trial_gradient, advance = ahead_gradient + change, trial - coef
        if curvature * optimality.size(pushed) <= accuracy:
            return trial, trial_gradient
        run = run + 1 if pushed.dot(advance) > 0 else 0
        momentum = max(run - 1, 0) / (run + 2)
        ahead = trial + momentum * advance
        ahead_gradient = trial_gradient + momentum * (trial_gradient - gradient)
        coef, gradient = trial, trial_gradient
    return coef, gradient

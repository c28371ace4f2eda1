"""A limited-memory BFGS model of the loss, and its minimiser under a penalty.

The model starts from Sinkhorn's metric on the potentials and the loss's metric on
the coefficients, or from a deflation of them: M₀. With Y the changes of gradient, S the
steps, each pair scaled to s·y = 1, and Q = triu(S Yᵀ)⁻ᵀ S, its inverse is
(I - QᵀY) M₀ (I - YᵀQ) + QᵀQ.
"""

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import Preconditioner, State
from skuot.inverse.solvers.deflation import Deflation
from skuot.inverse.solvers.optimality import Optimality
from skuot.inverse.solvers.subproblem import Hessian, minimise_model
from skuot.pairwise.compiler import kernel
from skuot.pairwise.products import inner, mix
from skuot.pairwise.tiles import dot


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
    for j in range(len(step)):  # Assigning whole rows takes a second to compile.
        steps[slot, j], changes[slot, j] = step[j], change[j]


class Secants:
    """The last few steps and changes of gradient. They do not depend on the penalty."""

    def __init__(self, base: Deflation, memory: int = 24) -> None:
        self._base, self._split = base, base.modes.shape[1]
        size = self._split + len(base.metric.scale)
        self._steps, self._changes = np.zeros((2, memory, size))
        self._on_modes = np.zeros((memory, len(base.modes)))
        self.count, self._step_length = 0, 1.0
        self.preconditioner: Preconditioner | None = None

    def _pairs(self) -> tuple[Array, Array]:
        return self._steps[: self.count], self._changes[: self.count]

    def _relax(self, rows: Array, state: State) -> Array:
        """The steps in the potentials for these gradients."""
        if self.preconditioner is None:
            return rows / state.stiffness
        roots = np.sqrt(state.stiffness)
        return self.preconditioner(rows / roots) / roots

    def _plain(self, vector: Array, state: State) -> Array:
        """M₀ times a vector, before scaling."""
        split, (metric, modes, lift, response) = self._split, self._base
        on_potentials = self._relax(vector[None, :split], state)[0]
        on_coef = vector[None, split:]
        if not len(modes):
            return np.concatenate([on_potentials, metric.solve(on_coef)[0]])
        shares = inner(vector[None, :split], modes)
        on_coef = metric.solve(on_coef + mix(shares, response))
        on_potentials += mix(inner(shares, lift) + inner(on_coef, response), modes)[0]
        return np.concatenate([on_potentials, on_coef[0]])

    def remember(self, before: State, after: State) -> None:
        """Learn the curvature between two states."""
        step, change = after.point - before.point, after.gradient - before.gradient
        curvature = dot(step, change)
        if not curvature > 1e-14 * np.abs(step * change).sum():
            if np.abs(change).max() <= 1e-9 * after.imbalance:
                # The loss is linear here, whatever it was before: stride across.
                self._steps[:] = self._changes[:] = 0.0
                self.count, self._step_length = 0, min(4 * self._step_length, 1e12)
            return
        slot, root = self.count % len(self._steps), np.sqrt(curvature)
        if len(modes := self._base.modes):
            self._on_modes[slot] = inner(change[None, : self._split], modes) / root
        else:
            self._step_length = curvature / dot(change, self._plain(change, after))
        self.count += 1
        _admit(*self._pairs(), slot, step / root, change / root)

    def _inverse_times(self, vector: Array, state: State) -> Array:
        steps, changes = self._pairs()
        vector, weights = vector.copy(), np.zeros(len(steps))
        _project(vector, steps, changes, weights)
        vector = self._step_length * self._plain(vector, state)
        _project(vector, changes, steps, weights)
        return vector

    def proposal(
        self, state: State, optimality: Optimality, accuracy: float
    ) -> tuple[Array, bool]:
        """The minimiser of the model plus the penalty, and whether it was reached."""
        newton = self._inverse_times(state.gradient, state)
        if optimality.penalty is None:
            return state.point - newton, True
        split, hessian = self._split, self._profile(state)
        slope = hessian.times(newton[split:])
        coef, final, done = minimise_model(
            state.coef, slope, hessian, optimality, accuracy
        )
        padded = np.zeros(len(newton))
        padded[split:] = final
        point = state.point - newton + self._inverse_times(padded, state)
        point[split:] = coef
        return point, done

    def _profile(self, state: State) -> Hessian:
        """The model's Hessian in the coefficients, with the potentials following."""
        split, step_length, (metric, _, lift, response) = (
            self._split,
            self._step_length,
            self._base,
        )
        steps, changes = self._pairs()
        k, steps, outer = len(steps), steps[:, split:], changes[:, :split]
        shares = self._on_modes[:k]
        reduced = changes[:, split:] + mix(shares, response)
        factors = np.vstack([metric.times(steps) / step_length, reduced])
        middle = np.empty((2 * k, 2 * k))
        middle[:k] = inner(steps, factors) - np.eye(k, 2 * k, k)
        middle[k:, :k] = middle[:k, k:].T
        middle[k:, k:] = -step_length * inner(self._relax(outer, state), outer)
        middle[k:, k:] -= np.eye(k)
        middle[k:, k:] -= inner(mix(shares, lift), shares)
        return Hessian(
            metric, step_length, factors, mix(np.linalg.inv(middle), factors)
        )

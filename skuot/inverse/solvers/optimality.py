"""What the solvers of the inverse problem share: residual, result and momentum."""

from typing import NamedTuple

import numpy as np

from skuot._typing import Array
from skuot.inverse.loss import Loss, State
from skuot.penalties import Regulariser


class SolverResult(NamedTuple):
    """A minimiser of the loss plus a penalty."""

    coef: Array
    """With the penalty's exact zeros or rank; within the residual of the state's."""
    state: State
    residual: float
    converged: bool
    runaway: Array | None = None
    """If the loss has no minimum, a direction along which it keeps falling."""


class Optimality:
    """The residual: how far a Sinkhorn step and a proximal step would still move.

    The first is a share of the mass. The second is the largest error in a matched
    moment, in units of that feature's spread.
    """

    def __init__(self, loss: Loss, penalty: Regulariser) -> None:
        self.penalty, self.scale = penalty, loss.metric.scale
        squares = self.scale**2
        self.diagonal = squares if penalty is None else penalty.compatible(squares)

    def cost(self, coef: Array) -> float:
        """The penalty at ``coef``."""
        return 0.0 if self.penalty is None else self.penalty.value(coef)

    def step(self, coef: Array, gradient: Array, curvature: float = 1.0) -> Array:
        """The coefficients after a proximal gradient step."""
        diagonal = curvature * self.diagonal
        moved = coef - gradient / diagonal
        return moved if self.penalty is None else self.penalty.prox(moved, diagonal)

    def size(self, moments: Array) -> float:
        """The largest of these errors in the moments."""
        return float(np.abs(moments / self.scale).max(initial=0.0))

    def residual(self, state: State) -> float:
        """The larger of the two errors."""
        gradient = state.gradient[len(state.stiffness) :]
        if self.penalty is not None:
            gradient = (state.coef - self.step(state.coef, gradient)) * self.diagonal
        return max(state.imbalance, self.size(gradient))

    def estimate(self, state: State, tol: float) -> SolverResult:
        """The result at ``state``, after the proximal step that makes zeros exact."""
        coef = self.step(state.coef, state.gradient[len(state.stiffness) :])
        residual = self.residual(state)
        return SolverResult(coef, state, residual, residual <= tol)


class Momentum:
    """FISTA's extrapolation, restarted when a step turns against the last."""

    def __init__(self) -> None:
        self._run = 0

    def __call__(self, pushed: Array, advance: Array) -> float:
        """The share of ``advance`` to add, after a proximal step along ``pushed``."""
        self._run = self._run + 1 if pushed.dot(advance) > 0 else 0
        return max(self._run - 1, 0) / (self._run + 2)

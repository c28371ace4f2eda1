"""Proximal gradient descent on the coefficients, with Sinkhorn solved at each step."""

import numpy as np

from skuot._progress import Progress
from skuot._typing import Array
from skuot.inverse.loss import Loss, State
from skuot.inverse.solvers.optimality import Momentum, Optimality, SolverResult
from skuot.inverse.solvers.sista import solve_forward
from skuot.penalties import Regulariser

_FORWARD_ACCURACY = 1e-3
_FORWARD_ITERATIONS = 1000


def solve_proximal_gradient(
    loss: Loss, penalty: Regulariser, start: Array, tol: float, progress: Progress
) -> SolverResult:
    """FISTA with restarts. The step is found from the change of gradient."""
    optimality = Optimality(loss, penalty)
    split = len(start) - len(optimality.scale)

    def profile(coef: Array, potentials: Array, residual: float) -> State:
        accuracy = max(_FORWARD_ACCURACY * min(residual, 1.0), 1e-13)
        budget = Progress(_FORWARD_ITERATIONS)
        cleared = solve_forward(loss, coef, accuracy, budget, potentials).state
        return loss(np.concatenate([cleared.potentials, coef]))

    ahead = current = profile(start[split:], start[:split], 1.0)
    curvature, momentum = 1.0, Momentum()
    while True:
        residual = optimality.residual(current)
        progress.record(residual)
        if residual <= tol or progress.left <= 0:
            return optimality.estimate(current, tol)
        coef = optimality.step(ahead.coef, ahead.gradient[split:], curvature)
        trial, move = profile(coef, ahead.potentials, residual), coef - ahead.coef
        pushed = move * optimality.diagonal
        if (trial.gradient - ahead.gradient)[split:] @ move > curvature * pushed @ move:
            curvature *= 2
            continue
        advance = trial.point - current.point
        share = momentum(pushed, advance[split:])
        point = trial.point + share * advance
        ahead = profile(point[split:], point[:split], residual) if share else trial
        current, curvature = trial, 0.8 * curvature

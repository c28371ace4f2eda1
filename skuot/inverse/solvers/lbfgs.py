"""L-BFGS on the semi-dual, with the penalty made smooth by factoring θ."""

import numpy as np
from scipy.optimize import minimize

from skuot._progress import Progress
from skuot._typing import Array
from skuot.inverse.loss import Loss, State
from skuot.inverse.solvers.optimality import Optimality, SolverResult
from skuot.penalties import Penalty


def solve_hadamard(
    loss: Loss, penalty: Penalty | None, start: Array, tol: float, progress: Progress
) -> SolverResult:
    """Minimise the loss at θ = u ⊙ v, or U V, plus α (|u|² + |v|²) / 2."""
    optimality = Optimality(loss, penalty)
    objective = _Factored(loss, penalty, loss(start))

    def stop_at_optimum(_: Array) -> None:
        residual = optimality.residual(objective.state)
        progress.record(residual)
        if residual <= tol or progress.left <= 0:
            raise StopIteration

    options = {
        "maxcor": 30,
        "ftol": 0.0,
        "gtol": 0.0,
        "maxiter": 10**9,
        "maxfun": 10**9,
    }
    point = objective.start
    while True:
        spent = len(progress.history)
        point = minimize(
            objective,
            point,
            jac=True,
            method="L-BFGS-B",
            callback=stop_at_optimum,
            options=options,
        ).x
        objective(point)
        estimate = optimality.estimate(objective.state, tol)
        if estimate.converged or progress.left <= 0 or len(progress.history) == spent:
            return estimate
        objective.anchor = point, *objective(point)[1:]


class _Factored:
    """The smooth objective of (u, v, everything else), in comparable units."""

    def __init__(self, loss: Loss, penalty: Penalty | None, state: State) -> None:
        self._loss, self._penalty, self.state = loss, penalty, state
        split, scale = len(state.stiffness), loss.metric.scale
        size = 0 if penalty is None else len(penalty.weights)
        self._factored = slice(split, split + size)
        self._rest = np.r_[:split, split + size : len(state.point)]
        self._units = np.r_[np.sqrt(state.stiffness), scale[size:]]
        self._u = self._v = np.empty(0)
        if penalty is not None:
            # One unit for all factors keeps the norm's variational form.
            self._unit = np.sqrt(np.mean((scale[:size] / penalty.weights) ** 2))
            self._weights = penalty.weights * self._unit
            self._u, self._v = penalty.norm.factor(state.coef[:size] * self._weights)
        rest = state.point[self._rest] * self._units
        self.start = np.concatenate([self._u.ravel(), self._v.ravel(), rest])
        self.anchor: tuple[Array, Array] | None = None
        """A point and its gradient. Once rounding hides the changes in value, the
        trapezoid rule from here gives them."""

    def __call__(self, unknowns: Array) -> tuple[float, Array]:
        penalty, point = self._penalty, np.empty(len(self.state.point))
        u, v, rest = np.split(unknowns, np.cumsum([self._u.size, self._v.size]))
        u, v = u.reshape(self._u.shape), v.reshape(self._v.shape)
        point[self._rest] = rest / self._units
        if penalty is not None:
            point[self._factored] = penalty.norm.product(u, v) / self._weights
        self.state = self._loss(point)
        value, gradient = (
            self.state.value,
            self.state.gradient[self._rest] / self._units,
        )
        if penalty is not None:
            alpha = penalty.alpha / self._unit
            in_theta = self.state.gradient[self._factored] / self._weights
            in_u, in_v = penalty.norm.pull_back(u, v, in_theta)
            value += alpha * ((u * u).sum() + (v * v).sum()) / 2
            factors = (in_u + alpha * u).ravel(), (in_v + alpha * v).ravel()
            gradient = np.concatenate([*factors, gradient])
        if self.anchor is not None:
            origin, slope = self.anchor
            value = float(((unknowns - origin) * (gradient + slope)).sum()) / 2
        return value, gradient

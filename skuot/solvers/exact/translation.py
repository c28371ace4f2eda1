"""The semi-dual when the curvature is fixed: f = λq + z·x, a scaled translation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from skuot._progress import Progress
from skuot._typing import Array
from skuot.plans import GibbsMatrix
from skuot.potentials.max_affine import ScaledTranslation
from skuot.solvers.exact.objective import PiecewiseObjective
from skuot.solvers.problem import Problem
from skuot.solvers.qp.program import ConvexClass, Nodes
from skuot.solvers.solution import Solution

_MOST_STEPS = 500


def solve_translation(
    problem: Problem, function_class: ConvexClass, tol: float, progress: Progress
) -> Solution:
    """Newton's method on z. The error is the certified gap per unit of mass."""
    objective, strong_convexity = (
        PiecewiseObjective(problem, function_class),
        function_class.strong_convexity,
    )
    objective.damping = 0.0
    x, y = problem.source.points, problem.target.points

    def nodes(z: Array) -> tuple[Nodes, Nodes]:
        sides = x, (y - z) / strong_convexity
        sources, pieces = (Nodes(p, p @ z, np.broadcast_to(z, p.shape)) for p in sides)
        return sources, pieces

    def value(z: Array) -> float:
        sources, pieces = nodes(z)
        cost, balance = objective.cost(sources.values, pieces)
        return balance.value if objective.marginals.exponential else -cost

    z, costs = function_class.project(np.zeros(x.shape[1])), []
    while True:
        sources, pieces = nodes(z)
        model = objective.newton_model(sources, pieces)[2]
        flows, curvatures = model.linear[:, 0], model.curvature[:, 0]
        points = np.r_[x, pieces.points]
        gradient = flows @ points
        # With the masses held fixed J is a quadratic of curvature 1 / λ, and a bound.
        move = function_class.project(z - strong_convexity * gradient) - z
        error = max(-float(move @ (gradient + move / (2 * strong_convexity))), 0.0)
        cost, balance = objective.cost(sources.values, pieces)
        progress.record(error)
        costs.append(cost)
        if error <= tol or progress.left <= 0 or len(costs) >= _MOST_STEPS:
            break
        # A point without mass has no curvature, and the constant is optimised out.
        curvatures = np.where(np.abs(flows) > 1e-200, curvatures, 0.0)
        points -= curvatures @ points / max(curvatures.sum(), 1e-300)
        hessian = (points.T * curvatures) @ points + np.eye(len(z)) / strong_convexity
        step = _step_within_ball(
            gradient, hessian, z - function_class.centre, function_class.radius
        )
        best = _search(value, function_class, z, step)
        if best is z:
            break
        z = best

    with np.errstate(divide="ignore", over="ignore"):
        sent, got = np.split(np.log(np.abs(flows)), [len(x)])
        gap = error * float(np.exp(balance.log_mass))
    # Every plan with these marginals is optimal.
    plan = GibbsMatrix(0 * x[:, :1], 0 * y[:, :1], sent + balance.log_mass, got)
    shares = objective.marginals.columns.shares
    potential = ScaledTranslation(strong_convexity, z[None], np.zeros(1), shares)
    potential = replace(potential, constant=balance.shift)
    return Solution(potential, plan, cost, error, gap=gap, costs=np.array(costs))


def _search(
    value: Callable[[Array], float], function_class: ConvexClass, z: Array, step: Array
) -> Array:
    """A lower point along the step, or z. On stiff exponentials it lies far out."""
    best, least, length = z, value(z), 1.0
    while 1e-9 < length < 1e9:
        trial = function_class.project(z + length * step)
        if (height := value(trial)) < least:
            best, least, length = trial, height, 2 * length
        elif best is z:
            length /= 2
        else:
            break
    return best


def _step_within_ball(
    gradient: Array, hessian: Array, offset: Array, radius: float
) -> Array:
    """The s that minimises gradient·s + s·hessian s / 2, with |offset + s| ≤ radius."""
    values, axes = np.linalg.eigh(hessian)
    slope, start = gradient @ axes, offset @ axes

    def step(multiplier: float) -> Array:
        return -(slope + multiplier * start) / (values + multiplier)

    def overshoot(multiplier: float) -> float:
        return float(np.linalg.norm(start + step(multiplier)) - radius)

    if overshoot(0.0) <= 0:
        return axes @ step(0.0)
    enough = 2 * np.linalg.norm(values * start - slope) / radius
    return axes @ step(brentq(overshoot, 0.0, enough, xtol=1e-300, maxiter=2000))

"""The semi-dual when the curvature is fixed: f = λq + z·x, a scaled translation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from skuot._typing import Array
from skuot.plans import GibbsMatrix
from skuot.potentials.max_affine import ScaledTranslation
from skuot.solvers.interpolation import ConvexClass, Nodes
from skuot.solvers.piecewise import PiecewiseObjective
from skuot.solvers.problem import Problem
from skuot.solvers.progress import Progress
from skuot.solvers.solution import Solution

_MOST_STEPS = 500


def solve_translation(
    problem: Problem, shape: ConvexClass, tol: float, progress: Progress
) -> Solution:
    """Newton's method on z. The error is the certified gap per unit of mass."""
    objective, strength = PiecewiseObjective(problem, shape), shape.strong_convexity
    objective.damping = 0.0
    x, y = problem.source.points, problem.target.points

    def nodes(z: Array) -> tuple[Nodes, Nodes]:
        sides = x, (y - z) / strength
        sources, pieces = (Nodes(p, p @ z, np.broadcast_to(z, p.shape)) for p in sides)
        return sources, pieces

    def value(z: Array) -> float:
        sources, pieces = nodes(z)
        cost, balance = objective.cost(sources.values, pieces)
        return balance.value if objective.marginals.exponential else -cost

    z, costs = shape.project(np.zeros(x.shape[1])), []
    while True:
        sources, pieces = nodes(z)
        model = objective.newton_model(sources, pieces)[2]
        flows, bends = model.linear[:, 0], model.curvature[:, 0]
        points = np.r_[x, pieces.points]
        gradient = flows @ points
        # With the masses held fixed J is a quadratic of curvature 1 / λ, and a bound.
        move = shape.project(z - strength * gradient) - z
        error = max(-float(move @ (gradient + move / (2 * strength))), 0.0)
        cost, balance = objective.cost(sources.values, pieces)
        progress.record(error)
        costs.append(cost)
        if error <= tol or progress.left <= 0 or len(costs) >= _MOST_STEPS:
            break
        # A point without mass has no curvature, and the constant is optimised out.
        bends = np.where(np.abs(flows) > 1e-200, bends, 0.0)
        points -= bends @ points / max(bends.sum(), 1e-300)
        hessian = (points.T * bends) @ points + np.eye(len(z)) / strength
        step = _step_within_ball(gradient, hessian, z - shape.centre, shape.radius)
        best = _search(value, shape, z, step)
        if best is z:
            break
        z = best

    with np.errstate(divide="ignore", over="ignore"):
        sent, got = np.split(np.log(np.abs(flows)), [len(x)])
        gap = error * float(np.exp(balance.log_mass))
    # Every plan with these marginals is optimal.
    plan = GibbsMatrix(0 * x[:, :1], 0 * y[:, :1], sent + balance.log_mass, got)
    shares = objective.marginals.columns.shares
    potential = ScaledTranslation(strength, z[None], np.zeros(1), shares)
    potential = replace(potential, constant=balance.shift)
    return Solution(potential, plan, cost, error, gap=gap, costs=np.array(costs))


def _search(
    value: Callable[[Array], float], shape: ConvexClass, z: Array, step: Array
) -> Array:
    """A lower point along the step, or z. On stiff exponentials it lies far out."""
    best, least, length = z, value(z), 1.0
    while 1e-9 < length < 1e9:
        trial = shape.project(z + length * step)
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

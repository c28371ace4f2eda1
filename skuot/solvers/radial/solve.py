"""The semi-dual over a sum of rounded cones and a quadratic, by Newton's method.

The problem is convex. Each step is one small program, damped as Levenberg's is.
"""

import numpy as np

from skuot._progress import Progress
from skuot._typing import Array
from skuot.solvers.entropic.reweighting import RoughFit, shares_at
from skuot.solvers.parametric import conclude
from skuot.solvers.problem import Problem
from skuot.solvers.radial.centres import place_centres, spacing
from skuot.solvers.radial.objective import Iterate, RadialObjective
from skuot.solvers.radial.semidefinite import minimise_quadratic
from skuot.solvers.solution import Solution

_COARSE = 4000
# Neighbouring cones are nearly the same function, so some damping always remains.
_FIRST_DAMPING, _LEAST_DAMPING = 1e-5, 1e-9
_MOST_STEPS = 150
_ROUGH = 1e-4


def _line_search(
    objective: RadialObjective, at: Iterate, step: Array, fall: float
) -> tuple[Iterate, float]:
    """The first of ever shorter steps that lowers J, and its length; or length 0."""
    log_mass = shares_at(objective.marginals, at.r, at.t)[2].log_mass
    before = objective.value(at, log_mass)
    for length in 0.25 ** np.arange(12):
        trial = objective.at(at.point + length * step, at.preimages)
        if objective.value(trial, log_mass) <= before - 0.1 * length * fall:
            return trial, length
        # Rounding may hide a small fall in J, but not the sign of its slope.
        if fall < _ROUGH and objective.gradient(trial) @ step <= 0:
            return trial, length
    return at, 0.0


def _minimise(
    objective: RadialObjective, point: Array, tol: float, progress: Progress
) -> tuple[Iterate, float]:
    at, damping = objective.at(point, None), _FIRST_DAMPING
    count, d = objective.centres.shape
    for _ in range(_MOST_STEPS):
        gradient, hessian = objective.gradient(at), objective.hessian(at)
        hessian += np.diag(1e-12 * hessian.diagonal() + damping)
        goal, gap = minimise_quadratic(hessian, gradient, at.point, count, d, tol / 10)
        step = goal - at.point
        fall = max(-step @ (gradient + hessian @ step / 2), 0.0)
        # Damping shrinks the promised fall by this factor at most.
        progress.record(error := fall * damping / _LEAST_DAMPING + gap)
        stuck = fall < gap and damping == _LEAST_DAMPING
        if error <= tol or stuck or progress.left <= 0:
            break
        at, length = _line_search(objective, at, step, fall)
        factor = 1e-2 if length == 1 or fall < gap else 1 / max(4 * length, 1e-3)
        damping = min(max(damping * factor, _LEAST_DAMPING), 1e6)
    return at, error


def _easier(problem: Problem) -> list[Problem]:
    """Problems of fewer points and milder penalties, which lead up to this one."""
    sides, stages = (problem.source, problem.target), []
    if max(len(side.points) for side in sides) > 3 * _COARSE:
        stages.append(problem := problem.thinned(_COARSE))
    rho = min(side.divergence.rho for side in sides)
    while (rho := 5 * rho) < 1:
        stages.append(problem.softened(rho))
    return stages[::-1]


def solve_radial(
    problem: Problem,
    strong_convexity: float,
    count: int | None,
    epsilon: float,
    tol: float,
    progress: Progress,
) -> Solution:
    """The error is the fall in J, per unit of mass, that one more step promises.

    There are ``count`` centres, and an ``epsilon`` of 0 stands for their spacing.
    """
    whole, problem = problem, problem.without_outliers()
    centres = place_centres(problem.source, count)
    epsilon = epsilon or spacing(centres)
    objective = RadialObjective(problem, strong_convexity, centres, epsilon)
    point = objective.start
    for stage in _easier(problem):
        rough = RadialObjective(stage, strong_convexity, centres, epsilon)
        point = _minimise(rough, point, _ROUGH, Progress(20))[0].point
    at, error = _minimise(objective, point, tol, progress)
    if problem.shape != whole.shape:
        return conclude(whole, at.potential, RoughFit.of(whole), error)
    return conclude(whole, at.potential, None, error, (at.r, at.t))

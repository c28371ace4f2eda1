"""The exact semi-dual over a class of convex functions, on a working set of pairs.

One affine piece a target is enough, and the only constraints are between a source
and a piece. The smoothed problem shows which of those matter. Each round solves one
Newton program on them, adds the violated ones, and bounds the gap.
"""

from dataclasses import replace

import numpy as np

from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.plans import GibbsMatrix
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.solvers.annealing import solve_entropic
from skuot.solvers.interpolation import (
    ConvexClass,
    constrained_step,
    pair_keys,
    tightest_pairs,
)
from skuot.solvers.piecewise import PiecewiseObjective
from skuot.solvers.problem import Problem
from skuot.solvers.progress import Progress
from skuot.solvers.qp import ProgramError, ProgramSolver
from skuot.solvers.solution import Solution, Start

MAX_PAIRS = 20_000**2
# Pairs of the smoothed plan are candidates down to exp(-this) of a point's heaviest.
_DEPTH = 10.0
_PATIENCE = 8


def solve_exact(
    problem: Problem,
    shape: ConvexClass,
    tol: float,
    progress: Progress,
    *,
    qp_solver: str = "auto",
    start: Start | None = None,
) -> Solution:
    """Minimise the semi-dual. The error is the certified gap per unit of mass."""
    (n, d), m = problem.source.points.shape, len(problem.target.points)
    if n * m > MAX_PAIRS:
        raise ValueError(
            f"{n:,} by {m:,} distinct points are past the exact solver's limit of "
            f"{MAX_PAIRS:,} pairs. Set epsilon > 0 for the smoothed model."
        )
    objective = PiecewiseObjective(problem, shape)
    # About the squared distance between neighbours, so that each point has a few.
    blur = min(0.3 * max(n, m) ** (-2 / max(d, 2)), 1e-3, objective.temperature / 2)
    smoothed = solve_entropic(
        problem, blur, shape.strong_convexity, 2e-3, Progress(5000), start=start
    )
    assert isinstance(smoothed.potential, LogSumExp)
    assert isinstance(smoothed.plan, GibbsMatrix)
    pairs = _likely_pairs(smoothed.plan)
    pieces = objective.anchor(smoothed.potential.slopes, smoothed.potential.intercepts)
    sources = objective.sources(pieces)
    suits_osqp = d >= 5 and min(n, m) <= 2000 and not shape.conic
    solver = ProgramSolver(qp_solver, suits_osqp)

    # The smoothed fit ignores the cones, so with them it is only a rough start.
    # Whether they are solved depends on their scaling, so there are others to try.
    scales = [1.0, 0.03, 10.0, 1e-3] if shape.conic else [blur]

    best, stalled = None, 0
    while True:
        sources, pieces, models = objective.newton_model(sources, pieces)
        try:
            steps, masses = constrained_step(
                sources, pieces, models, pairs, shape, scales[0], solver
            )
        except ProgramError:
            if not (scales := scales[1:]):
                raise
            continue
        sources, pieces = objective.line_search(sources, pieces, steps, pairs)
        solution = objective.certify(pieces, pairs, masses)
        progress.record(solution.error)
        fresh = np.setdiff1d(tightest_pairs(sources, pieces, shape.softness, 2), pairs)
        if not fresh.size and best and solution.error > 0.9 * best.error:
            stalled += 1
            solver.escalate()
        if best is None or solution.error < best.error:
            best = solution
        if best.error <= tol or progress.left <= 0 or stalled > _PATIENCE:
            return replace(best, start=smoothed.start)
        near = tightest_pairs(sources, pieces, shape.softness, d + 3, blur)
        pairs = np.union1d(pairs, near)


def _likely_pairs(plan: GibbsMatrix) -> Array:
    """A sample of the smoothed plan's support.

    Where λ binds, whole regions tie, and only partners spread as the plan's are can
    average to a target's preimage. The heaviest ones would not.
    """
    (n, d), m = plan.u.shape, len(plan.v)
    per_source, per_target = 4 + (m // n) * (d + 1) // 2, 6 + d + n // m
    j, across = top_k(plan.u, plan.v, plan.column_bias, per_source, sample=True)
    i, down = top_k(plan.v, plan.u, plan.row_bias, per_target, sample=True)
    return pair_keys(
        (j, across >= across[:, :1] - _DEPTH), (i, down >= down[:, :1] - _DEPTH)
    )

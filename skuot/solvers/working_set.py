"""The exact semi-dual over a class of convex functions, on a working set of pairs.

One affine piece a target is enough, and the only constraints are between a source
and a piece. The smoothed problem shows which of those matter. Each round solves one
Newton program on them, adds the violated ones, and bounds the gap.
"""

from dataclasses import dataclass, replace

import numpy as np

from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.plans import GibbsMatrix
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.solvers.annealing import solve_entropic
from skuot.solvers.interpolation import (
    ConvexClass,
    Nodes,
    Program,
    loaded_pairs,
    pair_keys,
    slacks,
    tightest_pairs,
)
from skuot.solvers.piecewise import PiecewiseObjective
from skuot.solvers.problem import Problem, half_squared_norm
from skuot.solvers.programs import ProgramSolver, require_room
from skuot.solvers.progress import Progress
from skuot.solvers.solution import Solution, Start

MAX_PAIRS = 20_000**2
# Pairs of the smoothed plan are candidates down to exp(-this) of a point's heaviest.
_DEPTH = 10.0
_PATIENCE = 8
_COOLING = 4.0
_MOST_ADDED = 6


def solve_on_working_set(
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
    if shape.conic or qp_solver == "interior-point":
        remedy = "Subsample, or set epsilon > 0 with smoothness and lipschitz at inf."
        require_room(n + m, d, remedy)
    objective = PiecewiseObjective(problem, shape)
    # About the squared distance between neighbours, so that each point has a few.
    blur = min(0.3 * max(n, m) ** (-2 / max(d, 2)), 1e-3, objective.temperature / 2)
    smoothed = solve_entropic(
        problem, blur, shape.strong_convexity, 2e-3, Progress(5000), start=start
    )
    assert isinstance(smoothed.potential, LogSumExp)
    assert isinstance(smoothed.plan, GibbsMatrix)
    pieces = objective.anchor(smoothed.potential.slopes, smoothed.potential.intercepts)
    suits = "osqp" if d >= 5 and min(n, m) <= 2000 else "clarabel"
    solver = ProgramSolver(qp_solver, "interior-point" if shape.conic else suits)
    rounds = _Rounds(pieces, _likely_pairs(smoothed.plan), solver, blur)
    if shape.conic:
        # The smoothed fit ignores the cones. Newton's method crawls on penalties that
        # are stiff beside the error of that, so they start softer.
        x, free = problem.source.points, smoothed.potential
        excess = objective.potential(pieces).value(x) - free.value(x)
        moves = half_squared_norm(pieces.slopes - free.slopes) / shape.strong_convexity
        heat = (np.ptp(excess) + np.ptp(moves)) / 4
        while heat > 2 * objective.temperature:
            softer = PiecewiseObjective(_softened(problem, heat), shape)
            rounds.run(softer, 0.05 * heat, Progress(_PATIENCE))
            heat /= _COOLING
    return replace(rounds.run(objective, tol, progress), start=smoothed.start)


def _softened(problem: Problem, rho: float) -> Problem:
    """The problem with no penalty's strength below ``rho``."""
    return Problem(
        *(
            replace(
                side, divergence=type(side.divergence)(max(side.divergence.rho, rho))
            )
            for side in (problem.source, problem.target)
        )
    )


@dataclass
class _Rounds:
    """The pieces and the working set, which carry over from one objective to another."""

    pieces: Nodes
    pairs: Array
    solver: ProgramSolver
    blur: float

    def run(
        self, objective: PiecewiseObjective, tol: float, progress: Progress
    ) -> Solution:
        """Take Newton steps and add pairs until the gap is within ``tol``."""
        shape, sources = objective.shape, objective.sources(self.pieces)
        best, costs, stalled, last_cost = None, [], 0, -np.inf
        # With cones the start is rough, and so the first programs may be too.
        accuracy = 1e-4 * min(objective.temperature, 1.0) if shape.conic else 1e-10
        while True:
            sources, pieces, model = objective.newton_model(sources, self.pieces)
            scale = max(100 * accuracy, self.blur) if shape.conic else self.blur
            program = Program(
                sources, pieces, model, self.pairs, shape, scale, accuracy
            )
            step, masses, _ = self.solver.solve(program)
            upper, lower = objective.line_search(program, step)
            solution = objective.certify(lower, objective.plan(self.pairs, masses))
            violated = tightest_pairs(upper, lower, shape.softness, 2)
            fresh = np.setdiff1d(violated, self.pairs).size > 0
            gained = solution.cost - last_cost > 0.01 * (solution.gap or 0.0)
            if (
                best
                and solution.error >= 0.9 * best.error
                and not fresh
                and not (shape.conic and gained)
            ):
                stalled += 1
                self.solver.escalate()
                if shape.conic:
                    objective.damping /= 10
            if (
                best is None
                or solution.error < best.error
                or solution.cost > best.cost + best.gap / 2
            ):
                best = solution
            # A step that missing pairs led astray would leave a useless expansion.
            astray = (
                solution.error > objective.temperature and solution.cost < last_cost
            )
            if not (shape.conic and fresh and astray):
                sources, self.pieces, last_cost = upper, lower, solution.cost
            progress.record(best.error)
            costs.append(best.cost)
            if best.error <= tol or progress.left <= 0 or stalled > _PATIENCE:
                return replace(best, costs=np.array(costs))
            k = pieces.points.shape[1] + 3
            if shape.conic:
                accuracy = max(min(accuracy, best.error / 1000), tol / 1000)
                k = min(k, _MOST_ADDED)
                if solution is best:
                    loaded = loaded_pairs(self.pairs, masses, len(lower.points))
                    room = slacks(upper, lower, self.pairs, shape.softness)
                    self.pairs = self.pairs[loaded | (room < 2 * best.error)]
            near = tightest_pairs(upper, lower, shape.softness, k, self.blur)
            self.pairs = np.union1d(self.pairs, near)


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

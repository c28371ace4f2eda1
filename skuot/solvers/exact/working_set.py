"""The exact semi-dual over a class of convex functions, on a working set of pairs.

One affine piece a target is enough, and the only constraints are between a source
and a piece. The smoothed problem shows which of those matter. Each round solves one
Newton program on them, adds the violated ones, and bounds the gap.

Bounds on the curvature or the slopes make the class *conic*. The smoothed problem then
says much less, so the first rounds are rough and idle pairs are dropped again.
"""

from dataclasses import dataclass, replace

import numpy as np

from skuot._progress import Progress
from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.plans import GibbsMatrix
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.solvers.entropic.solve import solve_entropic
from skuot.solvers.exact.objective import PiecewiseObjective
from skuot.solvers.problem import Problem
from skuot.solvers.qp.program import (
    ConvexClass,
    Nodes,
    Program,
    WorkingSet,
    pair_keys,
    slacks,
    tightest_pairs,
)
from skuot.solvers.qp.solve import MOST_ADDED, ProgramSolver, require_room
from skuot.solvers.solution import Solution, Start

MAX_PAIRS = 20_000**2
# Pairs of the smoothed plan are candidates down to exp(-this) of a point's heaviest.
_DEPTH = 10.0
_PATIENCE = 8
_COOLING = 4.0


def solve_on_working_set(
    problem: Problem,
    function_class: ConvexClass,
    tol: float,
    progress: Progress,
    *,
    qp_solver: str = "auto",
    start: Start | None = None,
) -> Solution:
    """Minimise the semi-dual. The error is the certified gap per unit of mass."""
    (n, d), m = problem.source.points.shape, len(problem.target.points)
    if function_class.conic or qp_solver == "interior-point":
        remedy = "Subsample, or set epsilon > 0 with smoothness and lipschitz at inf."
        require_room(n + m, d, remedy)
    if n * m > MAX_PAIRS:
        raise ValueError(
            f"{n:,} by {m:,} distinct points are past the exact solver's limit of "
            f"{MAX_PAIRS:,} pairs. Set epsilon > 0 for the smoothed model."
        )
    objective = PiecewiseObjective(problem, function_class)
    # About the squared distance between neighbours, so that each point has a few.
    epsilon = min(0.3 * max(n, m) ** (-2 / max(d, 2)), 1e-3, objective.temperature / 2)
    smoothed = solve_entropic(
        problem,
        epsilon,
        function_class.strong_convexity,
        2e-3,
        Progress(5000),
        start=start,
    )
    free = smoothed.potential
    assert isinstance(free, LogSumExp)
    assert isinstance(smoothed.plan, GibbsMatrix)
    if function_class.conic:
        pieces, soft_rho = _conic_start(objective, free)
    else:
        pieces, soft_rho = objective.anchor(free.slopes, free.intercepts), 0.0
    suits = "osqp" if d >= 5 and min(n, m) <= 2000 else "clarabel"
    solver = ProgramSolver(
        qp_solver, "interior-point" if function_class.conic else suits
    )
    working = WorkingSet().including(_likely_pairs(smoothed.plan))
    rounds = _Rounds(pieces, working, solver, epsilon)
    # Newton's method crawls on a penalty that is stiff beside the start's error.
    while soft_rho > 2 * objective.temperature:
        softer = PiecewiseObjective(problem.softened(soft_rho), function_class)
        rounds.run(softer, 0.05 * soft_rho, Progress(_PATIENCE))
        soft_rho /= _COOLING
    return replace(rounds.run(objective, tol, progress), start=smoothed.start)


def _conic_start(objective: PiecewiseObjective, free: LogSumExp) -> tuple[Nodes, float]:
    """The better of two starts, and the error to expect in its values.

    One is from the ``free`` fit, which ignored the cones. In a narrow class that is
    much worse than the other, a quadratic.
    """

    def duals(of: PiecewiseObjective, pieces: Nodes) -> tuple[Array, Array]:
        return of.duals(of.sources(pieces).values, pieces)

    plain = PiecewiseObjective(objective.problem, ConvexClass(free.strong_convexity))
    r, t = duals(plain, plain.anchor(free.slopes, free.intercepts))
    starts = objective.anchor(free.slopes, free.intercepts), objective.central_pieces()
    errors = []
    for start in starts:
        own = duals(objective, start)
        rows, columns = own[0] - r, own[1] - t
        errors.append(max(rows.max() + columns.max(), -rows.min() - columns.min()))
    return starts[np.argmin(errors)], float(min(errors)) / 4


@dataclass
class _Rounds:
    """The pieces and the working set, which outlast a change of the objective."""

    pieces: Nodes
    working: WorkingSet
    solver: ProgramSolver
    epsilon: float

    def run(
        self, objective: PiecewiseObjective, tol: float, progress: Progress
    ) -> Solution:
        """Take Newton steps and add pairs until the gap is within ``tol``."""
        function_class, sources = (
            objective.function_class,
            objective.sources(self.pieces),
        )
        best, costs, stalled = None, [], 0
        last_cost = objective.cost(sources.values, self.pieces)[0]
        far = min(objective.temperature, 1.0)
        # With cones the start is rough, and so the first programs may be too.
        accuracy = 1e-4 * far if function_class.conic else 1e-10
        while True:
            program = self._pose(objective, sources, accuracy)
            step, masses, _ = self.solver.solve(program)
            upper, lower = objective.line_search(program, step)
            solution = objective.certify(lower, objective.plan(program.pairs, masses))
            violated = tightest_pairs(upper, lower, function_class.softness, 2)
            fresh = not np.isin(violated, program.pairs).all()
            if best and not fresh and not _advances(solution, best):
                stalled += 1
                self.solver.escalate()
                if function_class.conic:
                    objective.damping, accuracy = objective.damping / 10, accuracy / 100
            if not best or solution.error < best.error or _advances(solution, best):
                best = solution
            # A step that missing pairs led astray would leave a useless expansion.
            astray = fresh and solution.error > far and solution.cost < last_cost
            if not (function_class.conic and astray):
                sources, self.pieces, last_cost = upper, lower, solution.cost
            progress.record(best.error)
            costs.append(best.cost)
            if best.error <= tol or progress.left <= 0 or stalled > _PATIENCE:
                return replace(best, costs=np.array(costs))
            if function_class.conic:
                accuracy = max(min(accuracy, best.error / 1000), 1e-13)
            self.working = WorkingSet(program.pairs, masses)
            self._revise(
                function_class, upper, lower, best.error if solution is best else None
            )

    def _pose(
        self, objective: PiecewiseObjective, sources: Nodes, accuracy: float
    ) -> Program:
        function_class, scale = objective.function_class, self.epsilon
        sources, pieces, model = objective.newton_model(sources, self.pieces)
        if function_class.conic:
            # If the pairs cannot carry the masses, only this keeps the step finite.
            model.curvature[:, 0] += 100 * accuracy / len(model.curvature)
            scale = max(100 * accuracy, scale)
        return Program(
            sources, pieces, model, self.working, function_class, scale, accuracy
        )

    def _revise(
        self, function_class: ConvexClass, upper: Nodes, lower: Nodes, gap: float | None
    ) -> None:
        """Add the tightest pairs. With cones, and a ``gap`` that fell, drop others."""
        (m, d), pairs = lower.points.shape, self.working.pairs
        if function_class.conic and gap is not None:
            # Spare pairs save rounds, but in few dimensions they fill a sparse factor.
            most_slack = gap * (0.1 if d <= 3 else 2.0)
            tight = slacks(upper, lower, pairs, function_class.softness) < most_slack
            self.working = self.working.pruned(m, tight)
        k = min(d + 3, MOST_ADDED) if function_class.conic else d + 3
        near = tightest_pairs(upper, lower, function_class.softness, k, self.epsilon)
        self.working = self.working.including(near)


def _advances(solution: Solution, best: Solution) -> bool:
    """Whether it closes a tenth of the best gap, in all or per unit of mass.

    Far from the optimum of an exponential penalty, the gap per unit of mass stays the
    same while the mass falls.
    """
    assert solution.gap is not None and best.gap is not None
    return solution.error < 0.9 * best.error or solution.gap < 0.9 * best.gap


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

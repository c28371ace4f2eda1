"""The exact semi-dual over a class of convex functions, on a working set of pairs.

One affine piece a target is enough, and the only constraints are between a source
and a piece. The smoothed problem shows which of those matter. Each round solves one
Newton program on them, adds the violated ones, and bounds the gap.
"""

from dataclasses import replace

import numpy as np

from skuot._typing import Array
from skuot.pairwise import top_k
from skuot.plans import GibbsMatrix, SparseMatrix
from skuot.potentials.log_sum_exp import LogSumExp
from skuot.potentials.max_affine import MaxAffine
from skuot.solvers.annealing import solve_entropic
from skuot.solvers.certificate import relative_gap
from skuot.solvers.interpolation import (
    ConvexClass,
    Model,
    Nodes,
    constrained_step,
    pair_keys,
    slacks,
    tightest_pairs,
)
from skuot.solvers.marginals import Balance, Marginal, Marginals
from skuot.solvers.problem import Problem, half_squared_norm
from skuot.solvers.progress import Progress
from skuot.solvers.qp import ProgramSolver
from skuot.solvers.solution import Solution, Start, require_mass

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
    state = _SemiDual(problem, shape)
    # About the squared distance between neighbours, so that each point has a few.
    blur = min(0.3 * max(n, m) ** (-2 / max(d, 2)), 1e-3, state.temperature / 2)
    smoothed = solve_entropic(
        problem, blur, shape.strong_convexity, 2e-3, Progress(5000), start=start
    )
    assert isinstance(smoothed.potential, LogSumExp)
    assert isinstance(smoothed.plan, GibbsMatrix)
    pairs = _likely_pairs(smoothed.plan)
    pieces = state.anchor(smoothed.potential.slopes, smoothed.potential.intercepts)
    sources = state.sources(pieces)
    suits_osqp = d >= 5 and min(n, m) <= 2000 and not shape.conic
    solver = ProgramSolver(qp_solver, suits_osqp)

    # The smoothed fit ignores the cones, so with them it is only a rough start.
    scale = 1.0 if shape.conic else blur

    best, stalled = None, 0
    while True:
        sources, pieces, models = state.newton_model(sources, pieces)
        steps, masses = constrained_step(
            sources, pieces, models, pairs, shape, scale, solver
        )
        sources, pieces = state.line_search(sources, pieces, steps, pairs)
        solution = state.certify(pieces, pairs, masses)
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


class _SemiDual:
    """J as a function of g's values at the sources and of the targets' pieces."""

    def __init__(self, problem: Problem, shape: ConvexClass) -> None:
        self.problem, self.shape, self.marginals = problem, shape, Marginals(problem)
        source = problem.source
        quadratic = shape.strong_convexity * half_squared_norm(source.points)
        self.offsets = quadratic - source.offsets
        rows, columns = self.marginals.rows, self.marginals.columns
        self.temperature = min(rows.temperature, columns.temperature)

    def anchor(self, slopes: Array, intercepts: Array) -> Nodes:
        """The pieces as tangents at their targets' preimages."""
        strength, y = self.shape.strong_convexity, self.problem.target.points
        points = (y - slopes) / strength
        values = intercepts + np.einsum("ij,ij->i", slopes, points)
        slopes = self.shape.project(slopes)
        return Nodes(points, values, slopes)

    def potential(self, pieces: Nodes) -> MaxAffine:
        shape, shares = self.shape, self.marginals.columns.shares
        return MaxAffine(
            shape.strong_convexity,
            pieces.slopes,
            pieces.intercepts,
            shares,
            shape.softness,
        )

    def sources(self, pieces: Nodes) -> Nodes:
        """g at the sources."""
        x = self.problem.source.points
        return Nodes(x, *self.potential(pieces).bend(x))

    def duals(self, values: Array, pieces: Nodes) -> tuple[Array, Array]:
        """f - q at the sources, and the pieces' bound on f* - q at the targets."""
        target = self.problem.target
        bound = half_squared_norm(target.points - pieces.slopes)
        bound = bound / self.shape.strong_convexity - pieces.intercepts
        return values + self.offsets, bound - target.offsets

    def _settled(self, values: Array, pieces: Nodes) -> tuple[Array, Array, Balance]:
        """The duals at their best shift."""
        r, t = self.duals(values, pieces)
        self.marginals.settle(r, t, 0.0)
        balance = self.marginals.balance(r, t)
        return r + balance.shift, t - balance.shift, balance

    def newton_model(
        self, sources: Nodes, pieces: Nodes
    ) -> tuple[Nodes, Nodes, list[Model]]:
        """The nodes to step from, and J's expansion there for a plan of mass one."""
        marginals, (m, d) = self.marginals, pieces.points.shape
        r, t, balance = self._settled(sources.values, pieces)
        require_mass(balance.log_mass - marginals.rows.log_total)

        def expand(side: Marginal, dual: Array) -> tuple[Array, Array, Array]:
            rise = np.maximum(side.divergence.bounds[0] - dual, 0)
            masses = np.exp(side.log_masses(dual + rise) - balance.log_mass)
            bend = side.weights * side.divergence.curvature(dual + rise)
            return rise, masses, bend * np.exp(-balance.log_mass)

        rise, sent, sent_bend = expand(marginals.rows, r)
        drop, got, got_bend = expand(marginals.columns, t)
        # Too weak to slow a point that has mass, this holds the others in place.
        damping = 1e-6 * (1 + sent_bend.sum() + got_bend.sum()) / max(len(r), m)
        sent_bend, got_bend = sent_bend + damping, got_bend + damping
        width = d if self.shape.softness else 0
        source_model = Model(
            np.column_stack([sent, np.zeros((len(r), width))]),
            np.column_stack([sent_bend, np.full((len(r), width), damping / 10)]),
        )
        strength, y = self.shape.strong_convexity, self.problem.target.points
        pull = (y - pieces.slopes) / strength - pieces.points
        piece_model = Model(
            -got[:, None] * np.column_stack([np.ones(m), pull]),
            np.column_stack(
                [got_bend, np.tile((got + damping)[:, None] / strength, d)]
            ),
        )
        self.log_unit = balance.log_mass
        sources, pieces = sources.moved(rise[:, None]), pieces.moved(-drop[:, None])
        return sources, pieces, [source_model, piece_model]

    def line_search(
        self, sources: Nodes, pieces: Nodes, steps: list[Array], pairs: Array
    ) -> tuple[Nodes, Nodes]:
        """Shorten the step until J, with only these pairs imposed, does not rise."""
        starts = np.searchsorted(
            pairs, len(pieces.points) * np.arange(len(sources.points))
        )

        def trial(length: float) -> tuple[float, Nodes, Nodes]:
            upper, lower = (
                sources.moved(length * steps[0]),
                pieces.moved(length * steps[1]),
            )
            slack = slacks(upper, lower, pairs, self.shape.softness)
            upper = upper.moved(-np.minimum.reduceat(slack, starts)[:, None])
            with np.errstate(over="ignore"):
                value = self.marginals.balance(*self.duals(upper.values, lower)).value
            return value, upper, lower

        before = trial(0.0)[0]
        for halvings in range(30):
            value, upper, lower = trial(0.5**halvings)
            if value <= before + 1e-10 * (1 + abs(before)):
                break
        return upper, self.anchor(lower.slopes, lower.intercepts)

    def certify(self, pieces: Nodes, pairs: Array, masses: Array) -> Solution:
        """The solution that these pieces and multipliers make."""
        values = self.sources(pieces).values
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            r, t, balance = self._settled(values, pieces)
            mass = float(np.exp(balance.log_mass))
            masses = masses * np.exp(self.log_unit - balance.log_mass)
            plan = SparseMatrix(*np.divmod(pairs, len(t)), masses, (len(r), len(t)))
            gap = relative_gap(
                self.problem, self.shape, values, pieces, (r, t), mass, plan
            )
            cost = -self.marginals.semi_dual(r, t, 0.0)
            plan = replace(plan, entries=masses * mass)
        gap = gap if np.isfinite(gap) else np.inf
        potential = replace(self.potential(pieces), constant=balance.shift)
        return Solution(potential, plan, cost, gap, gap=gap * mass)

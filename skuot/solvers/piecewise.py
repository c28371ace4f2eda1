"""The semi-dual of a potential with one affine piece a target."""

from dataclasses import replace

import numpy as np

from skuot._typing import Array
from skuot.plans import SparseMatrix
from skuot.potentials.max_affine import MaxAffine
from skuot.solvers.certificate import relative_gap
from skuot.solvers.interpolation import ConvexClass, Model, Nodes, slacks
from skuot.solvers.marginals import Balance, Marginal, Marginals
from skuot.solvers.problem import Problem, half_squared_norm
from skuot.solvers.solution import Solution, require_mass


class PiecewiseObjective:
    """J as a function of g's values at the sources and of the targets' pieces."""

    def __init__(self, problem: Problem, shape: ConvexClass) -> None:
        self.problem, self.shape, self.marginals = problem, shape, Marginals(problem)
        source = problem.source
        quadratic = shape.strong_convexity * half_squared_norm(source.points)
        self.offsets = quadratic - source.offsets
        rows, columns = self.marginals.rows, self.marginals.columns
        self.temperature = min(rows.temperature, columns.temperature)
        self._log_unit = 0.0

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
        # Where the optimum is not unique even that would leave points with mass on the
        # edge of a tie. Freed, they go to the middle, as interior-point methods do.
        freed = damping if self.shape.conic else 1e-5 * damping
        sent_bend = sent_bend + np.where(sent * len(r) > 1e-3, freed, damping)
        got_bend = got_bend + np.where(got * m > 1e-3, freed, damping)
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
        self._log_unit = balance.log_mass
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
            masses = masses * np.exp(self._log_unit - balance.log_mass)
            plan = SparseMatrix(*np.divmod(pairs, len(t)), masses, (len(r), len(t)))
            gap = relative_gap(
                self.problem, self.shape, values, pieces, (r, t), mass, plan
            )
            cost = -self.marginals.semi_dual(r, t, 0.0)
            plan = replace(plan, entries=masses * mass)
        gap = gap if np.isfinite(gap) else np.inf
        potential = replace(self.potential(pieces), constant=balance.shift)
        return Solution(potential, plan, cost, gap, gap=gap * mass)
